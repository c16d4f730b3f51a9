"""How each kind of layer becomes nodes. A rule here serves proofs and certified training alike."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from graph import shape_rules as shapes
from graph import window_rules as windows
from graph.activations import Relu, elu
from graph.builder import Builder, Unsupported, Value

Rule = Callable[[Builder, Any, Any], Value]


def unchanged(build: Builder, layer: Any, x: Value) -> Value:
    return x


def _dense(build: Builder, layer: layers.Dense, x: Value) -> Value:
    return build.mix(x, -1, layer.kernel, windows.bias_of(layer))


def _rescaling(build: Builder, layer: layers.Rescaling, x: Value) -> Value:
    return build.scale(x, layer.scale, layer.offset)


def _normalization(build: Builder, layer: layers.Normalization, x: Value) -> Value:
    mean = build.tensor(layer.mean)
    spread = tf.maximum(tf.sqrt(build.tensor(layer.variance)), keras.config.epsilon())
    if layer.invert:
        return build.scale(x, spread, mean)
    return build.scale(x, 1 / spread, -mean / spread)


def _batch_normalization(build: Builder, layer: layers.BatchNormalization, x: Value) -> Value:
    shape = -1, *[1] * (len(x.shape) - layer.axis % (len(x.shape) + 1))
    moving = layer.moving_mean, layer.moving_variance
    mean, variance, gamma, beta = (
        tf.reshape(build.tensor(values), shape)
        for values in (
            *(next(build.moments, moving) if layer.trainable else moving),
            layer.gamma if layer.scale else 1,
            layer.beta if layer.center else 0,
        )
    )
    scale = gamma * tf.math.rsqrt(variance + layer.epsilon)
    # In two nodes: a large mean costs digits even where beta cancels it.
    return build.scale(build.scale(x, scale, -mean * scale), 1, beta)


def _relu(build: Builder, layer: Any, x: Value) -> Value:
    cap, leak = getattr(layer, "max_value", None), float(layer.negative_slope)
    if getattr(layer, "threshold", 0) or not 0 <= leak <= 1:
        raise Unsupported("with a threshold or a steep leak")
    return build.activate(x, Relu(leak)) if cap is None else build.capped(x, float(cap), leak)


def _prelu(build: Builder, layer: layers.PReLU, x: Value) -> Value:
    leaks = build.tensor(layer.alpha)
    if tf.executing_eagerly() and tf.reduce_any(leaks > 1):
        raise Unsupported("with a slope above 1")
    return build.leaky(x, leaks)


def _elu(build: Builder, layer: layers.ELU, x: Value) -> Value:
    if not 0 <= layer.alpha <= 1:
        raise Unsupported("with an alpha outside 0 to 1")
    return build.activate(x, elu(float(layer.alpha)))


def arithmetic(build: Builder, name: str, a: Any, b: Any = None) -> Value:
    """An operator, as in `x / 127.5 - 1`. Either side may be a constant."""
    if name in ("Negative", "Subtract"):
        a, b = (0, a) if name == "Negative" else (a, b)
        name, b = "Add", build.scale(b, -1) if isinstance(b, Value) else -build.tensor(b)
    if name in ("Divide", "TrueDivide"):
        if isinstance(b, Value):
            raise Unsupported("by a tensor")
        name, b = "Multiply", 1 / build.tensor(b)
    if isinstance(a, Value) and isinstance(b, Value):
        return build.add(a, b) if name == "Add" else build.multiply(a, b)
    x, constant = (a, b) if isinstance(a, Value) else (b, a)
    if np.broadcast_shapes(np.shape(constant), (1, *x.shape)) != (1, *x.shape):
        raise Unsupported("with a constant that changes the shape")
    return build.scale(x, 1, constant) if name == "Add" else build.scale(x, constant)


OPERATORS = "Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative"

OPERATIONS: dict[str, Callable[..., Any]] = {
    "GetItem": shapes.sliced,
    "Split": shapes.split,
    "Transpose": shapes.transpose,
    "Reshape": shapes.reshape,
    "Concatenate": shapes.concatenate,
    "Maximum": lambda build, operation, *sides: shapes.maximum(build, operation, sides),
    "Minimum": lambda build, operation, *sides: shapes.minimum(build, operation, sides),
    "Relu": lambda build, _, x: build.activate(x, Relu()),
    **dict.fromkeys(("Abs", "Absolute"), lambda build, _, x: build.leaky(x, build.tensor(-1))),
}
"""Those of `keras.ops`, by the name of their class."""

_OFF_AT_INFERENCE = """
    Dropout SpatialDropout1D SpatialDropout2D AlphaDropout GaussianNoise GaussianDropout AugMix
    CutMix MixUp RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter
    RandomContrast RandomCrop RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur
    RandomGrayscale RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation
    RandomSaturation RandomSharpness RandomShear RandomTranslation RandomZoom Solarization
"""
_BY_NAME: dict[str, Rule] = {
    "Activation Flatten Reshape Identity Softmax ActivityRegularization": unchanged,
    _OFF_AT_INFERENCE: unchanged,
    "Dense": _dense,
    "Rescaling": _rescaling,
    "Normalization": _normalization,
    "BatchNormalization": _batch_normalization,
    "ReLU LeakyReLU": _relu,
    "PReLU": _prelu,
    "ELU": _elu,
    "Add": lambda build, _, parts: build.add(*parts),
    "Subtract": lambda build, _, parts: arithmetic(build, "Subtract", *parts),
    "Multiply": lambda build, _, parts: functools.reduce(build.multiply, parts),
    "Average": lambda build, _, parts: build.scale(build.add(*parts), 1 / len(parts)),
    "Concatenate": shapes.concatenate,
    "Maximum": shapes.maximum,
    "Minimum": shapes.minimum,
    "Permute": lambda build, layer, x: shapes.permuted(build, x, [d - 1 for d in layer.dims]),
    "Conv1D Conv2D": windows.convolution,
    "DepthwiseConv1D DepthwiseConv2D": windows.depthwise_convolution,
    "SeparableConv1D SeparableConv2D": windows.separable_convolution,
    "Conv1DTranspose Conv2DTranspose": windows.transposed_convolution,
    "AveragePooling1D AveragePooling2D": windows.average_pool,
    "GlobalAveragePooling1D GlobalAveragePooling2D": windows.average_pool,
    "MaxPooling1D MaxPooling2D GlobalMaxPooling1D GlobalMaxPooling2D": windows.max_pool,
    "ZeroPadding1D ZeroPadding2D": windows.zero_padding,
    "Cropping1D Cropping2D": windows.cropping,
    "UpSampling1D UpSampling2D Resizing": windows.resizing,
}
RULES: dict[type, Rule] = {
    getattr(layers, name): rule for names, rule in _BY_NAME.items() for name in names.split()
}
