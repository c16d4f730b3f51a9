"""The radius that a Lipschitz constant certifies, for any network that the graph reads."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from graph.lipschitz import lipschitz_constants
from models.checked_graph import CheckedGraph
from models.devices import uses_tf32
from threat.box import Box

RADIUS = "certified_radius"
"""Its name in predictions and in a SavedModel."""

_UP = 1 + 1e-4  # Covers the rounding of this formula itself.
_NEVER = 1e30


@dataclasses.dataclass(frozen=True, eq=False)
class LipschitzBound:
    """Within distance t of x, `f_y - f_k` falls by at most `allowance(x) + t * constants[y, k]`.

    That is about the logits as float32 gives them, there and at x. It runs in a SavedModel too.
    """

    constants: np.ndarray
    centre: np.ndarray
    rounding: np.ndarray
    reach: float
    gap: float

    @classmethod
    def of(cls, checked: CheckedGraph, box: Box) -> "LipschitzBound | None":
        shape = 1, *checked.graph.nodes[0].shape
        centre = np.broadcast_to((box.low + box.high) / 2 if box.is_bounded else 0, shape)
        is_free = ~np.broadcast_to(box.fixed, shape)
        found = lipschitz_constants(checked.graph, is_free, centre.astype(float), uses_tf32())
        if found is None or checked.saturates or not found.reach > 0:
            return None
        rounding = _UP * found.rounding * [1, 1 + centre.size * 2.0**-24]
        constants = _UP * found.of_margins + rounding[1] + 1 / _NEVER
        constants, centre, rounding = (v.astype(np.float32) for v in (constants, centre, rounding))
        return cls(constants, centre, rounding, min(found.reach / 2, _NEVER), checked.gap)

    def allowance(self, x: Any, passes: float = 2) -> tf.Tensor:
        """For each row, the rounding of so many passes."""
        return passes * (self.rounding[0] + self.rounding[1] * self._distance(x))

    def radii(self, x: Any, logits: Any, passes: float = 2) -> tf.Tensor:
        """The l2 distance within which each row's top class stays on top. A tie gives 0."""
        top = tf.argmax(logits, -1)
        margins = tf.reduce_max(logits, -1, keepdims=True) - logits
        spare = margins - (self.allowance(x, passes) + self.gap)[:, None]
        by_rival = spare / tf.gather(self.constants, top)
        is_top = tf.one_hot(top, len(self.constants)) > 0
        radii = tf.reduce_min(tf.where(is_top, _NEVER, by_rival), -1)
        is_proved = (radii > 0) & (self._distance(x) < self.reach)
        return tf.where(is_proved, tf.minimum(radii, self.reach), 0.0)

    def _distance(self, x: Any) -> tf.Tensor:
        offsets = tf.reshape(x - self.centre, [-1, math.prod(self.centre.shape)])
        return tf.sqrt(tf.reduce_sum(tf.square(offsets), -1))
