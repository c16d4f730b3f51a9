"""The moves in a table that no box describes: whole steps, other categories, and blanks."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FAR = 1e18
"""Stands for no limit. Unlike inf, it is safe to subtract and to square."""

ROUNDING = 2.0**-20
"""Of a number's size: how far float32 may misplace it on its way into the input space."""


class Switch(NamedTuple):
    """A column may take one of a few whole values: another category, or a blank.

    Attributes:
        start: the column's first feature.
        options: the column's features, for each value that it may take.
        distance: what that counts for in the threat's norm.
        is_blank: it empties a number.
        needs_a_blank: it only lets a cell that is blank stay so.
    """

    start: int
    options: np.ndarray
    distance: float = 0.0
    is_blank: bool = False
    needs_a_blank: bool = False

    @property
    def features(self) -> slice:
        return slice(self.start, self.start + self.options.shape[1])

    def distances(self, x: Any) -> Any:
        """For each row. It is FAR where the row does not have this switch."""
        if self.needs_a_blank:
            return FAR * (1 - x[:, self.start + 1])
        return 0 * x[:, self.start] + self.distance


@dataclasses.dataclass(frozen=True, eq=False)
class Moves:
    """Each array has an entry for each feature, in the units of the input space.

    Attributes:
        steps: a number moves by whole multiples of its step. 0 lets it move by any amount.
        is_free: the number may move as far as its limits allow, at no cost.
        is_flag: the feature says that the number before it, which may move, is blank. An attacker
            may fill that cell in, with a value within reach of the one that stood in for it.
        to_a_step: from that stand-in to the nearest value on the column's steps. A median of
            counts may be 2.5, which nobody could fill in.
        zeros: how far the column's own zero lies from that of the input space.
    """

    steps: np.ndarray
    is_free: np.ndarray
    is_flag: np.ndarray
    to_a_step: np.ndarray
    zeros: np.ndarray
    switches: tuple[Switch, ...] = ()

    @classmethod
    def plain(cls, features: int) -> "Moves":
        zeros, none = np.zeros(features, np.float32), np.zeros(features, bool)
        return cls(zeros, none, none, zeros, zeros)

    @property
    def is_plain(self) -> bool:
        """Whether a ball within a box says it all, so that gradients can lead an attack."""
        return not (self.steps.any() or self.is_free.any() or self.switches)

    @property
    def leaves_the_ball(self) -> bool:
        """Whether a move can take any row farther than the radius."""
        return bool(self.is_free.any()) or not all(one.needs_a_blank for one in self.switches)

    @property
    def reaches(self) -> np.ndarray:
        """How far each number may move for each unit of the radius."""
        return np.where(self.is_free, FAR, 1).astype(np.float32)

    def filled(self, x: Any, concat: Any = np.concatenate) -> Any:
        """The rows that moves start from, with blanks filled in. For tensors pass `tf.concat`."""
        base = x * np.float32(~self.is_flag)
        if not self.to_a_step.any():
            return base
        is_blank = concat([x[:, 1:], x[:, :1]], 1)
        return base + is_blank * self.to_a_step

    def slack(self, x: Any, offset: Any) -> Any:
        return ROUNDING * (abs(x) + self.zeros + abs(offset))

    def whole(self, room: np.ndarray, slack: Any) -> np.ndarray:
        """As much of the room as whole steps fill. A step may overshoot it by the `slack`."""
        steps = np.where(self.steps, self.steps, 1)
        return np.where(self.steps, np.floor((room + slack) / steps) * steps, room)

    def hull(
        self, x: np.ndarray, room_of: Callable[[np.ndarray], Any], radius: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The box around all that may become of `x`. `room_of` gives its numbers' fall and rise."""
        base = self.filled(x) if radius else x
        fall, rise = (self.whole(room, self.slack(base, room)) for room in room_of(base))
        low, high = np.minimum(base - fall, x), np.maximum(base + rise, x)
        for switch in self.switches if radius else ():
            cells = np.ix_(switch.distances(x) <= radius, np.r_[switch.features])
            low[cells] = np.minimum(low[cells], switch.options.min(axis=0))
            high[cells] = np.maximum(high[cells], switch.options.max(axis=0))
        return low, high
