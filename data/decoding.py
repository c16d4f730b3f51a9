"""From an image file's bytes to pixels. Training and the served model share this very graph."""

import tensorflow as tf

# The start of EXIF's entry for the orientation, up to its value, in both byte orders.
_ORIENTATION_ENTRIES = (
    b"\x12\x01\x03\x00\x01\x00\x00\x00",
    b"\x01\x12\x00\x03\x00\x00\x00\x01\x00",
)


def decode_image(contents: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """uint8 pixels of this (height, width, channels): upright, on white, and stretched to fit."""
    image = tf.cond(
        tf.io.is_jpeg(contents),
        # TensorFlow's default is a fast transform that can be off by dozens of grey levels.
        lambda: tf.io.decode_jpeg(contents, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(contents, expand_animations=False),
    )
    image = _upright(tf.ensure_shape(image, [None] * 3), _orientation(contents))
    image = _on_white(tf.cast(image, tf.float32))
    image = tf.image.resize(image, shape[:2], method="area")
    if shape[2] == 1:
        image = tf.cond(
            tf.shape(image)[2] == 1, lambda: image, lambda: tf.image.rgb_to_grayscale(image)
        )
    return tf.saturate_cast(tf.round(tf.broadcast_to(image, shape)), tf.uint8)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    def blended() -> tf.Tensor:
        return 255 + (image[..., :-1] - 255) * image[..., -1:] / 255

    return tf.cond(tf.shape(image)[2] % 2 == 0, blended, lambda: image)


def _orientation(contents: tf.Tensor) -> tf.Tensor:
    """EXIF's 1 to 8. TensorFlow's decoders ignore it, and a served model cannot call Pillow."""
    tails = [
        tf.concat([tf.strings.split(contents, entry, 1), [b""]], 0)[1]
        for entry in _ORIENTATION_ENTRIES
    ]
    earliest = tf.gather(tails, tf.argmax(tf.strings.length(tails)))
    return tf.cast(tf.io.decode_raw(earliest, tf.uint8, fixed_length=1)[0], tf.int32)


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    mirrored = tf.cond(is_among(2, 3, 6, 7), lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(is_among(3, 4, 7, 8), lambda: tf.reverse(mirrored, [0]), lambda: mirrored)
