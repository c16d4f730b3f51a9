"""The l1 norm of a network's kernels."""

import keras
import tensorflow as tf

L1_CHOICES = "0,1e-5,1e-4,1e-3"
"""The weights of this penalty that a search tries."""


def kernels_of(network: keras.Model) -> list[keras.Variable]:
    """The trainable matrices and filters: no biases, and no batch-norm scales."""
    return [weight for weight in network.trainable_weights if len(weight.shape) > 1]


def l1_norm(kernels: list[keras.Variable]) -> tf.Tensor:
    """The sum of the absolute values of all entries."""
    return sum((tf.reduce_sum(tf.abs(kernel)) for kernel in kernels), tf.constant(0.0))
