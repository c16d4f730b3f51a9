"""The activations that can be bounded. A new one is a line in `ACTIVATIONS`, under Keras' name."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

Curve = Callable[[np.ndarray], np.ndarray]

_GRID = np.sinh(np.linspace(-4.4, 4.4, 4001))  # To 40, and dense near 0.
_FAR = 1e40  # Beyond any float32.


@dataclasses.dataclass(frozen=True)
class Relu:
    leak: float = 0.0

    name = "leaky_relu"
    valley = -math.inf

    @property
    def arguments(self) -> tuple[float, ...]:
        return (self.leak,)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.maximum(z, self.leak * z)

    def slope(self, z: np.ndarray) -> np.ndarray:
        return np.where(z > 0, 1, self.leak).astype(z.dtype)

    def is_unstable(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (low < 0) & (high > 0)

    def least(self, sign: Any, slope: Any, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any]:
        """The least of `sign * (f(z) - slope * z)` from `low` to `high`, and the z that has it."""
        return _least_of(
            [(sign * (self(z) - slope * z), z) for z in (low, high, np.clip(0, low, high))]
        )


@dataclasses.dataclass(frozen=True)
class Smooth:
    """Attributes:
    arguments: those that Keras' function of this name takes after its input.
    inflections: where the curvature changes sign.
    valley: where it is least. It falls before that, and rises after.
    """

    name: str
    function: Callable[..., np.ndarray]
    derivative: Callable[..., np.ndarray]
    inflections: tuple[float, ...] = ()
    valley: float = -math.inf
    arguments: tuple[float, ...] = ()

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.function(z, *self.arguments)

    def slope(self, z: np.ndarray) -> np.ndarray:
        return self.derivative(z, *self.arguments)

    def is_unstable(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return high > low

    def least(self, sign: Any, slope: Any, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any]:
        """As `Relu.least`, from below.

        A concave piece is least at an end. A convex one lies above any of its tangents, so the
        table that finds the flat one need not be exact.
        """
        found = [(sign * (self(z) - slope * z), z) for z in (low, high)]
        for (start, end), (curvature, slopes, places) in self._pieces.items():
            first, last = np.clip(start, low, high), np.clip(end, low, high)
            z = np.clip(np.interp(slope, slopes, places).astype(low.dtype), first, last)
            z = np.where(sign * curvature > 0, z, last)
            tilt = (sign * curvature > 0) * sign * (self.slope(z) - slope)
            drop = np.minimum(tilt * (first - z), tilt * (last - z))
            found.append((sign * (self(z) - slope * z) + drop, z))
        return _least_of(found)

    @functools.cached_property
    def _pieces(self) -> dict[tuple[float, float], tuple[int, np.ndarray, np.ndarray]]:
        """Between each two inflections: the curvature's sign, and where each slope is taken."""
        pieces = {}
        for start, end in itertools.pairwise((-math.inf, *self.inflections, math.inf)):
            places = np.clip(_GRID, np.nextafter(start, end), end)
            slopes = self.slope(places)
            rising = np.argsort(slopes, kind="stable")
            pieces[start, end] = (
                int(np.sign(slopes[-1] - slopes[0])),
                slopes[rising],
                places[rising],
            )
        return pieces


Function = Relu | Smooth


def chord_slope(function: Function, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    rise = function(high) - function(low)
    return np.divide(rise, high - low, out=function.slope(low), where=high > low)


def slope_range(function: Function) -> tuple[float, float]:
    """Its least and its greatest slope. Each lies at an inflection, or far out."""
    places = np.array([-_FAR, *getattr(function, "inflections", ()), _FAR])
    slopes = function.slope(places)
    return slopes.min(), slopes.max()


def _least_of(found: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    least, place = found[0]
    for value, z in found[1:]:
        least, place = np.minimum(value, least), np.where(value < least, z, place)
    return least, place


def _elu(z: np.ndarray, alpha: float) -> np.ndarray:
    return np.maximum(z, 0) + alpha * np.expm1(np.minimum(z, 0))


def _elu_slope(z: np.ndarray, alpha: float) -> np.ndarray:
    return np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0)))


def _sigmoid_slope(z: np.ndarray) -> np.ndarray:
    return special.expit(z) * special.expit(-z)


def _tanh_slope(z: np.ndarray) -> np.ndarray:
    return 4 * _sigmoid_slope(2 * z)


def _silu(z: np.ndarray) -> np.ndarray:
    return z * special.expit(z)


def _silu_slope(z: np.ndarray) -> np.ndarray:
    gate = special.expit(z)
    return gate * (1 + z * (1 - gate))


def _gelu(z: np.ndarray) -> np.ndarray:
    return z * special.ndtr(z)


def _gelu_slope(z: np.ndarray) -> np.ndarray:
    return special.ndtr(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _hard_silu(z: np.ndarray) -> np.ndarray:
    return z * np.clip(z + 3, 0, 6) / 6


def _hard_silu_slope(z: np.ndarray) -> np.ndarray:
    """At each kink that of the convex piece, whose tangents bound it."""
    return np.where(np.abs(z) <= 3, z / 3 + 0.5, z > 0).astype(z.dtype)


def elu(alpha: float = 1.0) -> Smooth:
    return Smooth("elu", _elu, _elu_slope, (0.0,), arguments=(alpha,))


ACTIVATIONS: dict[str, Function] = {
    "relu": Relu(),
    "leaky_relu": Relu(0.2),
    "elu": elu(),
    "sigmoid": Smooth("sigmoid", special.expit, _sigmoid_slope, (0.0,)),
    "tanh": Smooth("tanh", np.tanh, _tanh_slope, (0.0,)),
    "softplus": Smooth("softplus", functools.partial(np.logaddexp, 0), special.expit),
    "silu": Smooth(
        "silu", _silu, _silu_slope, (-2.3993572805154675, 2.3993572805154675), -1.278464542761074
    ),
    "gelu": Smooth("gelu", _gelu, _gelu_slope, (-math.sqrt(2), math.sqrt(2)), -0.7517915246935645),
    "hard_silu": Smooth("hard_silu", _hard_silu, _hard_silu_slope, (-3.0, 3.0), -1.5),
}
SQUARE = Smooth("square", np.square, functools.partial(np.multiply, 2), valley=0.0)
"""No layer has it. A product of two tensors is a difference of squares."""
