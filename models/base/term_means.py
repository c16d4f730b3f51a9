"""Running means of whatever a step logs."""

from collections.abc import Mapping

import keras
import tensorflow as tf

_SLOTS = 32


class TermMeans(keras.metrics.Metric):
    """Many named means in one variable, so that a method need not declare its terms ahead."""

    def __init__(self) -> None:
        super().__init__(name="terms", dtype="float32")
        self._sums = self.add_variable((_SLOTS, 2), "zeros", name="sums")
        self._names: tuple[str, ...] = ()

    def update_state(self, terms: Mapping[str, tuple[tf.Tensor, tf.Tensor]]) -> None:
        """Adds each term's `(total, count)`."""
        if len(terms) > _SLOTS:
            raise ValueError(f"A step can log {_SLOTS} terms at most, and this logs {len(terms)}.")
        self._names = tuple(terms)
        rows = tf.reshape(tf.convert_to_tensor(list(terms.values()), tf.float32), [-1, 2])
        self._sums.assign_add(tf.pad(rows, [[0, _SLOTS - len(terms)], [0, 0]]))

    def result(self) -> dict[str, tf.Tensor]:
        totals, counts = tf.unstack(tf.convert_to_tensor(self._sums), axis=1)
        means = tf.unstack(tf.math.divide_no_nan(totals, counts))
        return dict(zip(self._names, means, strict=False))
