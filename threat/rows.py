"""Row-wise helpers for inputs of any rank."""

import tensorflow as tf


def row_sum(values: tf.Tensor) -> tf.Tensor:
    """Each row's sum, in a shape that broadcasts against `values`."""
    return tf.reduce_sum(values, axis=list(range(1, len(values.shape))), keepdims=True)


def row_max(values: tf.Tensor) -> tf.Tensor:
    """Each row's largest entry, in a shape that broadcasts against `values`."""
    return tf.reduce_max(values, axis=list(range(1, len(values.shape))), keepdims=True)


def per_row(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """One value for each row, in a shape that broadcasts against `like`."""
    return tf.reshape(values, [-1] + [1] * (len(like.shape) - 1))


def unit_length(vectors: tf.Tensor) -> tf.Tensor:
    """Each row scaled to l2 length 1; a zero row stays zero."""
    # Dividing by the largest entry first keeps the squares of tiny entries from vanishing.
    scaled = tf.math.divide_no_nan(vectors, row_max(tf.abs(vectors)))
    return tf.math.divide_no_nan(scaled, tf.sqrt(row_sum(tf.square(scaled))))


def masked(values: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
    """Finite `values`, or 0 where `keep` is false. On a CPU `tf.where` takes far longer."""
    return values * tf.cast(keep, values.dtype)
