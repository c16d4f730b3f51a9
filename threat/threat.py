"""One adversary's whole allowance."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.ranges import NOT_NEGATIVE
from threat.box import Box
from threat.norms import Ball, Norm

_ROUNDING = 1e-6  # Relative. float32 cannot hold x + 8/255 exactly.
_FAINTEST = 1e-3  # Of the inputs' range. One grey level is four times that.


@dataclasses.dataclass(frozen=True)
class Threat:
    """Each input may move by `radius` in `norm`, within `box`, which also says what is fixed."""

    norm: Norm
    radius: float
    box: Box

    def at(self, radius: Any) -> Self:
        return dataclasses.replace(self, radius=radius)

    def around(self, x: tf.Tensor) -> Ball:
        return Ball(x, self.radius, self.norm, self.box)

    def allows(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Which rows of `z` are finite and within reach of `x`. It shares no code with attacks."""
        offset = np.abs(z.astype(np.float64) - x)
        excess = np.maximum(offset - _ROUNDING * np.maximum(np.abs(x), np.abs(z)), 0)
        flat = len(x), math.prod(x.shape[1:])
        distance = np.linalg.norm(excess.reshape(flat), self.norm.order, axis=1)
        is_inside = self.box.holds(z) & ~(self.box.fixed & (offset > 0))
        if self.box.is_soft:
            low, high = self.box.limits(x, np.where)
            is_inside &= (z >= low - _ROUNDING * np.abs(z)) & (z <= high + _ROUNDING * np.abs(z))
        return is_inside.reshape(flat).all(axis=1) & (distance <= self.radius * (1 + _ROUNDING))

    def check_radius(self, name: str, shape: tuple[int, ...]) -> None:
        """Refuses a radius that was given in grey levels."""
        radius, width = NOT_NEGATIVE.check(name, self.radius), self.box.width
        diagonal = self.norm.diagonal(math.prod(shape))
        if radius > width * diagonal or radius == width == diagonal == 1:
            size = "is larger than" if radius > width else "covers all of"
            raise InputError(
                f"{name}={radius:g} {size} the input range {self.box}. "
                f"For {radius:g} grey levels, pass {name}={radius * width:g}/255."
            )

    def warning(self, x: np.ndarray) -> str | None:
        """Why this adversary can do next to nothing to inputs like `x`, if that is so."""
        is_free = ~np.broadcast_to(self.box.fixed, x[:1].shape)[0]
        if self.radius and not is_free.any():
            return "Every feature is fixed, so the adversary can move nothing."
        ranges = np.ptp(x, axis=0)[is_free]
        width = self.box.width
        if not self.box.is_bounded:
            width = np.median(ranges[ranges > 0]) if ranges.any() else 0
        reach = width * self.norm.diagonal(int(np.count_nonzero(ranges)) or 1) ** 0.5
        if not 0 < self.radius < _FAINTEST * reach:
            return None
        return (
            f"The radius {self.radius:.3g} is about 1/{float(f'{reach / self.radius:.1g}'):,.0f} "
            f"of the range of the inputs, which run from {x.min():g} to {x.max():g}. It is in "
            "their units: if it was meant for another scale, such as pixels in [0, 1], scale the "
            "inputs or the radius."
        )
