"""Convolutions in TensorFlow, by the routes that a CPU does well."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_THIN = 3  # Input channels.


def convolve(
    x: tf.Tensor, kernel: Any, strides: Sequence[int], padding: Sequence[tuple[int, int]]
) -> tf.Tensor:
    """It pads apart, since oneDNN takes no gradient of a convolution with explicit padding."""
    x = tf.pad(x, [(0, 0), *padding, (0, 0)])
    if folds_well(kernel.shape, strides):
        return _convolve_blocks(x, kernel, strides[0])
    return tf.nn.conv2d(x, kernel, strides, "VALID")


def padding_of(kind: str, side: int, size: int, stride: int) -> tuple[int, int]:
    """The zeros that Keras puts before and after one axis."""
    total = max(size - 1 - (side - 1) % stride, 0)
    paddings = {"valid": (0, 0), "same": (total // 2, total - total // 2), "causal": (size - 1, 0)}
    return paddings[kind]


def folds_well(kernel_shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether this is a strided convolution of an image's few channels, on a CPU.

    There oneDNN's input gradient takes thirty times as long as it should, and Eigen's forward
    pass four times. Attacks do little else than these two.
    """
    return (
        kernel_shape[2] <= _THIN
        and strides[0] == strides[1] > 1
        and all(size % strides[0] == 0 for size in kernel_shape[:2])
        and not tf.config.get_visible_devices("GPU")
    )


def _convolve_blocks(x: tf.Tensor, kernel: Any, stride: int) -> tf.Tensor:
    """Folds each stride x stride block of pixels into channels, then convolves at stride 1."""
    height, width, channels, filters = kernel.shape
    rows, columns = (size // stride for size in x.shape[1:3])
    x = x[:, : rows * stride, : columns * stride]
    # This is space_to_depth, whose own kernel takes twice as long.
    lines = tf.reshape(x, [-1, rows, stride, columns, stride * channels])
    blocks = tf.reshape(
        tf.transpose(lines, [0, 1, 3, 2, 4]), [-1, rows, columns, stride**2 * channels]
    )
    split = tf.reshape(kernel, [height // stride, stride, width // stride, stride, channels, -1])
    folded = tf.reshape(
        tf.transpose(split, [0, 2, 1, 3, 4, 5]), [height // stride, width // stride, -1, filters]
    )
    return tf.nn.conv2d(blocks, folded, strides=1, padding="VALID")
