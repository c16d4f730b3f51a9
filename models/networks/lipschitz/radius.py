"""The radius that a Lipschitz constant certifies, for any network that the graph reads."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.layer_swaps import all_layers, swapped
from graph.lipschitz import Constants, lipschitz_constants
from graph.maps import Arrays
from losses.classification import is_attacked
from models.checked_graph import CheckedGraph
from models.networks.lipschitz.network import is_lipschitz
from threat.box import Box

RADIUS = "certified_radius"
"""Its name in predictions and in a SavedModel."""

_UP = 1 + 1e-4  # Covers the rounding of this formula itself.
_NEVER, _UNDERFLOW = 1e30, 1e-28
_SHADES = 0.125, 0.5, 0.875  # Of the range of pixels.
_MOST_WEIGHTS, _MOST_LAYERS = 2**22, 64


def is_worth_bounding(network: keras.Model | None) -> bool:
    """Unasked. For a ResNet-50 the bound would take gigabytes, and come to 1e18."""
    if network is None or is_lipschitz(network):
        return network is not None
    weights = sum(math.prod(weight.shape) for weight in network.weights)
    return weights <= _MOST_WEIGHTS and len(all_layers(network)) <= _MOST_LAYERS


class LipschitzBound:
    """Within distance t of x, `f_y - f_k` falls by at most

        allowance * shares[y, k] + t * constants[y, k].

    That is about the logits as float32 gives them, there and at x. The allowance grows with each
    node's length. Those that weigh most are measured in the pass; the others are worked out at a
    few plain inputs, and grow away from them. All of this runs in a SavedModel too.
    """

    def __init__(
        self, network: keras.Model, checked: CheckedGraph, exact: Constants, box: Box
    ) -> None:
        graph, self.exact, self._gap = checked.graph, exact, checked.gap
        points = [box.low + s * (box.high - box.low) for s in _SHADES] if box.is_bounded else [0]
        centres = [np.broadcast_to(point, (1, *graph.nodes[0].shape)).ravel() for point in points]
        self._centres = np.array(centres, np.float32)
        values = [graph.values(centre.astype(float), Arrays) for centre in self._centres]
        self._reach = min(min(map(exact.reach, values)) / 2, _NEVER)

        ids, nodes = ([pair[side] for pair in graph.kernel_inputs] for side in (0, 1))
        self._measured = [layer for layer in all_layers(network) if id(layer) in ids]
        weights, rest = exact.apart(nodes)
        up = _UP * (1 + max(node.size for node in graph.nodes) * 2.0**-24)  # A length rounds too.
        self._weights, self._slope = (up * weights).tolist(), float(up * rest.rounding_slope)
        self._roundings = np.float32(up * np.concatenate(list(map(rest.rounding_at, values))))
        slopes = exact.of_margins + exact.shares * exact.rounding_slope
        self.constants = (_UP * slopes + 1 / _NEVER).astype("f")
        self._shares = np.minimum(_UP * exact.shares, 1).astype("f")

    @classmethod
    def of(
        cls, network: keras.Model, checked: CheckedGraph, box: Box, in_tf32: bool
    ) -> "LipschitzBound | None":
        is_free = ~np.broadcast_to(box.fixed, (1, *checked.graph.nodes[0].shape))
        if not is_free.any():
            return None
        exact = lipschitz_constants(checked.graph, is_free, in_tf32)
        return None if exact is None or checked.saturates else cls(network, checked, exact, box)

    def run(self, logits_of: Callable[[Any], tf.Tensor], x: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The network's logits, and each row's allowance for the clean and the attacked pass."""
        lengths = []

        def measuring(layer: keras.Layer, inputs: tf.Tensor, **options: Any) -> tf.Tensor:
            squares = tf.reduce_sum(tf.square(inputs), list(range(1, len(inputs.shape))))
            lengths.append(tf.sqrt(tf.cast(squares, tf.float32) + _UNDERFLOW))
            return type(layer).call(layer, inputs, **options)

        with swapped("call", {one: functools.partial(measuring, one) for one in self._measured}):
            logits = logits_of(x)
        measured = sum(w * length for w, length in zip(self._weights, lengths, strict=True))
        others = tf.reduce_min(self._roundings + self._slope * self._distances(x), -1)
        return logits, 2 * (measured + others)

    def radii(self, x: Any, logits: Any, allowance: Any, target: int | None = None) -> tf.Tensor:
        """The l2 distance within which each row's top class stays on top, or above the target.

        A tie gives 0.
        """
        top = tf.argmax(logits, -1)
        margins = tf.reduce_max(logits, -1, keepdims=True) - logits
        margins -= allowance[:, None] * tf.gather(self._shares, top) + self._gap
        by_rival = margins / tf.gather(self.constants, top)
        is_rival = tf.gather(is_attacked(len(self.constants), target), top)
        radii = tf.reduce_min(tf.where(is_rival, by_rival, _NEVER), -1)
        is_finite = (self._distances(x)[:, 0] < self._reach) & (allowance < _NEVER)
        return tf.where((radii > 0) & is_finite, tf.minimum(radii, self._reach), 0.0)

    def _distances(self, x: Any) -> tf.Tensor:
        offsets = tf.reshape(x, [-1, 1, self._centres.shape[1]]) - self._centres
        return tf.sqrt(tf.reduce_sum(tf.square(offsets), -1) + _UNDERFLOW)
