"""Swaps a layer's arithmetic while a pass is traced, so that the network stays stock Keras."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

_THIN = 3  # Input channels.


def all_layers(network: keras.Layer) -> list[keras.Layer]:
    """The network and every layer in it, at any depth. Keras has no public call for this."""
    return list(network._flatten_layers())


@contextlib.contextmanager
def swapped(method: str, swaps: Mapping[keras.Layer, Callable[..., Any]]) -> Iterator[None]:
    own = {layer: vars(layer)[method] for layer in swaps if method in vars(layer)}
    for layer, replacement in swaps.items():
        vars(layer)[method] = replacement
    try:
        yield
    finally:
        for layer in swaps:
            del vars(layer)[method]
        for layer, original in own.items():
            vars(layer)[method] = original


def fast_elus(network: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """Takes ELU's gradient from its output, in one kernel in place of three.

    Slopes below 1e-7 then round to 0. Training does not mind, but an evaluation would.
    """
    elus = (x for x in all_layers(network) if vars(x).get("activation") is keras.activations.elu)
    return swapped("activation", dict.fromkeys(elus, _elu))


@tf.custom_gradient
def _elu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    y = tf.nn.elu(x)
    return y, lambda upstream: tf.raw_ops.EluGrad(gradients=upstream, outputs=y)


def fast_convolutions(network: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """Computes strided convolutions of images by a route that both CPU back ends do well.

    With one input channel, oneDNN's input gradient takes thirty times as long as it should
    and Eigen's forward pass four times. Attacks do little else than these two.
    """
    thin = [] if tf.config.get_visible_devices("GPU") else filter(_is_thin, all_layers(network))
    swaps = {layer: functools.partial(_convolve_blocks, layer) for layer in thin}
    return swapped("convolution_op", swaps)


def _is_thin(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.built
        and layer.kernel.shape[2] <= _THIN
        and layer.strides[0] == layer.strides[1] > 1
        and all(size % layer.strides[0] == 0 for size in layer.kernel_size)
        and (layer.groups, layer.dilation_rate, layer.data_format) == (1, (1, 1), "channels_last")
    )


def _convolve_blocks(layer: keras.layers.Conv2D, x: tf.Tensor, kernel: Any) -> tf.Tensor:
    """Folds each stride x stride block of pixels into channels, then convolves at stride 1."""
    if None in x.shape[1:]:
        return keras.layers.Conv2D.convolution_op(layer, x, kernel)
    stride = layer.strides[0]
    rows, columns = x.shape[1:3]
    if layer.padding == "same":
        totals = [
            -rows % stride + kernel.shape[0] - stride,
            -columns % stride + kernel.shape[1] - stride,
        ]
        x = tf.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])
    else:
        x = x[:, : rows - rows % stride, : columns - columns % stride]
    height, width, channels, filters = kernel.shape
    rows, columns = (size // stride for size in x.shape[1:3])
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
