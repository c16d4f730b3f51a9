"""Random shifts and flips of a whole batch of images at once."""

import tensorflow as tf


def shift_and_flip(images: tf.Tensor, dice: tf.Tensor, shift: int, flip: bool) -> tf.Tensor:
    """Moves each image by up to `shift` pixels each way, repeating its edge, and mirrors half.

    `dice` holds three or more numbers for each image, uniform in [0, 1).
    """
    if not shift and not flip:
        return images
    offsets = tf.minimum(tf.cast(dice[:, :2] * (2 * shift + 1), tf.int32), 2 * shift) - shift
    height, width = images.shape[1:3]
    rows = tf.clip_by_value(tf.range(height) + offsets[:, :1], 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + offsets[:, 1:], 0, width - 1)
    if flip:
        columns = tf.where(dice[:, 2:3] < 0.5, columns[:, ::-1], columns)
    return tf.gather(tf.gather(images, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)
