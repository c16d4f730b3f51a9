"""One layer's part in the dual bound of a batch of subproblems.

Each unit has a free `slope` (alpha-CROWN, Xu et al. 2021) and a `beta` on its input staying in
its range (beta-CROWN, Wang et al. 2021). Any values within their limits give a sound bound.
"""

from typing import Any

import numpy as np

from certificates.cuts import Plane
from graph.activations import Function, Relu, chord_slope

_LOWER_SIDE = 0.05


class ReluLines:
    """Below: any line through 0 between the two pieces. Above: the chord, or a cut."""

    def __init__(self, function: Relu, low: np.ndarray, high: np.ndarray) -> None:
        is_on, is_off = low >= 0, high <= 0
        is_on &= ~is_off
        leak, top, bottom = function.leak, np.maximum(high, 0), np.minimum(low, 0)
        share = top / np.maximum(top - bottom, np.finfo(low.dtype).tiny)
        self._chord = leak + (1 - leak) * share, (leak - 1) * share * bottom
        self._upper, self._offset = self._chord
        self._leak = leak
        on, off = is_on.astype(low.dtype), is_off.astype(low.dtype)
        self.slope_limits = leak + (1 - leak) * on, 1 - (1 - leak) * off
        self.beta_limits = -1e30 * on, 1e30 * off
        self.first_slope = function.slope(low + high)

    def take_cut(self, cut: Plane, share: np.ndarray) -> None:
        """Moves the upper side this share of the way from the chord to the cut."""
        (slope, offset), bend = self._chord, 1 - self._leak
        self._to_cut = Plane(
            self._leak + bend * cut.slope - slope, bend * cut.offset - offset, bend * cut.lean
        )
        self._share = share
        self._upper = slope + share * self._to_cut.slope
        self._offset = offset + share * self._to_cut.offset

    @property
    def on_lean(self) -> np.ndarray:
        """The weights that the last `backward` put on the sums that the cuts lean by."""
        return self._falling * self._share * self._to_cut.lean

    def backward(self, weights: np.ndarray, slope: np.ndarray, beta: np.ndarray) -> tuple[Any, Any]:
        """From weights on the outputs to weights on the inputs, and a constant."""
        self._falling = np.minimum(weights, 0)
        self._rising, self._slope = weights - self._falling, slope
        carried = self._rising * slope
        carried += self._falling * self._upper
        carried += beta
        return carried, np.vecdot(self._falling, self._offset)

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The relaxed outputs, and the bound's gradients in the slopes and the betas."""
        below = self._slope * z
        gap = self._upper * z + self._offset - below
        gap *= self._falling < 0
        return below + gap, self._rising * z, z

    def forward_cut(self, z: np.ndarray, leaning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the cuts' lean takes off those outputs, and the bound's gradient in the shares."""
        drop = self._to_cut.lean * leaning
        gradient = self._falling * (self._to_cut.slope * z + self._to_cut.offset - drop)
        return drop * self._share * (self._falling < 0), gradient

    def losses(self, weights: np.ndarray) -> np.ndarray:
        """At the best slope the lower side costs nothing, so it only breaks ties."""
        return np.maximum(-weights, _LOWER_SIDE * weights) * self._chord[1]


class CurveLines:
    """A line of any slope, moved until it touches the curve from the side that is needed."""

    def __init__(self, function: Function, low: np.ndarray, high: np.ndarray) -> None:
        self._function, self._low, self._high = function, low, high
        self.slope_limits, self.beta_limits = (-0.2, 1.2), (-1e30, 1e30)
        self.first_slope = chord_slope(function, low, high)

    def backward(self, weights: np.ndarray, slope: np.ndarray, beta: np.ndarray) -> tuple[Any, Any]:
        sign = np.copysign(1, weights)
        least, self._touch = self._function.least(sign, slope, self._low, self._high)
        self._weights, self._slope, self._beta, self._offset = weights, slope, beta, sign * least
        charge = np.maximum(beta * self._low, beta * self._high).sum(axis=1)
        return weights * slope + beta, np.vecdot(weights, self._offset) - charge

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        low, high, beta = self._low, self._high, self._beta
        edge = np.where(beta > 0, high, np.where(beta < 0, low, np.clip(z, low, high)))
        return self._slope * z + self._offset, self._weights * (z - self._touch), z - edge

    def losses(self, weights: np.ndarray) -> np.ndarray:
        points = (self._low + share * (self._high - self._low) for share in (0, 0.25, 0.5, 0.75, 1))
        gaps = [np.abs(self._function(z) - self._slope * z - self._offset) for z in points]
        return np.abs(weights) * np.max(gaps, axis=0)


def lines_for(function: Function, low: np.ndarray, high: np.ndarray) -> ReluLines | CurveLines:
    if isinstance(function, Relu):
        return ReluLines(function, low, high)
    return CurveLines(function, low, high)
