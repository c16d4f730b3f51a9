"""The box that every input lies in, attacked or not."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from core.errors import InputError
from threat.moves import FAR, Moves

Bounds = tuple[ArrayLike, ArrayLike] | None

_ROUNDING = 1e-6
_NO_MASK = "must be a mask with True or False for each feature, and not a list of positions."


@dataclasses.dataclass(frozen=True, eq=False)
class Box:
    """Limits that broadcast against one input, and the features that no adversary may move.

    Attributes:
        is_soft: an input may lie beyond a limit, and is then moved no farther out.
        fall, rise: the most by which each feature may move either way, whatever the radius.
        spread: about each feature's standard deviation, where the limits do not tell.
        moves: those that a threat file states. A category is `fixed` even if it may switch, since
            no gradient may move it.
    """

    low: np.ndarray
    high: np.ndarray
    fixed: np.ndarray
    is_soft: bool = False
    fall: Any = FAR
    rise: Any = FAR
    spread: Any = 1.0
    moves: Moves | None = None

    @classmethod
    def of(cls, bounds: "Bounds | Box", fixed_features: ArrayLike | None = None) -> "Box":
        if isinstance(bounds, Box):
            return bounds
        try:
            sides = (-FAR, FAR) if bounds is None else bounds
            low, high = (np.clip(np.asarray(side, np.float32), -FAR, FAR) for side in sides)
            is_ordered = np.all(low <= high) and np.any(low < high)
        except (TypeError, ValueError):
            is_ordered = np.False_
        if not is_ordered:
            raise InputError(f"bounds={bounds} must be (low, high) with low below high, or None.")
        fixed = np.asarray(False if fixed_features is None else fixed_features)
        if not np.isin(fixed, (0, 1)).all():
            raise InputError(f"fixed_features={fixed_features!r} {_NO_MASK}")
        return cls(low, high, fixed.astype(bool))

    @classmethod
    def soft(
        cls, low: np.ndarray, high: np.ndarray, fixed: np.ndarray, directions: np.ndarray
    ) -> "Box":
        low, high = (np.clip(side, -FAR, FAR).astype(np.float32) for side in (low, high))
        fall, rise = (np.float32(FAR) * (directions != way) for way in (1, -1))
        return cls(low, high, fixed, True, fall, rise)

    def capped(self, reach: float) -> "Box":
        return dataclasses.replace(
            self, fall=np.minimum(self.fall, reach), rise=np.minimum(self.rise, reach)
        )

    def without_soft_limits(self) -> "Box":
        return Box.of(None, self.fixed) if self.is_soft else self

    @property
    def can_move(self) -> bool:
        return not self.fixed.all() or bool(self.moves and self.moves.switches)

    @property
    def is_plain(self) -> bool:
        return self.moves is None or self.moves.is_plain

    @property
    def is_bounded(self) -> bool:
        """Whether it is a range that all features share in kind, as pixels do."""
        return not self.is_soft and bool(np.all(self.low > -FAR) and np.all(self.high < FAR))

    @property
    def width(self) -> float:
        return float(self.high.max() - self.low.min()) if self.is_bounded else np.inf

    def limits(self, x: Any, where: Any = tf.where) -> tuple[Any, Any]:
        """How low and how high the inputs `x` may be moved. For arrays pass `np.where`."""
        low, high = self.low, self.high
        if self.is_soft:
            low = where(x < low, x, where(x - self.fall > low, x - self.fall, low))
            high = where(x > high, x, where(x + self.rise < high, x + self.rise, high))
        if not self.fixed.any():
            return low, high
        return where(self.fixed, x, low), where(self.fixed, x, high)

    def clip(self, z: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The point nearest to `z` that `x` may be moved to."""
        low, high = self.limits(x)
        return tf.minimum(tf.maximum(z, low), high)

    def holds(self, x: Any) -> Any:
        """For each entry of an array or a tensor, whether it is a number inside the box."""
        low, high = (-FAR, FAR) if self.is_soft else (self.low, self.high)
        return (x >= low - _ROUNDING) & (x <= high + _ROUNDING)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """A mask of one entry would spread over every feature, and one for each row over none."""
        shapes = self.low.shape, self.high.shape, self.fixed.shape
        if self.fixed.ndim and self.fixed.size == 1 < np.prod(shape):
            raise InputError(f"fixed_features has one entry, for inputs of {shape}. It {_NO_MASK}")
        try:
            np.broadcast_to(np.broadcast_to(0, np.broadcast_shapes(*shapes)), (1, *shape))
        except ValueError:
            raise InputError(
                f"Bounds and fixed features of shapes {shapes} do not fit one input of {shape}."
            ) from None

    def check(self, x: np.ndarray) -> None:
        """Refuses data outside the box, which clipping would change without a word."""
        self.check_shape(x.shape[1:])
        if not np.isfinite(x).all():
            raise InputError("The inputs hold NaN or infinite values. Fill or drop them first.")
        if not self.holds(x).all():
            raise InputError(
                f"The inputs run from {x.min():g} to {x.max():g}, outside the bounds {self}. "
                "Scale pixels to [0, 1] and normalise inside the model, or state the true bounds."
            )

    def __str__(self) -> str:
        low, high = self.low.min(), self.high.max()
        return f"[{-np.inf if low <= -FAR else low:g}, {np.inf if high >= FAR else high:g}]"
