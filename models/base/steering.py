"""A teacher that says which unlabelled rows count in SSDRL, and under which labels.

Plain SSDRL at lambda = -1 rewards only flatness, and a constant network is flattest. The ideas
here come from mean teachers, FixMatch, ReMixMatch and FreeMatch; the manual has the reasons.
"""

from typing import Any

import keras
import tensorflow as tf

from attacks.classifier import logits_in
from attacks.layer_swaps import all_layers, fast_layers
from models.base.step import Step

_MOMENTUM = 0.99
_SHARPNESS = 2.0
_TINY = 1e-9
_SUMS = 4  # By class: labels, the teacher's choices, its belief in those, and in the labels.


class Steering(keras.layers.Layer):
    """The moving average of a network's weights, and running sums of what it has said."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        self.built = True

    def follow(self, network: keras.Model, classes: int) -> None:
        """Makes its variables. A method that does not steer never calls this, and has none."""
        self._make([weight.shape for weight in _moving(network)] + [(classes,)] * _SUMS)

    def load_own_variables(self, store: Any) -> None:
        """Weights from a method that did not steer hold no teacher, and it starts afresh."""
        if count := len(store.keys()):
            self._make([store[str(number)].shape for number in range(count)])
            super().load_own_variables(store)

    def narrow(
        self, step: Step, network: keras.Model, warmup_steps: int, *others: tf.Tensor
    ) -> list[tf.Tensor]:
        """Drops the rows that it is unsure of. Returns the log prior and `others` for the rest."""
        momentum = tf.minimum(_MOMENTUM, tf.cast(step.number / (step.number + 9), tf.float32))
        momentum *= tf.sign(tf.reduce_sum(self._sums[0] + self._sums[1]))  # 0 until it has begun.

        def running(index: int, values: tf.Tensor, rows: str) -> tf.Tensor:
            total = momentum * self._sums[index] + (1 - momentum) * step.total(values, rows)
            step.assign_after(self._sums[index], total)
            return total + _TINY

        beliefs = tf.nn.softmax(self._teacher_logits(step, network, momentum))
        truth, choice = (
            tf.one_hot(k, beliefs.shape[-1]) for k in (step.labels, tf.argmax(beliefs, -1))
        )
        labels, chosen = running(0, truth, "labeled"), running(1, choice, "unlabeled")
        # A bar for each class, or a rare or hard one would never pass.
        bars = running(2, choice * beliefs, "unlabeled") / chosen
        is_sure = tf.reduce_sum(choice * (beliefs - bars), -1) > -1e-4
        counts = is_sure & (step.number >= warmup_steps)
        step.log("counted", tf.cast(counts, tf.float32), "unlabeled")

        # A teacher that has not even learnt the labelled rows would only spread its mistakes.
        trust = tf.reduce_sum(running(3, truth * beliefs, "labeled")) / tf.reduce_sum(labels)
        # No class may swallow the rest. Relabelling would do harm where the shares truly differ.
        damping = tf.linalg.matvec(choice, tf.minimum(_shares(labels) / _shares(chosen), 1.0))
        step.weigh(tf.where(step.is_labeled, 1.0, trust**2 * damping))
        prior = tf.nn.log_softmax(_SHARPNESS * tf.math.log(beliefs + _TINY))
        return step.keep(step.is_labeled | counts, prior, *others)

    def _teacher_logits(self, step: Step, network: keras.Model, momentum: tf.Tensor) -> tf.Tensor:
        weights = _moving(network)
        values = [tf.convert_to_tensor(weight) for weight in weights]
        averages = [
            tf.stop_gradient(value + momentum * (average - value))
            for value, average in zip(values, self._averages, strict=True)
        ]
        for variable, value in zip(self._averages, averages, strict=True):
            step.assign_after(variable, value)
        with (
            keras.StatelessScope(list(zip(weights, averages, strict=True))),
            fast_layers(network),
        ):
            return tf.stop_gradient(logits_in(network(step.plain_x, training=False)))

    def _make(self, shapes: list[tuple[int, ...]]) -> None:
        if not self.weights:
            options = {"trainable": False, "aggregation": "only_first_replica"}
            variables = [self.add_weight(shape, "zeros", **options) for shape in shapes]
            self._averages, self._sums = variables[:-_SUMS], variables[-_SUMS:]


def _moving(network: keras.Model) -> list[keras.Variable]:
    """The weights that training changes."""
    norms = (x for x in all_layers(network) if isinstance(x, keras.layers.BatchNormalization))
    statistics = [w for x in norms if x.trainable for w in (x.moving_mean, x.moving_variance)]
    return [*network.trainable_weights, *statistics]


def _shares(amounts: tf.Tensor) -> tf.Tensor:
    return amounts / tf.reduce_sum(amounts, -1, keepdims=True)
