"""Swaps a layer's arithmetic while a pass is traced, so that the network stays stock Keras."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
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


def fast_convolutions(network: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """Takes a quicker route for the convolutions that a CPU does badly."""
    thin = filter(_is_thin, all_layers(network))
    return swapped("convolution_op", {layer: functools.partial(_convolve, layer) for layer in thin})


def _is_thin(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.built
        and has_quick_route(layer.kernel.shape, layer.strides)
        and (layer.groups, layer.dilation_rate, layer.data_format) == (1, (1, 1), "channels_last")
    )


def _convolve(layer: keras.layers.Conv2D, x: tf.Tensor, kernel: Any) -> tf.Tensor:
    if None in x.shape[1:]:
        return keras.layers.Conv2D.convolution_op(layer, x, kernel)
    axes = zip(x.shape[1:3], kernel.shape, layer.strides, strict=False)
    return convolve(x, kernel, layer.strides, [padding_of(layer.padding, *axis) for axis in axes])
