"""The radius that a Lipschitz constant certifies, for any network that the graph reads."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.layer_swaps import all_layers
from graph.lipschitz import Constants, lipschitz_constants
from graph.maps import Arrays
from models.checked_graph import CheckedGraph
from models.devices import uses_tf32
from models.lipschitz.network import is_lipschitz
from threat.box import Box

RADIUS = "certified_radius"
"""Its name in predictions and in a SavedModel."""

_UP = 1 + 1e-4  # Covers the rounding of this formula itself.
_NEVER = 1e30
_SHADES = 0.125, 0.5, 0.875  # Of the range of pixels.
_MOST_WEIGHTS, _MOST_LAYERS = 2**22, 64


def is_worth_bounding(network: keras.Model | None) -> bool:
    """Unasked. For a ResNet-50 the bound would take gigabytes, and come to 1e18."""
    if network is None or is_lipschitz(network):
        return network is not None
    weights = sum(math.prod(weight.shape) for weight in network.weights)
    return weights <= _MOST_WEIGHTS and len(all_layers(network)) <= _MOST_LAYERS


@dataclasses.dataclass(frozen=True, eq=False)
class LipschitzBound:
    """Within distance t of x, `f_y - f_k` falls by at most `allowance(x) + t * constants[y, k]`.

    That is about the logits as float32 gives them, there and at x. It runs in a SavedModel too.
    """

    exact: Constants
    constants: np.ndarray
    centres: np.ndarray
    roundings: np.ndarray
    rounding_slope: float
    reach: float
    gap: float

    @classmethod
    def of(cls, checked: CheckedGraph, box: Box) -> "LipschitzBound | None":
        """The rounding is worked out at a few plain inputs, and grows away from them."""
        shape = 1, *checked.graph.nodes[0].shape
        found = lipschitz_constants(checked.graph, ~np.broadcast_to(box.fixed, shape), uses_tf32())
        if found is None or checked.saturates:
            return None
        points = [box.low + s * (box.high - box.low) for s in _SHADES] if box.is_bounded else [0]
        centres = np.stack([np.broadcast_to(point, shape).ravel() for point in points])
        centres = centres.astype(np.float32)
        values = [checked.graph.values(centre.astype(float), Arrays) for centre in centres]
        roundings = _UP * np.concatenate([found.rounding_at(one) for one in values])
        slope = _UP * found.rounding_slope * (1 + centres.shape[1] * 2.0**-24)
        constants = _UP * found.of_margins + slope + 1 / _NEVER
        reach = min(min(map(found.reach, values)) / 2, _NEVER)
        return cls(
            found,
            constants.astype(np.float32),
            centres,
            roundings.astype(np.float32),
            float(slope),
            reach,
            checked.gap,
        )

    def allowance(self, x: Any) -> tf.Tensor:
        """For each row, the rounding of the clean pass and of the attacked one."""
        return 2 * tf.reduce_min(self.roundings + self.rounding_slope * self._distances(x), -1)

    def radii(self, x: Any, logits: Any, allowance: Any = None) -> tf.Tensor:
        """The l2 distance within which each row's top class stays on top. A tie gives 0."""
        allowance = self.allowance(x) if allowance is None else allowance
        top = tf.argmax(logits, -1)
        margins = tf.reduce_max(logits, -1, keepdims=True) - logits
        spare = margins - (allowance + self.gap)[:, None]
        by_rival = spare / tf.gather(self.constants, top)
        is_top = tf.one_hot(top, len(self.constants)) > 0
        radii = tf.reduce_min(tf.where(is_top, _NEVER, by_rival), -1)
        is_proved = (radii > 0) & (self._distances(x)[:, 0] < self.reach)
        return tf.where(is_proved, tf.minimum(radii, self.reach), 0.0)

    def _distances(self, x: Any) -> tf.Tensor:
        offsets = tf.reshape(x, [-1, 1, self.centres.shape[1]]) - self.centres
        return tf.sqrt(tf.reduce_sum(tf.square(offsets), -1))
