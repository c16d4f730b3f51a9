"""Planes above a ReLU that are lower than its chord near one corner of the variables' cube.

The chord is tight only where all of a unit's variables push it the same way. Its convex hull over
their cube is exact at every corner (Anderson et al., 2020), but has a parameter for each weight.
These cuts share one corner among all units, so matrix products serve. The manual has the
proof.
"""

from typing import NamedTuple

import numpy as np

from graph.region import Region

_TINY = 1e-12


class Plane(NamedTuple):
    """`relu(z) <= slope * z + offset - lean * sum(|weights| * corner * variables)`."""

    slope: np.ndarray
    offset: np.ndarray
    lean: np.ndarray


class Cuts(NamedTuple):
    """For one layer's units.

    Attributes:
        columns: the variables that run from -1 to 1, each by itself. A ball's inputs do not.
        weights, sizes: the units' weights on those, and their absolute values.
        low, high: the units' range over all values of the variables, widened to hold 0.
    """

    columns: slice
    weights: np.ndarray
    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(
        cls, weights: np.ndarray, bias: np.ndarray, slack: np.ndarray, region: Region
    ) -> "Cuts | None":
        first = 0 if region.is_box else len(region.x)
        if first == weights.shape[1]:
            return None
        sizes = np.abs(weights[:, first:])
        reach = sizes.sum(axis=1) + slack
        low, high = bias - reach, bias + reach
        if first:
            low += region.least(weights[:, :first])
            high -= region.least(-weights[:, :first])
        ends = np.minimum(low, -_TINY), np.maximum(high, _TINY)
        return cls(slice(first, weights.shape[1]), weights[:, first:], sizes, *ends)

    def single(self, weights: np.ndarray) -> "Cuts":
        """In float32, as a view of the layer's `weights`, which then share the cache."""
        rest = (part.astype(np.float32) for part in (self.sizes, self.low, self.high))
        return Cuts(self.columns, weights[:, self.columns], *rest)

    def towards(self, corner: np.ndarray) -> Plane:
        """The planes that lean most, for each row's corner. Any point of the cube may be one."""
        reached, width = corner[:, self.columns] @ self.weights.T, self.high - self.low
        lean = 1 / np.maximum((width - 2 * reached) / self.high, (width + 2 * reached) / -self.low)
        shift = lean * reached
        slope = (self.high + 2 * shift) / width
        return Plane(slope, -slope * self.low - shift, lean)

    def forward(self, variables: np.ndarray, corner: np.ndarray) -> np.ndarray:
        return (variables[:, self.columns] * corner[:, self.columns]) @ self.sizes.T

    def backward(self, rows: np.ndarray, corner: np.ndarray) -> np.ndarray:
        return rows @ self.sizes * corner[:, self.columns]
