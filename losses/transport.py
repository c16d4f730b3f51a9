"""The price of moving an input, and row-wise helpers for inputs of any rank."""

import tensorflow as tf


def transport_cost(z: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`c = 1/2 ||z - x||^2`.

    The supplement of Najafi et al. omits the half. Their code, their gammas and their
    theory (a 1-strongly convex cost) all have it.
    """
    return 0.5 * tf.reshape(row_sum(tf.square(z - x)), [-1])


def row_sum(values: tf.Tensor) -> tf.Tensor:
    """Each row's sum, in a shape that broadcasts against `values`."""
    return tf.reduce_sum(values, axis=list(range(1, len(values.shape))), keepdims=True)


def row_max(values: tf.Tensor) -> tf.Tensor:
    """Each row's largest entry, in a shape that broadcasts against `values`."""
    return tf.reduce_max(values, axis=list(range(1, len(values.shape))), keepdims=True)


def per_row(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """One value for each row, in a shape that broadcasts against `like`."""
    return tf.reshape(values, [-1] + [1] * (len(like.shape) - 1))
