"""Checks on a batch that is already made of tensors."""

import tensorflow as tf

from attacks.box import Box
from data.labels import UNLABELED


def batch_labels(y: tf.Tensor) -> tf.Tensor:
    """int32 labels of shape (n,), from (n,), (n, 1) or one-hot rows (zeros: unlabelled)."""
    y = tf.cast(y, tf.int32)
    if y.shape.rank == 2 and y.shape[1] != 1:
        return tf.where(tf.reduce_any(y > 0, axis=1), tf.argmax(y, 1, tf.int32), UNLABELED)
    return tf.reshape(y, [-1])


def checked_inputs(x: tf.Tensor, y: tf.Tensor, classes: int, box: Box) -> tf.Tensor:
    """`x`, once the batch has passed. A graph runs a bare assertion beside the other work."""
    labels_fit = tf.debugging.Assert(
        tf.reduce_all((y >= UNLABELED) & (y < classes)),
        [
            f"A label is outside -1 to {classes - 1}; -1 stored as uint8 becomes 255. Largest:",
            tf.reduce_max(y),
        ],
    )
    inputs_fit = tf.debugging.Assert(
        tf.reduce_all(box.holds(x)),
        [
            f"An input is outside the bounds {box}: normalise inside the model. Largest:",
            tf.reduce_max(x),
        ],
    )
    with tf.control_dependencies([labels_fit, inputs_fit]):
        return tf.identity(x)
