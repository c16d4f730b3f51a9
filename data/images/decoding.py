"""From an image file's bytes to pixels. Training and the served model share this very graph."""

import numpy as np
import tensorflow as tf

LEAST_16_BIT_PEAK = 2**14
"""A 16-bit file that stays below this may hold 8, 10, 12 or 14 bits, and does not say which."""

_LITTLE_ENDIAN, _BIG_ENDIAN = b"II*\0", b"MM\0*"  # EXIF starts with one of these.
_ORIENTATION, _SHORT, _ENTRY_BYTES, _MOST_ENTRIES = 0x112, 3, 12, 256


def decode_image(contents: tf.Tensor, shape: tuple[int, ...]) -> tuple[tf.Tensor, tf.Tensor]:
    """uint8 pixels of this (height, width, channels): upright, on white, and stretched to fit.

    The second tensor is the shape that the image had before it was stretched.
    """
    image = tf.cond(
        tf.io.is_jpeg(contents),
        # TensorFlow's default is a fast transform that can be off by dozens of grey levels.
        lambda: tf.io.decode_jpeg(contents, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(contents, expand_animations=False),
    )
    image = _upright(tf.ensure_shape(image, [None] * 3), _orientation(contents))
    image = _on_white(tf.cast(image, tf.float32))
    own_shape = tf.shape(image)
    image = tf.image.resize(image, shape[:2], method="area")
    if shape[2] == 1:
        image = tf.cond(
            tf.shape(image)[2] == 1, lambda: image, lambda: tf.image.rgb_to_grayscale(image)
        )
    return tf.saturate_cast(tf.round(tf.broadcast_to(image, shape)), tf.uint8), own_shape


def checked_for_serving(contents: tf.Tensor) -> tf.Tensor:
    """Refuses what training hands to Pillow, since TensorFlow would decode it otherwise."""
    head = tf.io.decode_raw(contents, tf.uint8, fixed_length=34)

    def has(place: int, expected: bytes) -> tf.Tensor:
        return tf.reduce_all(head[place : place + len(expected)] == list(expected))

    is_plain_bmp = has(10, b"\x36\0\0\0\x28\0\0\0") & has(28, b"\x18\0\0\0\0\0")
    is_deep = has(1, b"PNG") & has(24, b"\x10")
    is_shallow = tf.cond(
        is_deep,
        lambda: tf.reduce_max(tf.io.decode_png(contents, 3, tf.uint16)) < LEAST_16_BIT_PEAK,
        lambda: tf.constant(False),
    )
    chunks = tf.strings.split(tf.strings.split(contents, "IDAT", 1)[0], "tRNS")
    has_colour_key = has(1, b"PNG") & ~has(25, b"\x03") & (tf.size(chunks) > 1)
    is_odd = has(0, b"GIF") | (has(0, b"BM") & ~is_plain_bmp) | is_shallow | has_colour_key
    words = "classify takes no GIF, odd BMP, colour key or faint 16-bit PNG. Send a plain PNG."
    with tf.control_dependencies([tf.debugging.Assert(~is_odd, [words])]):
        return tf.identity(contents)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    def blended() -> tf.Tensor:
        return 255 + (image[..., :-1] - 255) * image[..., -1:] / 255

    return tf.cond(tf.shape(image)[2] % 2 == 0, blended, lambda: image)


def _orientation(contents: tf.Tensor) -> tf.Tensor:
    """EXIF's 1 to 8, or 0. TensorFlow's decoders ignore it, and a served model has no Pillow.

    Only the first directory is about the image. The next is about its thumbnail.
    """
    little, big = (
        tf.concat([tf.strings.split(contents, mark, 1), [b""]], 0)[1]
        for mark in (_LITTLE_ENDIAN, _BIG_ENDIAN)
    )
    is_little = tf.strings.length(little) > tf.strings.length(big)
    exif = tf.where(is_little, little, big)  # Its offsets count the mark's 4 bytes too.

    def read(start: tf.Tensor | int, count: int) -> tf.Tensor:
        end = tf.cast(tf.strings.length(exif), tf.int64)
        start = tf.clip_by_value(tf.cast(start, tf.int64), 0, end)
        part = tf.strings.substr(exif, start, tf.constant(count, tf.int64))
        return tf.cast(tf.io.decode_raw(part, tf.uint8, fixed_length=count), tf.int64)

    def number(digits: tf.Tensor) -> tf.Tensor:
        worth = 256 ** np.arange(digits.shape[-1], dtype=np.int64)
        return tf.reduce_sum(digits * tf.where(is_little, worth, worth[::-1]), -1)

    start = number(read(0, 4)) - len(_BIG_ENDIAN)
    entries = tf.reshape(read(start + 2, _MOST_ENTRIES * _ENTRY_BYTES), [-1, _ENTRY_BYTES])
    is_inside = tf.range(_MOST_ENTRIES, dtype=tf.int64) < number(read(start, 2))
    is_wanted = (
        is_inside & (number(entries[:, :2]) == _ORIENTATION) & (number(entries[:, 4:8]) == 1)
    )
    is_short = number(entries[:, 2:4]) == _SHORT
    values = tf.where(is_short, number(entries[:, 8:10]), number(entries[:, 8:]))
    return tf.reduce_max(tf.where(is_wanted, values, 0))


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    mirrored = tf.cond(is_among(2, 3, 6, 7), lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(is_among(3, 4, 7, 8), lambda: tf.reverse(mirrored, [0]), lambda: mirrored)
