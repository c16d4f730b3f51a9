"""The rules for layers that slide over a series or an image."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from graph.builder import Builder, Unsupported, Value, picking
from graph.convolutions import padding_of


def convolution(build: Builder, layer: Any, x: Value) -> Value:
    kernel = build.tensor(layer.kernel)
    return _slide(build, layer, x, _ungrouped(kernel, layer.groups))


def depthwise_convolution(build: Builder, layer: Any, x: Value) -> Value:
    return _slide(build, layer, x, _by_channel(build.tensor(layer.kernel)))


def separable_convolution(build: Builder, layer: Any, x: Value) -> Value:
    spread = _slide(build, layer, x, _by_channel(build.tensor(layer.depthwise_kernel)), False)
    kernel = build.tensor(layer.pointwise_kernel)
    return build.mix(spread, -1, tf.reshape(kernel, kernel.shape[-2:]), bias_of(layer))


def transposed_convolution(build: Builder, layer: Any, x: Value) -> Value:
    """Spreads the inputs apart, and convolves with the kernel reversed."""
    kernel, axes = _dilated(build.tensor(layer.kernel), layer), range(len(x.shape) - 1)
    for axis, side in zip(axes, layer.compute_output_shape((None, *x.shape))[1:], strict=False):
        size, stride = kernel.shape[axis], layer.strides[axis]
        overhang = max((x.shape[axis] - 1) * stride + size - side, 0) // 2
        places = np.arange(side + size - 1) - (size - 1 - overhang * (layer.padding == "same"))
        x = build.pick(x, axis, np.where(places % stride, -1, places // stride))
    kernel = tf.linalg.matrix_transpose(tf.reverse(kernel, list(axes)))
    return _convolve(build, x, kernel, [1 for _ in axes], [(0, 0) for _ in axes], bias_of(layer))


def average_pool(build: Builder, layer: Any, x: Value) -> Value:
    """Padding does not count toward a mean."""
    terms = math.prod(getattr(layer, "pool_size", x.shape[:-1]))  # The model adds them at once.
    for axis, windows in enumerate(_windows(layer, x.shape)):
        counts = sum(picking(x.shape[axis], taps) for taps in windows)
        x = build.mix(x, axis, counts / np.sum(counts, axis=0), terms=terms)
    return x


def max_pool(build: Builder, layer: Any, x: Value) -> Value:
    """A tournament along each axis. A window cut by the edge repeats an entry."""
    for axis, windows in enumerate(_windows(layer, x.shape)):
        windows = np.clip(windows, 0, x.shape[axis] - 1)
        while len(windows) > 1:
            half = math.ceil(len(windows) / 2)
            x = build.maximum(x, axis, windows[:half].ravel(), windows[-half:].ravel())
            windows = np.arange(x.shape[axis]).reshape(half, -1)
        x = build.pick(x, axis, windows[0])
    return x


def zero_padding(build: Builder, layer: Any, x: Value) -> Value:
    return _framed(build, x, np.reshape(layer.padding, (-1, 2)))


def cropping(build: Builder, layer: Any, x: Value) -> Value:
    return _framed(build, x, -np.reshape(layer.cropping, (-1, 2)))


def resizing(build: Builder, layer: Any, x: Value) -> Value:
    """Each axis' matrix is read off TensorFlow's own resizing."""
    method = getattr(layer, "interpolation", "nearest")
    is_plain = not any(
        getattr(layer, name, 0)
        for name in ("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    )
    if method not in ("nearest", "bilinear") or not is_plain:
        raise Unsupported("other than plainly nearest or bilinear")
    for axis, side in enumerate(layer.compute_output_shape((None, *x.shape))[1:-1]):
        with tf.init_scope():
            units = np.eye(x.shape[axis])[..., None]
            matrix = tf.image.resize(units, (x.shape[axis], side), method).numpy()[..., 0]
        x = build.mix(x, axis, matrix)
    return x


def bias_of(layer: Any) -> Any:
    return layer.bias if layer.use_bias else None


def _framed(build: Builder, x: Value, margins: np.ndarray) -> Value:
    for axis, (before, after) in enumerate(margins):
        x = build.pick(x, axis, np.arange(-before, x.shape[axis] + after))
    return x


def _windows(layer: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """For each axis a (taps, outputs) table of indices. Those in the padding lie outside it."""
    sizes, tables = getattr(layer, "pool_size", shape[:-1]), []
    for side, size, stride in zip(shape, sizes, getattr(layer, "strides", sizes), strict=False):
        before, after = padding_of(getattr(layer, "padding", "valid"), side, size, stride)
        tables.append(
            np.arange(size)[:, None] + np.arange(-before, side + after - size + 1, stride)
        )
    return tables


def _slide(
    build: Builder, layer: Any, x: Value, kernel: tf.Tensor, adds_bias: bool = True
) -> Value:
    kernel = _dilated(kernel, layer)
    axes = zip(x.shape, kernel.shape, layer.strides, strict=False)
    padding = [padding_of(layer.padding, *axis) for axis in axes]
    return _convolve(
        build, x, kernel, layer.strides, padding, bias_of(layer) if adds_bias else None
    )


def _convolve(
    build: Builder, x: Value, kernel: Any, strides: Any, padding: Any, bias: Any
) -> Value:
    if len(x.shape) == 3:
        return build.convolve(x, kernel, strides, padding, bias)
    line = build.convolve(
        x.reshaped((1, *x.shape)), kernel[None], (1, *strides), ((0, 0), *padding), bias
    )
    return line.reshaped(line.shape[1:])


def _dilated(kernel: tf.Tensor, layer: Any) -> tf.Tensor:
    """With zeros between its taps."""
    for axis, rate in enumerate(layer.dilation_rate):
        if rate > 1:
            places = np.arange((kernel.shape[axis] - 1) * rate + 1)
            is_tap = np.reshape(places % rate == 0, (-1, *[1] * (len(kernel.shape) - axis - 1)))
            kernel = tf.gather(kernel, places // rate, axis=axis) * is_tap
    return kernel


def _by_channel(kernel: tf.Tensor) -> tf.Tensor:
    return _ungrouped(tf.reshape(kernel, [*kernel.shape[:-2], 1, -1]), kernel.shape[-2])


def _ungrouped(kernel: tf.Tensor, groups: int) -> tf.Tensor:
    """With zeros between the groups."""
    if groups == 1:
        return kernel
    *taps, inputs, filters = kernel.shape
    blocks = np.kron(np.eye(groups), np.ones((inputs, filters // groups)))
    return tf.tile(kernel, [*[1] * len(taps), groups, 1]) * blocks
