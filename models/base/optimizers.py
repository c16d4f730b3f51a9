"""The optimizers, their schedules, and the moving average of the weights."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers import schedules

from core.words import ALL
from models.networks.lipschitz.orthonormal import is_orthonormal

_RISE = 0.1  # Of a one-cycle schedule.
# Each is the odd quintic nearest to 1 on the range that the one before leaves. Together they take
# singular values from 0.008 to 1 into the range from 0.65 to 1.35.
_POLYNOMIALS = (7.6346, -21.4634, 15.4601), (3.927, -3.2166, 0.686), (2.8426, -2.1165, 0.4655)


@keras.saving.register_keras_serializable("robustlab")
class Muon(keras.optimizers.Adam):
    """Steps along the nearest orthogonal matrix to each hidden kernel's momentum (Jordan, 2024).

    Biases and the last kernel get Adam. Keras' own Muon leaves convolutions to Adam too.
    """

    _PACE = 7.0  # At this pace it shares Adam's learning rate.
    _MOMENTUM, _DECAY = 0.95, 0.05
    _TURNING_MOMENTUM = 0.8  # As an orthonormal kernel turns, old gradients go stale sooner.

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._hidden = [i for i, variable in enumerate(variables) if variable.ndim > 1][:-1]

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if index not in self._hidden:
            super().update_step(gradient, variable, learning_rate)
            return
        gradient = tf.convert_to_tensor(gradient)
        memory = self._TURNING_MOMENTUM if is_orthonormal(variable) else self._MOMENTUM
        momentum = memory * self._momentums[index] + gradient
        self.assign(self._momentums[index], momentum)
        ahead = tf.reshape(gradient + memory * momentum, [-1, variable.shape[-1]])
        direction = tf.reshape(orthogonalized(ahead), variable.shape)
        if not is_orthonormal(variable):
            widening = max(ahead.shape[1] / ahead.shape[0], 1) ** 0.5
            direction = widening * direction + self._DECAY * variable
        self.assign_sub(variable, self._PACE * tf.cast(learning_rate, variable.dtype) * direction)


def orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    """Three Newton-Schulz steps, which bring all but the least singular values near 1.

    Each multiplies by a polynomial of the Gram matrix, so all are taken on that smaller one.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix / (tf.norm(matrix) + 1e-12)
    gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
    square, identity = gram @ gram, tf.eye(gram.shape[0])
    # This bounds the largest eigenvalue far more closely than 1 does, which saves a step.
    largest = tf.sqrt(tf.norm(square)) + 1e-12
    gram, square, product = gram / largest, square / largest**2, None
    for linear, cubic, quintic in _POLYNOMIALS:
        factor = quintic * square + cubic * gram + linear * identity
        product = factor * tf.math.rsqrt(largest) if product is None else product @ factor
        gram = factor @ gram @ factor
        square = gram @ gram
    return x @ product if is_tall else tf.matmul(product, x, transpose_a=True)


class _Delayed(schedules.LearningRateSchedule):
    """Holds a schedule at its first value for `delay` steps."""

    def __init__(self, schedule: Any, delay: int) -> None:
        self.schedule, self.delay = schedule, delay

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.schedule(tf.maximum(tf.cast(step, tf.int64) - self.delay, 0))


class _OneCycle(schedules.LearningRateSchedule):
    """Rises evenly, holds, and falls evenly to 0 over the last `decay` steps at most."""

    def __init__(self, rate: float, decay: int, steps: int) -> None:
        self.rate, self.steps, self.rise = rate, steps, max(_RISE * steps, 1)
        self.fall = max(min(decay, steps - self.rise), 1)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        done = tf.cast(step, tf.float32)
        share = tf.minimum((done + 1) / self.rise, (self.steps - done) / self.fall)
        return self.rate * tf.clip_by_value(share, 0.0, 1.0)


def _decay(shape: Any) -> Callable[[float, int, int], Any]:
    return lambda rate, decay, steps: _Delayed(shape(rate, decay, 0.0), steps - decay)


OPTIMIZERS = {"muon": Muon, "adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}
_SCHEDULES: dict[str, Callable[[float, int, int], Any]] = {
    "one_cycle": _OneCycle,
    "cosine": _decay(schedules.CosineDecay),
    "linear": _decay(schedules.PolynomialDecay),
    "none": lambda rate, *_: rate,
}


def scheduled(rate: float, schedule: str, steps: int, decay_steps: int | str = ALL) -> Any:
    """The learning rate, or a function from the step to it."""
    return _SCHEDULES[schedule](
        rate, steps if decay_steps == ALL else min(int(decay_steps), steps), steps
    )


class WeightAverage:
    """Keeps `averages` at the moving average of `weights`; at momentum 0, at a copy of them."""

    def __init__(self, averages: Sequence[Any], weights: Sequence[Any], momentum: float) -> None:
        self._pairs, self._momentum = list(zip(averages, weights, strict=True)), momentum
        self._blend = tf.function(self._blend_weights, autograph=False)

    def update(self, steps_done: int) -> None:
        # The cap lets the average forget the random first weights quickly.
        self._blend(tf.constant(min(self._momentum, steps_done / (steps_done + 9))))

    def _blend_weights(self, momentum: tf.Tensor) -> None:
        for average, weight in self._pairs:
            is_averaged = self._momentum and "float" in weight.dtype
            average.assign(weight + momentum * (average - weight) if is_averaged else weight.value)
