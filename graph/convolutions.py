"""Convolutions in TensorFlow, by the routes that a CPU does well."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

_THIN = 3  # Input channels.
_MOST_TAPS = 25


def convolve(
    x: tf.Tensor, kernel: Any, strides: Sequence[int], padding: Sequence[tuple[int, int]]
) -> tf.Tensor:
    """It pads apart, since oneDNN takes no gradient of a convolution with explicit padding."""
    x = tf.pad(x, [(0, 0), *padding, (0, 0)])
    if not has_quick_route(kernel.shape, strides):
        return tf.nn.conv2d(x, kernel, strides, "VALID")
    if strides[0] > 1:
        return _convolve_blocks(x, kernel, strides[0])
    return _convolve_taps(x, tf.convert_to_tensor(kernel))


def padding_of(kind: str, side: int, size: int, stride: int) -> tuple[int, int]:
    """The zeros that Keras puts before and after one axis."""
    total = max(size - 1 - (side - 1) % stride, 0)
    paddings = {"valid": (0, 0), "same": (total // 2, total - total // 2), "causal": (size - 1, 0)}
    return paddings[kind]


def has_quick_route(kernel_shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether this is a convolution of an image's few channels, on a CPU, that fits one below.

    There oneDNN's input gradient takes up to thirty times as long as it should, and Eigen's
    forward pass four times. Attacks do little else than these two.
    """
    (height, width, channels, _), stride = kernel_shape, strides[0]
    fits = height % stride == width % stride == 0 if stride > 1 else height * width <= _MOST_TAPS
    is_thin = channels <= _THIN and stride == strides[1]
    return is_thin and fits and not tf.config.get_visible_devices("GPU")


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


@tf.custom_gradient
def _convolve_taps(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """At stride 1. The input gradient is one matrix product, and a shift for each of the taps."""
    height, width, channels, filters = kernel.shape

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows, columns = upstream.shape[1:3]
        flat = (tf.reshape(factor, [-1, filters]) for factor in (kernel, upstream))
        taps = tf.reshape(tf.matmul(*flat, transpose_b=True), [height * width, -1, rows, columns])
        places = itertools.product(range(height), range(width))
        planes = tf.add_n(
            [
                tf.pad(tap, [(0, 0), (i, height - 1 - i), (j, width - 1 - j)])
                for tap, (i, j) in zip(tf.unstack(taps), places, strict=True)
            ]
        )
        return (
            tf.transpose(tf.reshape(planes, [channels, -1, *x.shape[1:3]]), [1, 2, 3, 0]),
            tf.compat.v1.nn.conv2d_backprop_filter(x, kernel.shape, upstream, [1] * 4, "VALID"),
        )

    return tf.nn.conv2d(x, kernel, 1, "VALID"), gradients
