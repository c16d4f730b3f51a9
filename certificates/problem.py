"""One example's network, cut down to the neurons that are unstable within its region.

All other units are linear there, so they fold into dense matrices. What is left is the same
for every architecture, and is worked on in large matrix products.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from graph.activations import Function
from graph.bounds import Bounds
from graph.region import Region


class Rows(NamedTuple):
    """Affine functions of the free inputs, then of the units' outputs, give or take `slack`."""

    weights: np.ndarray
    bias: np.ndarray
    slack: np.ndarray

    def take(self, which: Any) -> "Rows":
        return Rows(*(part[which] for part in self))

    def single(self) -> "Rows":
        return Rows(*(part.astype(np.float32) for part in self))

    def with_negatives(self) -> "Rows":
        return Rows(
            *map(np.concatenate, zip(self, (-self.weights, -self.bias, self.slack), strict=True))
        )


class Layer(NamedTuple):
    """The unstable `units` of one activation. `span` is their place among all layers' units."""

    node: int
    units: np.ndarray
    function: Function
    span: slice
    inputs: Rows


@dataclasses.dataclass(frozen=True)
class Problem:
    """`low` and `high` bound each unit's input. float32 holds them exactly."""

    region: Region
    layers: tuple[Layer, ...]
    low: np.ndarray
    high: np.ndarray

    @property
    def inputs(self) -> int:
        return len(self.region.x)

    @functools.cached_property
    def single(self) -> "Problem":
        """In float32, for the search."""
        layers = (one._replace(inputs=one.inputs.single()) for one in self.layers)
        return Problem(self.region.changed(np.float32), tuple(layers), self.low, self.high)

    def run(self, points: np.ndarray, goals: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The true value of each goal at its point, and its gradient there."""
        values, slopes = np.empty_like(goals.weights), []
        values[:, : self.inputs] = points
        for layer in self.layers:
            start, rows = self.inputs + layer.span.start, layer.inputs
            z = values[:, :start] @ rows.weights.T + rows.bias
            values[:, self.inputs :][:, layer.span] = layer.function(z)
            slopes.append(layer.function.slope(z))
        gradient = goals.weights.copy()
        for layer, slope in zip(self.layers[::-1], slopes[::-1], strict=True):
            carried = (gradient[:, self.inputs :][:, layer.span] * slope) @ layer.inputs.weights
            gradient[:, : carried.shape[1]] += carried
        return np.vecdot(values, goals.weights) + goals.bias, gradient[:, : self.inputs]


class Reduction:
    """Builds the problem layer by layer, so that each layer can be tightened before the next."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._layers = bounds, list[Layer]()
        self._is_free = bounds.region.spread > 0
        self._region = bounds.region.changed(lambda vector: vector[self._is_free])
        self._slopes: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def problem(self) -> Problem:
        sides = [np.array(self._bounds.of_input(one.node))[:, one.units] for one in self._layers]
        low, high = np.hstack([np.zeros((2, 0)), *sides]).astype(np.float32)
        outward = np.nextafter(low, -np.inf), np.nextafter(high, np.inf)
        return Problem(self._region, tuple(self._layers), *outward)

    def inputs_of(self, activation: int, units: np.ndarray) -> Rows:
        source = self._bounds.graph.nodes[activation].source
        pieces = [self.rows(source, picks) for picks in self._bounds.picks(source, units)]
        return Rows(*map(np.concatenate, zip(*pieces, strict=True)))

    def add(self, activation: int, units: np.ndarray, inputs: Rows | None) -> None:
        """Every other unit of it must be linear over its range."""
        function = self._bounds.graph.nodes[activation].function
        low, high = self._bounds.of_input(activation)
        slope = function.slope((low + high) / 2)
        offset = function(low) - slope * low
        slope[units] = offset[units] = 0
        self._slopes[activation] = slope, offset
        if inputs and len(units):
            span = slice(self._width, self._width + len(units))
            self._layers.append(Layer(activation, units, function, span, inputs))

    def rows(self, node: int, weights: np.ndarray) -> Rows:
        """Linear functions of a node, all of whose activations have been added."""
        on_units, layers = np.zeros((len(weights), self._width)), {x.node: x for x in self._layers}

        def through(index: int, rows: np.ndarray) -> tuple[Any, Any]:
            if layer := layers.get(index):
                on_units[:, layer.span] = rows[:, layer.units]
            slope, offset = self._slopes[index]
            return rows * slope, rows @ offset

        carried = self._bounds.carry(node, weights, through)
        fixed = carried.rows @ np.where(self._is_free, 0, self._bounds.region.x)
        on_both = np.hstack([carried.rows[:, self._is_free], on_units])
        return Rows(np.ascontiguousarray(on_both), carried.constant + fixed, carried.slack)

    @property
    def _width(self) -> int:
        return self._layers[-1].span.stop if self._layers else 0
