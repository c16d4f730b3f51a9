"""The inputs that an adversary can reach from one example, and linear bounds over them."""

import dataclasses
import functools
import math
from typing import Any, Self

import numpy as np

_NEWTON_ROUNDS = 30


@dataclasses.dataclass(frozen=True)
class Region:
    """The points between `low` and `high` and within `radius` of `x` in the norm of `order`."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    radius: float
    order: float
    dual: float

    @classmethod
    def around(cls, x: np.ndarray, threat: Any) -> Self:
        """`x` is one input, and `threat` a `Threat`, whose module would load TensorFlow."""
        x = x.astype(np.float64)[None]
        low, high = threat.box.limits(x, np.where)
        if threat.box.is_plain:
            low, high = np.clip(low, x - threat.radius, x), np.clip(high, x, x + threat.radius)
        else:
            low, high = threat.box.moves.hull(x, lambda z: threat.room(z, np.where), threat.radius)
        return cls(
            x.ravel(), low.ravel(), high.ravel(), threat.radius, threat.norm.order, threat.norm.dual
        )

    @property
    def is_box(self) -> bool:
        return self.order == math.inf

    @functools.cached_property
    def middle(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @functools.cached_property
    def spread(self) -> np.ndarray:
        return (self.high - self.low) / 2

    def changed(self, change: Any) -> Self:
        """With `change` applied to each of its three vectors."""
        x, low, high = map(change, (self.x, self.low, self.high))
        return dataclasses.replace(self, x=x, low=low, high=high)

    def least(self, rows: np.ndarray, rounds: int = 2) -> np.ndarray:
        """A lower bound on each `row . z`. It is exact in l-inf, and in l2 with enough rounds."""
        if self.is_box:
            return rows @ self.middle - np.abs(rows) @ self.spread
        return self.lowest(rows, rounds)[0]

    def lowest(
        self, rows: np.ndarray, rounds: int = _NEWTON_ROUNDS
    ) -> tuple[np.ndarray, np.ndarray]:
        """That bound, and a point of the region at or near which it is reached."""
        if self.order == 2:
            return self._in_l2(rows, rounds)
        corners = self.middle - np.sign(rows) * self.spread
        in_box = np.vecdot(rows, corners)
        if self.is_box:
            return in_box, corners
        reach = self.radius * np.linalg.norm(rows * (self.spread > 0), self.dual, axis=1)
        lengths = np.linalg.norm(corners - self.x, self.order, axis=1, keepdims=True)
        points = self.x + (corners - self.x) * np.minimum(self.radius / (lengths + 1e-30), 1)
        return np.maximum(in_box, rows @ self.x - reach), points

    def _in_l2(self, rows: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """The best offset is `clip(-t row)`. The Lagrangian dual at any t is a lower bound.

        The squared length is concave in t^2, so Newton's method climbs to the radius from inside.
        """
        tiny, down, up = np.finfo(rows.dtype).tiny ** 0.4, self.low - self.x, self.high - self.x
        pace = rows * rows
        t_squared = self.radius**2 / (pace @ (up > down).astype(rows.dtype) + tiny) + tiny
        for left in range(rounds, -1, -1):
            wanted = rows * -np.sqrt(t_squared)[:, None]
            offsets = np.minimum(np.maximum(wanted, down), up)
            spare = self.radius**2 - np.vecdot(offsets, offsets)
            if not left:
                break
            slope = np.vecdot(pace, (offsets == wanted).astype(rows.dtype))
            if not np.any((spare > 1e-12 * self.radius**2) & (slope > 0)):
                break
            t_squared = t_squared + np.maximum(spare, 0) / (slope + tiny)
        least = rows @ self.x + np.vecdot(rows, offsets) - spare / (2 * np.sqrt(t_squared))
        return least, self.x + offsets
