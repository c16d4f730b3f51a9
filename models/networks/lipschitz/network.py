"""--network=lipschitz: stock layers that each keep or shorten every distance, and a free head.

Windows never overlap, so a convolution has the norm of its kernel as a matrix. Shifts of some
channels carry information between windows. ReLUs, Cholesky factors and rescaled 3x3 kernels all
proved fewer examples, and dense layers alone were slower.
"""

import itertools
import math
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from graph.maps import Scale
from graph.reading import read_graph
from models.networks.lipschitz.layers import folding_slopes
from models.networks.lipschitz.orthonormal import PREFIX, is_orthonormal

_HEAD_PACE = 10.0  # The head sets the logits' scale, so it has much farther to go than a bias.
_FIRST_SCALE = 3.0


def lipschitz_layers(classes: int, shape: tuple[int, ...]) -> list[keras.Layer]:
    stack = Stack(shape)
    if len(shape) == 1:
        return stack.dense(128, 128, 128).with_head(classes)
    return (grey_stack if shape[2:] == (1,) else shifting_stack)(stack).with_head(classes)


def grey_stack(stack: "Stack") -> "Stack":
    return stack.patches(32, 4).dense(256, *[128] * 5)


def shifting_stack(stack: "Stack") -> "Stack":
    stack.patches(64, 8 if len(stack.shape) == 3 else 16).shift().windows(64, 1).windows(128, 2)
    return stack.shift().windows(128, 1).shift().windows(256, 2).dense(256)


def is_lipschitz(network: keras.Model | None) -> bool:
    """Whether it has these layers, and training keeps every kernel but the last orthonormal."""
    *hidden, _ = [w for w in getattr(network, "trainable_weights", ()) if w.ndim > 1] or [None]
    return bool(hidden) and all(map(is_orthonormal, hidden))


def margin_constants(network: keras.Model, is_fixed: Any, shape: tuple[int, ...]) -> tf.Tensor:
    """`K[y, k]`, the Lipschitz constant of `f_y - f_k`, with its gradient to the head."""
    *body, head = read_graph(network, shape).nodes[1:]
    is_free = np.float32(~np.broadcast_to(is_fixed, (1, *shape)).ravel())
    gain = tf.reduce_max(tf.abs(is_free * _scaling(body)))
    columns = gain * _scaling(body[::-1]) * tf.transpose(head.map.weights)
    gram = tf.matmul(columns, columns, transpose_b=True)
    squares = tf.linalg.diag_part(gram)
    return tf.sqrt(tf.maximum(squares[:, None] + squares - 2 * gram, 1e-12))


def _scaling(nodes: list[Any]) -> Any:
    """That of the first nodes, which only scale."""
    maps = (getattr(node, "map", None) for node in nodes)
    scales = itertools.takewhile(lambda how: isinstance(how, Scale), maps)
    return math.prod(how.weights for how in scales)  # type: ignore[union-attr]


class Stack:
    """Builds such a network, layer by layer."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self._layers = shape, list[keras.Layer]()
        self._axes, self._width = len(shape) - 1, shape[-1]

    def dense(self, *widths: int) -> Self:
        self._layers.append(layers.Flatten())
        self._axes = 0
        for width in widths:
            self._add(layers.Dense, width)
        return self

    def patches(self, width: int, count: int) -> Self:
        """Windows of which `count` span the input's longest side."""
        return self.windows(width, math.ceil(max(self.shape[:-1]) / count))

    def windows(self, width: int, side: int, stride: int | None = None) -> Self:
        kind = layers.Conv1D if self._axes == 1 else layers.Conv2D
        self._add(kind, width, side, stride or side, "same")
        return self

    def shift(self) -> Self:
        """Half of the channels move by one place, an equal share in each direction."""
        steps = np.concatenate([np.eye(self._axes, dtype=int), -np.eye(self._axes, dtype=int)])
        taps = np.ones((self._width, self._axes), int)
        taps[: self._width // 2] += np.repeat(steps, self._width // 2 // len(steps), axis=0)
        kernel = np.zeros((*[3] * self._axes, self._width, 1))
        kernel[(*taps.T, np.arange(self._width))] = 1
        kind = layers.DepthwiseConv1D if self._axes == 1 else layers.DepthwiseConv2D
        layer = kind(3, padding="same", use_bias=False, trainable=False)
        layer.depthwise_initializer = _constant(kernel)
        self._layers.append(layer)
        return self

    def with_head(self, classes: int) -> list[keras.Layer]:
        start = keras.initializers.Orthogonal(_FIRST_SCALE / _HEAD_PACE)
        head = layers.Dense(classes, kernel_initializer=start)
        return [*self._layers, layers.Rescaling(_HEAD_PACE), head]

    def _add(self, kind: type[keras.Layer], width: int, *window: Any) -> None:
        """Then the absolute value of every second channel: MaxMin (Anil et al., 2019), rotated."""
        name, self._width = f"{PREFIX}_{len(self._layers)}", width
        self._layers.append(kind(width, *window, kernel_initializer="orthogonal", name=name))
        slopes = keras.initializers.Constant(folding_slopes(width))
        shared = list(range(1, self._axes + 1)) or None
        self._layers.append(layers.PReLU(slopes, shared_axes=shared, trainable=False))


def _constant(weights: np.ndarray) -> keras.initializers.Initializer:
    """As an initializer, frozen weights are part of the layer's config, and so of its clones."""
    return keras.initializers.Constant(weights.tolist())
