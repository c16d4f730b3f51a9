"""tf.data streams in which every batch is a pure function of the seed and the step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from core.errors import InputError
from core.ranges import COUNT, SEED
from data.labels import UNLABELED, as_labels

Transform = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""From a batch of stored inputs and four uniform numbers for each row to the network's inputs."""

_FOREVER = 2**62


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws a fixed number of labelled and of unlabelled rows for each step.

    Each pool is walked in a new order every epoch. The two are interleaved evenly, so that
    equal slices of a batch, one for each replica, hold equal shares of both.
    """

    labeled: np.ndarray
    unlabeled: np.ndarray
    batch_size: int
    unlabeled_batch_size: int
    seed: int

    @property
    def sizes(self) -> dict[str, int]:
        """How many rows of each kind a batch has."""
        return {
            "batch_size": self.batch_size * bool(len(self.labeled)),
            "unlabeled_batch_size": self.unlabeled_batch_size * bool(len(self.unlabeled)),
        }

    def draw(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of this step's batch, and which of them show their label."""
        parts = [
            self._walk(0, self.labeled, self.batch_size, step),
            self._walk(1, self.unlabeled, self.unlabeled_batch_size, step),
        ]
        places = np.concatenate([(np.arange(len(p)) + 0.5) / max(len(p), 1) for p in parts])
        order = np.argsort(places, kind="stable")
        return np.concatenate(parts)[order], order < len(parts[0])

    def _walk(self, stream: int, pool: np.ndarray, size: int, step: int) -> np.ndarray:
        if not len(pool) or not size:
            return np.zeros(0, np.int64)
        epochs, places = np.divmod(step * size + np.arange(size), len(pool))
        orders = ((e, _order(self.seed, stream, e, len(pool))) for e in np.unique(epochs).tolist())
        return np.concatenate([pool[order[places[epochs == e]]] for e, order in orders])


@functools.lru_cache(maxsize=4)
def _order(seed: int, stream: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, epoch]).permutation(size)


def stream(
    x: Any,
    y: np.ndarray,
    sampler: Sampler,
    *,
    weights: np.ndarray | None = None,
    priors: np.ndarray | None = None,
    transform: Transform | None = None,
    shows_all: bool = False,
    first_step: int = 0,
    replica: int = 0,
    replicas: int = 1,
) -> tf.data.Dataset:
    """Endless batches `(x, y)`, or `(x, y, weights)`: one replica's slice of each.

    The sampler's unlabelled rows get the label -1, unless `shows_all`. With `priors`, a batch's
    `y` is `{"labels": y, "prior": priors}`.
    Rows are fetched with NumPy, so `x` may be memory-mapped and is never copied whole.
    """
    size = len(sampler.draw(0)[0]) // replicas
    mine = slice(replica * size, (replica + 1) * size)

    def fetch(step: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, shows_label = (part[mine] for part in sampler.draw(int(step)))
        dice = np.random.default_rng([sampler.seed, 2, int(step)]).random((size * replicas, 4))
        weight = np.ones(size) if weights is None else weights[rows]
        labels = np.where(shows_label | shows_all, y[rows], UNLABELED).astype(np.int32)
        prior = np.zeros((size, 0), np.float32) if priors is None else priors[rows]
        return x[rows], labels, prior, weight.astype(np.float32), dice[mine].astype(np.float32)

    def batch(step: tf.Tensor) -> tuple[tf.Tensor, ...]:
        types = [x.dtype, tf.int32, tf.float32, tf.float32, tf.float32]
        shapes = [x.shape[1:], (), (0,) if priors is None else priors.shape[1:], (), (4,)]
        inputs, labels, prior, weight, dice = (
            tf.ensure_shape(part, [size, *shape])
            for part, shape in zip(tf.numpy_function(fetch, [step], types), shapes, strict=True)
        )
        inputs = transform(inputs, dice) if transform else tf.cast(inputs, tf.float32)
        labels = labels if priors is None else {"labels": labels, "prior": prior}
        return (inputs, labels) if weights is None else (inputs, labels, weight)

    steps = tf.data.Dataset.range(first_step, _FOREVER)
    options = tf.data.Options()
    # There is nothing to tune, and a stream's end would wait up to a minute for the tuner to wake.
    options.autotune.enabled = False
    batched = steps.map(tf.autograph.experimental.do_not_convert(batch))
    return batched.prefetch(2).with_options(options)


def batches(
    x: ArrayLike,
    y: ArrayLike,
    batch_size: int = 64,
    unlabeled_batch_size: int = 64,
    *,
    seed: int = 0,
    sample_weight: ArrayLike | None = None,
    first_step: int = 0,
    transform: Transform | None = None,
) -> tf.data.Dataset:
    """An endless `tf.data.Dataset` in which every batch has labelled and unlabelled rows.

    With few labels, most uniformly drawn batches would hold none.

    Args:
        x, y: the inputs, and their labels with -1 for an unlabelled row.
        batch_size, unlabeled_batch_size: the labelled and the unlabelled rows in each batch.
        seed: decides the order of the rows.
        sample_weight: a weight for each row.
        first_step: skips so many batches, to resume training.
        transform: maps a batch of inputs, and four uniform numbers for each row, to new inputs.

    Example:
        stream = robustlab.batches(x, y, batch_size=16, unlabeled_batch_size=48)
        robustlab.SSDRL(network).fit(stream, steps_per_epoch=10)
    """
    x = np.asarray(x)
    y = as_labels(y, len(x))
    sampler = Sampler(
        np.flatnonzero(y != UNLABELED),
        np.flatnonzero(y == UNLABELED),
        COUNT.check("batch_size", batch_size),
        COUNT.check("unlabeled_batch_size", unlabeled_batch_size),
        SEED.check("seed", seed),
    )
    if not len(sampler.draw(0)[0]):
        raise InputError(
            f"A batch would be empty: {len(sampler.labeled)} of the {len(y)} rows have a label, "
            f"and it is to hold {batch_size} labelled and {unlabeled_batch_size} unlabelled ones."
        )
    weights = None if sample_weight is None else np.asarray(sample_weight).reshape(len(y))
    # An infinite cardinality makes `fit` ask for steps_per_epoch, in place of never ending.
    return stream(
        x, y, sampler, weights=weights, transform=transform, first_step=first_step
    ).repeat()
