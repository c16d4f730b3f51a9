"""Swaps a layer's arithmetic while a pass is traced, so that the network stays stock Keras."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from graph.convolutions import convolve, has_quick_route, padding_of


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


@contextlib.contextmanager
def fast_layers(network: keras.Layer) -> Iterator[None]:
    """Takes a quicker route for the layers that a CPU does badly."""
    layers = all_layers(network)
    thin = {layer: functools.partial(_convolve, layer) for layer in filter(_is_thin, layers)}
    thin |= {layer: functools.partial(_by_windows, layer) for layer in filter(_tiles, layers)}
    folds = {layer: functools.partial(_fold, layer) for layer in filter(_is_fold, layers)}
    silus = {x: _silu for x in layers if vars(x).get("activation") is keras.activations.silu}
    with swapped("convolution_op", thin), swapped("call", folds), swapped("activation", silus):
        yield


@tf.custom_gradient
def _silu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """TensorFlow's own works the sigmoid out again for the gradient."""
    gate = tf.sigmoid(x)
    return x * gate, lambda upstream: upstream * (gate + tf.raw_ops.SigmoidGrad(y=gate, dy=x))


def _tiles(layer: keras.Layer) -> bool:
    """A convolution whose windows do not overlap is one matrix product, in half of the time."""
    return _is_plain(layer) and layer.kernel_size == layer.strides


def _by_windows(layer: keras.layers.Conv2D, x: tf.Tensor, kernel: Any) -> tf.Tensor:
    (down, across, channels, filters), (height, width) = kernel.shape, x.shape[1:3]
    if None in (height, width) or height % down or width % across:
        return _convolve(layer, x, kernel)
    rows, columns = height // down, width // across
    lines = tf.reshape(x, [-1, rows, down, columns, across * channels])
    windows = tf.reshape(tf.transpose(lines, [0, 1, 3, 2, 4]), [-1, down * across * channels])
    return tf.reshape(windows @ tf.reshape(kernel, [-1, filters]), [-1, rows, columns, filters])


def _is_fold(layer: keras.Layer) -> bool:
    """A PReLU that takes the absolute value of some channels, and leaves the others."""
    if type(layer).call is not keras.layers.PReLU.call or layer.trainable or not layer.built:
        return False
    with tf.init_scope():
        leaks = layer.alpha.numpy()
    return leaks.size == leaks.shape[-1] > 1 and bool(np.all(np.abs(leaks) == 1))


def _fold(layer: keras.layers.PReLU, inputs: tf.Tensor) -> tf.Tensor:
    """In two kernels and one for the gradient, where Keras takes a dozen."""
    offsets = tf.cast(tf.where(tf.reshape(layer.alpha, [-1]) > 0, np.inf, 0.0), inputs.dtype)

    @tf.custom_gradient
    def fold(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        signs = tf.nn.bias_add(x, offsets)

        def flip(values: tf.Tensor) -> tf.Tensor:
            return tf.raw_ops.LeakyReluGrad(gradients=values, features=signs, alpha=-1.0)

        return flip(x), flip

    return fold(inputs)


def _is_thin(layer: keras.Layer) -> bool:
    return _is_plain(layer) and has_quick_route(layer.kernel.shape, layer.strides)


def _is_plain(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.built
        and (layer.groups, layer.dilation_rate, layer.data_format) == (1, (1, 1), "channels_last")
    )


def _convolve(layer: keras.layers.Conv2D, x: tf.Tensor, kernel: Any) -> tf.Tensor:
    if None in x.shape[1:]:
        return keras.layers.Conv2D.convolution_op(layer, x, kernel)
    axes = zip(x.shape[1:3], kernel.shape, layer.strides, strict=False)
    return convolve(x, kernel, layer.strides, [padding_of(layer.padding, *axis) for axis in axes])
