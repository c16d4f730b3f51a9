"""What `fit` does around Keras' own, so that it trains as a run of train.py does."""

import dataclasses
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from core.choices import Choices
from core.errors import InputError
from core.facts import Facts
from core.progress import log
from core.ranges import FRACTION
from data.augment import Augmentation
from data.dataset import Dataset
from data.labels import UNLABELED, as_labels
from data.seen_rows import SeenRows
from data.streams import batches
from models.base.facts import facts_of_arrays, facts_of_network
from models.base.input_checks import batch_labels, check_network, checked_stream
from models.base.optimizers import WeightAverage, scheduled
from models.base.stepping import Stepping

Options = dict[str, Any]
"""Those of `fit`. What these functions deal with, they take out."""

COLLAPSED = (
    "Training collapsed: the model gives one class for every labelled row. That looks robust and "
    "is useless. Try a weaker adversary, more warm-up or a lower learning rate."
)

_BATCHES_LOOKED_AT, _ROWS_FOR_THE_SPREAD, _ROWS_FOR_A_COLLAPSE = 8, 10_000, 256

_USUAL_BATCH = 64
_fitted_to = weakref.WeakKeyDictionary[keras.Model, SeenRows]()


class Fitting(NamedTuple):
    """`last_step` is 0 for a stream of unknown length."""

    stream: Any
    choices: Choices
    last_step: int
    batch_rows: int


def fitted_to(network: keras.Model) -> SeenRows:
    """The arrays that `fit` has trained this very network on."""
    return _fitted_to.get(network, SeenRows())


def from_arrays(method: Stepping, x: ArrayLike, y: ArrayLike, options: Options) -> Fitting:
    """The two-stream sampler. Of a given `batch_size`, half is labelled and half is not."""
    x, y, weights = _training_rows(*checked_arrays(method, x, y), options)
    facts = facts_of_arrays(facts_of_network(method.network), x, y)
    usual, size = method.choices(facts).values, options.pop("batch_size", 0)
    if size or "epochs" in options:
        # An epoch counts every row, used or not, so that all methods take as many steps.
        rows = size or usual["batch_size"] + usual["unlabeled_batch_size"]
        options.setdefault("steps_per_epoch", math.ceil(len(y) / rows))
    last_step = options.setdefault("steps_per_epoch", usual["steps"]) * options.get("epochs", 1)
    choices = prepare(method, facts, x, steps=last_step)

    has_unlabeled = bool(method.uses_unlabeled and facts.unlabeled)
    if not has_unlabeled:
        sizes = size or usual["batch_size"], 0
    elif size:
        half = size // 2 if facts.labeled else size
        sizes = size - half, half
    else:
        sizes = usual["batch_size"], usual["unlabeled_batch_size"]
    used = SeenRows.of(Dataset.of_arrays(x, y), np.flatnonzero((y != UNLABELED) | has_unlabeled))
    _fitted_to[method.network] = fitted_to(method.network) | used
    options["callbacks"].append(_CollapseWarning(x, y))
    options["shuffle"], moved = False, Augmentation(usual["shift"], usual["flip"])
    stream = batches(
        x,
        y,
        *sizes,
        seed=method.seed,
        sample_weight=weights,
        first_step=int(method.optimizer.iterations),
        transform=lambda x, dice: method.box.clip(moved(x, dice), x),
    )
    return Fitting(stream, choices, last_step, sum(sizes))


def from_stream(method: Stepping, stream: Any, options: Options) -> Fitting:
    is_dataset, facts = isinstance(stream, tf.data.Dataset), facts_of_network(method.network)
    length = int(stream.cardinality()) if is_dataset else getattr(stream, "num_batches", None)
    lacks_radius = None in (getattr(method, "gamma", 0), getattr(method, "epsilon", 0))
    x = None
    # Reading a stream may use up a batch, so it is done only where a default needs it.
    if not is_dataset or lacks_radius or (method.augment != 0 and _lacks_spread(method)):
        stream, x, y = _first_rows(stream)
        method.box.check(x)
        facts = facts_of_arrays(facts, x, y)
        options["callbacks"].append(_CollapseWarning(x, y))
    shape = tuple(tf.nest.flatten(stream.element_spec)[0].shape[1:] if is_dataset else facts.shape)
    may_vary = shape if is_dataset else getattr(method.network, "input_shape", ())[1:]
    given: dict[str, Any] = {"augment": 0.0} if None in may_vary else {}
    last_step = max(options.get("steps_per_epoch", length or 0), 0) * options.get("epochs", 1)
    if last_step:
        given["steps"] = last_step
    choices = prepare(method, facts._replace(shape=shape), x, **given)
    if is_dataset:
        options["shuffle"] = False
        if method.jit_compile:
            stream = checked_stream(stream, method.count_classes(shape), method.box)
    rows = tf.nest.flatten(stream.element_spec)[0].shape[0] if is_dataset else None
    return Fitting(stream, choices, last_step, rows or _USUAL_BATCH)


def checked_arrays(method: Stepping, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x = np.asarray(x, np.float32)
    method.box.check(x)
    return x, as_labels(y, len(x), max(method.count_classes(x.shape[1:]), 2))


def prepare(method: Stepping, facts: Facts, x: np.ndarray | None, **given: Any) -> Choices:
    """Chooses the defaults, and checks the network: on `x`, or else on made-up inputs."""
    choices, box = method.choices(facts, **given), method.box
    method.choose_defaults(choices)
    method.remember_threat(choices)
    if x is not None and _lacks_spread(method):
        spread = x[:_ROWS_FOR_THE_SPREAD].std(axis=tuple(range(x.ndim - 1)))
        method.box = dataclasses.replace(box, spread=spread)
    if None not in facts.shape:
        check_network(method.network, box, method.training_threat(), facts.shape, x)
    return choices


def _lacks_spread(method: Stepping) -> bool:
    return not (method.box.is_bounded or method.box.is_soft)


def _training_rows(
    x: np.ndarray, y: np.ndarray, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """And their weights. Keras has these options for arrays only, and is given a stream."""
    weights = options.pop("sample_weight", None)
    weights = np.ones(len(y)) if weights is None else np.ravel(weights).astype(float)
    for label, weight in options.pop("class_weight", {}).items():
        weights[y == label] *= weight
    share = FRACTION.check("validation_split", options.pop("validation_split", 0))
    if not share or "validation_data" in options:
        return x, y, weights
    is_held_out = np.isin(np.arange(len(y)), _validation_rows(y, share))
    options["validation_data"] = x[is_held_out], y[is_held_out], weights[is_held_out]
    return x[~is_held_out], y[~is_held_out], weights[~is_held_out]


def _validation_rows(y: np.ndarray, share: float) -> np.ndarray:
    """The last of the labelled rows, as in Keras; of each class, if that would leave one out."""

    def last_of(rows: np.ndarray) -> np.ndarray:
        return rows[max(int(len(rows) * (1 - share)), 1) :]

    labeled = np.flatnonzero(y != UNLABELED)
    rows, classes = last_of(labeled), np.unique(y[labeled])
    parts = y[rows], y[labeled[: len(labeled) - len(rows)]]
    if any(len(np.unique(part)) < len(classes) for part in parts):
        rows = np.concatenate([last_of(labeled[y[labeled] == label]) for label in classes])
    if not len(rows):
        raise InputError(f"validation_split takes labelled rows, and {len(labeled)} are too few.")
    return rows


def _first_rows(stream: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """The stream to go on with, and its first inputs and labels. It may be readable only once."""
    is_dataset = isinstance(stream, tf.data.Dataset)
    may_run_dry = is_dataset and stream.cardinality() == tf.data.UNKNOWN_CARDINALITY
    head = list(itertools.islice(stream, 1 if may_run_dry else _BATCHES_LOOKED_AT))
    if not head or not isinstance(head[0], tuple | list) or len(head[0]) < 2:
        raise InputError("A batch must be (x, y), with y = -1 where the label is unknown.")
    if isinstance(stream, Iterator):
        stream = (batch for batch in itertools.chain(head, stream))
    alike = [batch for batch in head if np.shape(batch[0])[1:] == np.shape(head[0][0])[1:]]
    x, y = zip(*((np.float32(b[0]), batch_labels(b[1]).numpy()) for b in alike), strict=True)
    return stream, np.concatenate(x), np.concatenate(y)


class _CollapseWarning(keras.callbacks.Callback):
    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        super().__init__()
        rows = np.random.default_rng(0).permutation(np.flatnonzero(y != UNLABELED))
        self._x, self._y = x[rows[:_ROWS_FOR_A_COLLAPSE]], y[rows[:_ROWS_FOR_A_COLLAPSE]]

    def on_train_end(self, logs: Any = None) -> None:
        if len(set(self._y)) > 1:
            pieces = np.array_split(self._x, math.ceil(len(self._x) / 32))
            if (
                len({int(c) for x in pieces for c in np.argmax(self.model(x, training=False), -1)})
                == 1
            ):
                log.warning("Warning:  %s", COLLAPSED)


class AsInARun(keras.callbacks.Callback):
    """Schedules the learning rate over `steps`, and ends on the moving average of the weights.

    From each validation until the next epoch the network holds that average too. So a checkpoint
    holds the weights that were scored.
    """

    def __init__(self, choices: Choices, steps: range) -> None:
        super().__init__()
        self._usual, self._steps = choices.values, steps
        self._set_aside: list[np.ndarray] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self._rate, self._averages = float(self.model.optimizer.learning_rate), list[Any]()
        self._schedule = scheduled(self._rate, self._usual["schedule"], len(self._steps))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._set_aside:
            self.model.network.set_weights(self._set_aside)
            self._set_aside = []
        self._first_step = epoch * self.params["steps"] - self._steps.start
        if not self._averages:  # Only now, since BackupAndRestore may have replaced both.
            weights, self._last_rate = self.model.network.weights, self._current_rate()
            self._averages = [keras.Variable(w.numpy(), dtype=w.dtype) for w in weights]
            self._average = WeightAverage(self._averages, weights, self._usual["weight_average"])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._set_rate(self._schedule(self._first_step + batch))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._average.update(self._first_step + batch + 1)

    def on_test_begin(self, logs: Any = None) -> None:
        if self._usual["weight_average"] and not self._set_aside:
            self._set_aside = self.model.network.get_weights()
            self.model.network.set_weights([average.numpy() for average in self._averages])

    def on_train_end(self, logs: Any = None) -> None:
        if self._averages:
            self.model.network.set_weights([average.numpy() for average in self._averages])
            self._set_rate(self._rate)

    def _set_rate(self, rate: Any) -> None:
        """Unless another callback has taken the rate over."""
        if self._current_rate() == self._last_rate:
            self.model.optimizer.learning_rate = rate
            self._last_rate = self._current_rate()

    def _current_rate(self) -> float:
        return float(self.model.optimizer.learning_rate)
