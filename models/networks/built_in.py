"""The built-in networks. Each is plain Keras, from inputs to logits."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import layers

from core.errors import InputError
from models.networks.lipschitz.network import lipschitz_layers

Layers = list[keras.Layer]

_LAST_SIDE = 4


def _cnn(classes: int, shape: tuple[int, ...]) -> Layers:
    """Halves an image or a series until little is left, so that its cost hardly grows with size."""
    if len(shape) == 3 and shape[2] > 1:
        return _colour_cnn(classes, shape)
    convolution = layers.Conv1D if len(shape) == 2 else layers.Conv2D
    widths = _halving_widths(shape, _LAST_SIDE, (32, 64, 96) if len(shape) == 2 else (16, 32, 64))
    stack: Layers = []
    for left, width in zip(range(len(widths), 0, -1), widths, strict=True):
        stack.append(convolution(width, 3 if stack else 4, 2, "same", activation="silu"))
        if left == 2:
            stack.append(convolution(width, 3, 1, "same", activation="silu"))
    return [*stack, layers.Flatten(), layers.Dense(128, "silu"), layers.Dense(classes)]


def _colour_cnn(classes: int, shape: tuple[int, ...]) -> Layers:
    """Photos vary too much for a dense layer to learn from few: this pools, and has batch norm."""

    first, *others = _halving_widths(shape, 2 * _LAST_SIDE, (32, 64))
    stack: Layers = [layers.Conv2D(first, 4, 2, "same", activation="silu")]
    for width in others:
        stack += _normed(width, 2)
    stack += [*_normed(64), layers.MaxPooling2D(padding="same"), *_normed(96), *_normed(96)]
    return [*stack, layers.GlobalAveragePooling2D(), layers.Dense(classes)]


def _photo_cnn(classes: int, shape: tuple[int, ...]) -> Layers:
    """For photos that all have a label, their own or a teacher's: twice the work of `cnn`."""
    first, *others = _halving_widths(shape, 4 * _LAST_SIDE, (32,))
    stack: Layers = [layers.Conv2D(first, 4, 2, "same", activation="silu")]
    for width in others:
        stack += _normed(width, 2)
    for width in (64, 128):
        stack += [*_normed(width, pools=True), *_normed(width)]
    return [*stack, layers.GlobalAveragePooling2D(), layers.Dense(classes)]


def _normed(width: int, stride: int = 1, pools: bool = False) -> Layers:
    """Pooling comes first, which leaves a quarter of the work to the rest."""
    return [
        layers.Conv2D(width, 3, stride, "same", use_bias=False),
        *([layers.MaxPooling2D(padding="same")] if pools else []),
        layers.BatchNormalization(momentum=0.9),
        layers.Activation("silu"),
    ]


def _halving_widths(shape: tuple[int, ...], side: int, last: tuple[int, ...]) -> tuple[int, ...]:
    """A width for each halving that brings the inputs down to `side`. They end in `last`."""
    halvings = max(math.ceil(math.log2(max(shape[:-1], default=1) / side)), 1)
    return (*[16] * halvings, *last)[-halvings:]


def _relu_cnn(classes: int, shape: tuple[int, ...]) -> Layers:
    """For proofs: shallow, since intervals widen with depth, and with ReLUs, which split best."""
    convolution = layers.Conv1D if len(shape) == 2 else layers.Conv2D
    widths = _halving_widths(shape, 2 * _LAST_SIDE, (32, 64))
    stack, fan_in = [], shape[-1]

    def start(fan_in: int) -> dict[str, Any]:
        """At this scale intervals do not grow from layer to layer (Shi et al., 2021)."""
        deviation = math.sqrt(2 * math.pi) / fan_in
        return {
            "activation": "relu",
            "kernel_initializer": keras.initializers.RandomNormal(0, deviation),
        }

    for width in widths:
        stack.append(convolution(width, 4, 2, "same", **start(fan_in * 4 ** (len(shape) - 1))))
        fan_in = width
    fan_in *= math.prod(math.ceil(side / 2 ** len(widths)) for side in shape[:-1])
    return [*stack, layers.Flatten(), layers.Dense(192, **start(fan_in)), layers.Dense(classes)]


def _small_cnn(classes: int) -> Layers:
    return [
        layers.Conv2D(16, 4, 2, "same", activation="elu"),
        layers.Conv2D(32, 4, 2, "same", activation="elu"),
        layers.Flatten(),
        layers.Dense(100, "elu"),
        layers.Dense(classes),
    ]


def _medium_cnn(classes: int) -> Layers:
    return [
        layers.Conv2D(16, 4, 2, "same", activation="elu"),
        layers.Conv2D(32, 4, 2, "same", activation="elu"),
        layers.Conv2D(64, 3, activation="elu"),
        layers.Flatten(),
        layers.Dense(128, "elu"),
        layers.Dense(classes),
    ]


def _mnist_cnn(classes: int) -> Layers:
    """Table 1a of the supplement of Najafi et al."""
    convolutions = [layers.Conv2D(64, 4, 2, "same", activation="elu") for _ in range(3)]
    return [*convolutions, layers.GlobalAveragePooling2D(), layers.Dense(classes)]


def _mnist_cnn_wide(classes: int) -> Layers:
    """The same network as the authors' code builds it."""
    stack: Layers = []
    for filters in (64, 128, 256):
        stack += [layers.ZeroPadding2D(1), layers.Conv2D(filters, 4, 2, activation="elu")]
    return [*stack, layers.GlobalAveragePooling2D(), layers.Dense(classes)]


def _large_cnn(classes: int, normalize_logits: bool, narrowing: int = 1) -> Layers:
    """Table 1b of the supplement, with the paddings and batch-norm constants of the code.

    A narrow one has no channels to spare, so its dropout shrinks with it.
    """

    def norm() -> keras.Layer:
        return layers.BatchNormalization(momentum=0.9, epsilon=2e-5)

    def block(filters: int, size: int, padding: str = "same") -> Layers:
        convolution = layers.Conv2D(filters // narrowing, size, padding=padding)
        return [convolution, norm(), layers.LeakyReLU(0.1)]

    stack: Layers = []
    for filters in (128, 256):
        stack += block(filters, 3) + block(filters, 3) + block(filters, 3)
        stack += [layers.MaxPooling2D(), layers.Dropout(0.5 / narrowing)]
    stack += block(512, 3, "valid") + block(256, 1) + block(128, 1)
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(classes)]
    return [*stack, norm()] if normalize_logits else stack


def _four_layer_cnn(classes: int, narrowing: int = 1) -> Layers:
    """The network of Yin et al."""
    stack: Layers = []
    for filters in (32, 64):
        stack += [
            layers.Conv2D(filters // narrowing, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(),
        ]
    return [
        *stack,
        layers.Flatten(),
        layers.Dense(1024 // narrowing, "relu"),
        layers.Dense(classes),
    ]


def _one_hidden_layer(classes: int) -> Layers:
    """The network of Raghunathan et al."""
    return [layers.Flatten(), layers.Dense(500, "relu"), layers.Dense(classes)]


def _mlp(classes: int) -> Layers:
    hidden = [layers.Dense(width, "relu") for width in (256, 128)]
    return [layers.Flatten(), *hidden, layers.Dense(classes)]


def _linear(classes: int) -> Layers:
    return [layers.Flatten(), layers.Dense(classes, kernel_initializer="zeros")]


_NETWORKS: dict[str, Callable[[int], Layers]] = {
    "small_cnn": _small_cnn,
    "medium_cnn": _medium_cnn,
    "mnist_cnn": _mnist_cnn,
    "mnist_cnn_wide": _mnist_cnn_wide,
    "svhn_cnn": functools.partial(_large_cnn, normalize_logits=True),
    "cifar_cnn": functools.partial(_large_cnn, normalize_logits=False),
    "narrow_svhn_cnn": functools.partial(_large_cnn, normalize_logits=True, narrowing=8),
    "narrow_cifar_cnn": functools.partial(_large_cnn, normalize_logits=False, narrowing=8),
    "four_layer_cnn": _four_layer_cnn,
    "narrow_four_layer_cnn": functools.partial(_four_layer_cnn, narrowing=4),
    "one_hidden_layer": _one_hidden_layer,
    "mlp": _mlp,
    "linear": _linear,
}
_UNCENTERED = {"linear", "one_hidden_layer", "four_layer_cnn", "narrow_four_layer_cnn"}


def build_network(
    name: str, input_shape: tuple[int, ...], classes: int, *, center: bool = True
) -> keras.Model:
    """A built-in network with fresh weights, as a plain Keras model from inputs to logits.

    Args:
        name: a value of `--network`, such as "cnn", "lipschitz" or "mlp".
        input_shape: the shape of one input.
        classes: the number of outputs.
        center: adds a first layer that moves inputs from [0, 1] to [-1, 1]. The networks of
            Yin et al. never have that layer.

    Example:
        lipschitz = robustlab.build_network("lipschitz", (28, 28, 1), classes=10)
    """
    fitted = {
        "cnn": _cnn,
        "photo_cnn": _photo_cnn,
        "relu_cnn": _relu_cnn,
        "lipschitz": lipschitz_layers,
    }
    networks = {n: functools.partial(f, shape=input_shape) for n, f in fitted.items()} | _NETWORKS
    if name == "ramps":
        raise InputError("The network ramps is cut to a table's values: use ramps_network(x, n).")
    if name not in networks:
        raise InputError(f"There is no network {name!r}. Choose from {', '.join(networks)}.")
    first = [layers.Rescaling(2.0, -1.0)] if center and name not in _UNCENTERED else []
    stack = networks[name](classes)
    try:
        return keras.Sequential([keras.Input(input_shape), *first, *stack], name="network")
    except ValueError:
        raise InputError(
            f"The network {name} needs images, and large enough ones; the inputs have the shape "
            f"{input_shape}. The networks mlp and linear take any shape."
        ) from None
