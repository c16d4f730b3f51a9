"""One adversary's whole allowance."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.ranges import NOT_NEGATIVE
from threat.box import Box
from threat.moves import Moves
from threat.norms import Ball, Norm

_ROUNDING = 1e-6  # Relative. float32 cannot hold x + 8/255 exactly.
_FAINTEST = 1e-3  # Of the inputs' range. One grey level is four times that.


@dataclasses.dataclass(frozen=True)
class Threat:
    """Each input may move by `radius` in `norm`, within `box`, which also says what is fixed.

    With a `target`, the attacker wants that class alone, and leaves its rows as they are.
    """

    norm: Norm
    radius: float
    box: Box
    target: int | None = None

    def at(self, radius: Any) -> Self:
        return dataclasses.replace(self, radius=radius)

    def around(self, x: tf.Tensor) -> Ball:
        return Ball(x, self.radius, self.norm, self.box)

    def allows(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Which rows of `z` are finite and within reach of `x`. It shares no code with attacks."""
        if self.box.moves:
            return self._allows_in_a_table(x.astype(float), z.astype(float), self.box.moves)
        return self._allows_numbers(x, z, _ROUNDING * np.maximum(np.abs(x), np.abs(z)))

    def _allows_numbers(
        self, x: np.ndarray, z: np.ndarray, rounding: np.ndarray, weights: Any = 1, spent: Any = 0
    ) -> np.ndarray:
        """`weights` say how much each feature's move counts. `spent` is a distance beside those."""
        offset, flat = np.abs(z.astype(np.float64) - x), (len(x), math.prod(x.shape[1:]))
        excess = (weights * np.maximum(offset - rounding, 0)).reshape(flat)
        excess = np.column_stack([excess, np.broadcast_to(spent, len(x))])
        distance = np.linalg.norm(excess, self.norm.order, axis=1)
        is_inside = self.box.holds(z) & ~(self.box.fixed & (offset > 0))
        if self.box.is_soft:
            low, high = self.box.limits(x, np.where)
            is_inside &= (z >= low - rounding) & (z <= high + rounding)
        return is_inside.reshape(flat).all(axis=1) & (distance <= self.radius * (1 + _ROUNDING))

    def _allows_in_a_table(self, x: np.ndarray, z: np.ndarray, moves: Moves) -> np.ndarray:
        """Each switch is undone and paid for. What is left must be a move of the numbers."""
        if not self.radius:
            return np.all(z == x, axis=1)
        base, spent = moves.filled(x), [np.zeros(len(x))]
        for switch in moves.switches:
            cells = z[:, switch.features]
            is_option = np.isclose(cells[:, None], switch.options, 1e-6, 1e-6).all(axis=2).any(1)
            is_switched = is_option & np.any(cells != base[:, switch.features], axis=1)
            is_switched &= switch.distances(x) <= self.radius
            spent.append(np.where(is_switched, switch.distances(x), 0))
            z = z.copy()
            z[is_switched, switch.features] = base[is_switched, switch.features]
        offset, rounding = z - base, 2 * moves.slack(x, z - base)
        nearest = np.round(offset / np.where(moves.steps, moves.steps, 1)) * moves.steps
        is_whole = np.all((moves.steps == 0) | (np.abs(offset - nearest) <= rounding), axis=1)
        on_switches = np.linalg.norm(spent, self.norm.order, axis=0)
        return is_whole & self._allows_numbers(base, z, rounding, ~moves.is_free, on_switches)

    def room(self, x: Any, where: Any = tf.where) -> tuple[Any, Any]:
        """How far each number may fall, and rise. For arrays pass `np.where`."""
        most = self.radius * (self.box.moves.reaches if self.box.moves else np.float32(1))
        low, high = self.box.limits(x, where)
        return where(x - low < most, x - low, most), where(high - x < most, high - x, most)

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
        if self.radius and not self.box.can_move:
            return "Every feature is fixed, so the adversary can move nothing."
        if self.radius and self.box.moves and not self.box.is_plain:
            if self._can_jump(self.box.moves, is_free):
                return None
            is_free = is_free & (self.box.moves.steps == 0)
            if not is_free.any():
                return f"At the radius {self.radius:.3g} no column can move by a whole step."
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

    def _can_jump(self, moves: Moves, is_free: np.ndarray) -> bool:
        """By a whole step, to another category, to a blank, or to anywhere."""
        can_step = moves.steps <= self.radius * moves.reaches * (1 + _ROUNDING)
        if np.any(is_free & can_step & ((moves.steps > 0) | moves.is_free)):
            return True
        return any(one.distance <= self.radius for one in moves.switches if not one.needs_a_blank)
