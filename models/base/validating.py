"""Adds `val_robust_error` and `val_certified_error` to the logs of `fit`."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from data.labels import UNLABELED
from models.base.input_checks import batch_labels
from models.networks.lipschitz.network import is_lipschitz
from models.networks.ramps.network import ramps_of

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 100, 2000, 2**25
_SHARE_OF_AN_EPOCH = 0.08
_PASSES_OF_THE_ATTACK, _PASSES_OF_AN_UPDATE = 17, 2


class RobustValidation(keras.callbacks.Callback):
    """It attacks the same rows after each epoch: as many as take under a tenth of its time."""

    def __init__(self, options: dict[str, Any], batch_rows: int) -> None:
        """`options` are those of `fit`. A generator among them gets its first batches back."""
        super().__init__()
        data, self._batch_rows = options["validation_data"], batch_rows
        if isinstance(data, tuple | list):
            self._x, self._y = _labeled(data[0], data[1])
        else:
            batches = _first_batches(data, options.get("validation_steps"))
            alike = [b for b in batches if np.shape(b[0])[1:] == np.shape(batches[0][0])[1:]]
            self._x, self._y = _labeled(*(np.concatenate([b[i] for b in alike]) for i in (0, 1)))
            if isinstance(data, Iterator):
                options["validation_data"] = (batch for batch in itertools.chain(batches, data))
        self._validator: Any = None
        self._steps = 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps = batch + 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        method = self.model
        if "val_loss" not in logs or not len(self._y):
            return
        if self._validator is None:
            passes = _PASSES_OF_AN_UPDATE + (getattr(method, "ascent_steps", 0) or 0)
            budget = _SHARE_OF_AN_EPOCH * self._steps * self._batch_rows * passes
            count = max(int(budget / _PASSES_OF_THE_ATTACK), _FEWEST_ROWS)
            self._x, self._y = self._x[:count], self._y[:count]
            self._validator = method.validator(method.network, method.threat, self._x[:2])
        logs["val_robust_error"] = self._validator.broken(self._x, self._y).mean().item()
        certificate = _certificate_of(method)
        if certificate:
            is_unproved = self._validator.unproved(self._x, self._y, certificate)
            logs["val_certified_error"] = is_unproved.mean().item()
            # A proof outranks the attack's guess about a row that it could not move.
            logs["val_robust_error"] = min(logs["val_robust_error"], logs["val_certified_error"])


def _certificate_of(method: Any) -> str | None:
    if ramps_of(method.network):
        return "ramps"
    if is_lipschitz(method.network):
        return "lipschitz"
    if method.is_certified or getattr(method, "proved_phi", False):
        return "crown"
    return None


def _labeled(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """A fixed random sample, since the rows may be sorted by class."""
    x, y = np.asarray(x), batch_labels(np.asarray(y)).numpy()
    most = min(_MOST_ROWS, max(_MOST_VALUES // x[0].size, _FEWEST_ROWS))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y != UNLABELED))[:most]
    return x[rows].astype(np.float32), y[rows]


def _first_batches(stream: Any, most: int | None) -> list[Any]:
    batches, rows, values = list[Any](), 0, 0
    for batch in itertools.islice(stream, most if most and most > 0 else None):
        batches.append(batch)
        rows, values = rows + len(batch[0]), values + np.size(batch[0])
        if rows >= _MOST_ROWS or values >= _MOST_VALUES:
            break
    return batches
