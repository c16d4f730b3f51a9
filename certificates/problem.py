"""One example's network, cut down to the neurons that are unstable within its region.

All other units are linear there, so they fold into dense matrices. So does each unstable unit's
chord: what is left of its output is a variable from -1 to 1, as in a zonotope (Singh et al.,
NeurIPS 2018). This is the same for every architecture, and is worked on in large matrix products.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from certificates.cuts import Cuts
from graph.activations import Function, Relu
from graph.bounds import Bounds, lines_around
from graph.region import Region

_LEAST_SPREAD = 1e-9
_SPARSE_BELOW = 0.04  # The share of weights that are not zero.


class Rows(NamedTuple):
    """Affine functions of the inputs' variables, then of the units', give or take `slack`."""

    weights: Any
    bias: np.ndarray
    slack: np.ndarray

    def take(self, which: Any) -> "Rows":
        return Rows(*(part[which] for part in self))

    def single(self) -> "Rows":
        return Rows(*(part.astype(np.float32) for part in self))

    def with_negatives(self) -> "Rows":
        """Each row, and then its negative."""
        weights, bias, slack = (np.repeat(part, 2, axis=0) for part in self)
        weights[1::2] *= -1
        bias[1::2] *= -1
        return Rows(weights, bias, slack)


class Layer(NamedTuple):
    """The unstable `units` of one activation. `span` is their place among all layers' units.

    For its input z, a unit puts out `chord * z + middle + spread * variable`.
    """

    node: int
    units: np.ndarray
    function: Function
    span: slice
    inputs: Rows
    chord: np.ndarray
    middle: np.ndarray
    spread: np.ndarray
    cuts: Cuts | None

    def variables(self, z: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return (outputs - self.chord * z - self.middle) / self.spread

    def single(self) -> "Layer":
        chord, middle, spread = np.array([self.chord, self.middle, self.spread], np.float32)
        inputs = self.inputs.single()
        cuts = self.cuts and self.cuts.single(inputs.weights)
        return self._replace(inputs=inputs, chord=chord, middle=middle, spread=spread, cuts=cuts)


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
        layers = tuple(layer.single() for layer in self.layers)
        return Problem(self.region.changed(np.float32), layers, self.low, self.high)

    def run(self, points: np.ndarray, goals: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The true value of each goal at its point, and its gradient there."""
        values, slopes = np.empty_like(goals.weights), []
        values[:, : self.inputs] = points
        for layer in self.layers:
            start, rows = self.inputs + layer.span.start, layer.inputs
            z = values[:, :start] @ rows.weights.T + rows.bias
            values[:, self.inputs :][:, layer.span] = layer.variables(z, layer.function(z))
            slopes.append((layer.function.slope(z) - layer.chord) / layer.spread)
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
        # A box becomes the cube from -1 to 1. A ball stays as it is.
        self._origin, self._scale = np.where(self._is_free, 0, bounds.region.x), np.ones(1)
        if self._region.is_box:
            self._origin, self._scale = bounds.region.middle, self._region.spread
            ones = np.ones_like(self._scale)
            self._region = dataclasses.replace(self._region, x=0 * ones, low=-ones, high=ones)
        self._slopes: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def problem(self) -> Problem:
        sides = [np.array(self._bounds.of_input(one.node))[:, one.units] for one in self._layers]
        low, high = np.hstack([np.zeros((2, 0)), *sides]).astype(np.float32)
        outward = np.nextafter(low, -np.inf), np.nextafter(high, np.inf)
        return Problem(self._region, tuple(self._layers), *outward)

    def point(self, variables: np.ndarray) -> np.ndarray:
        """The network's input at a point of the problem's region."""
        point = self._origin.copy()
        point[self._is_free] += self._scale * variables
        return point

    def goals(self, rows: np.ndarray, offsets: np.ndarray) -> Rows:
        """Affine functions of the logits, once every activation has been added."""
        found = self._rows(len(self._bounds.graph.nodes) - 1, rows)
        return found._replace(bias=found.bias + offsets)

    def inputs_of(self, activation: int, units: np.ndarray) -> Rows:
        source = self._bounds.graph.nodes[activation].source
        pieces = [self._rows(source, picks) for picks in self._bounds.picks(source, units)]
        return Rows(*map(np.concatenate, zip(*pieces, strict=True)))

    def add(self, activation: int, units: np.ndarray, inputs: Rows | None) -> None:
        """Every other unit of it must be linear over its range."""
        function = self._bounds.graph.nodes[activation].function
        low, high = self._bounds.of_input(activation)
        slope = function.slope((low + high) / 2)
        offset = function(low) - slope * low
        self._slopes[activation] = slope, offset
        if not inputs or not len(units):
            return
        chord, below, _, above = lines_around(function, low[units], high[units], parallel=True)
        middle, spread = (above + below) / 2, np.maximum((above - below) / 2, _LEAST_SPREAD)
        slope[units], offset[units] = chord, middle
        span, cuts = slice(self._width, self._width + len(units)), None
        if np.count_nonzero(inputs.weights) < _SPARSE_BELOW * inputs.weights.size:
            inputs = inputs._replace(weights=sparse.csr_array(inputs.weights))
        elif isinstance(function, Relu):
            cuts = Cuts.of(*inputs, self._region)
        self._layers.append(
            Layer(activation, units, function, span, inputs, chord, middle, spread, cuts)
        )

    def _rows(self, node: int, weights: np.ndarray) -> Rows:
        """Linear functions of a node, all of whose activations have been added."""
        on_units, layers = np.zeros((len(weights), self._width)), {x.node: x for x in self._layers}

        def through(index: int, rows: np.ndarray) -> tuple[Any, Any]:
            if layer := layers.get(index):
                on_units[:, layer.span] = rows[:, layer.units] * layer.spread
            slope, offset = self._slopes[index]
            return rows * slope, rows @ offset

        carried = self._bounds.carry(node, weights, through)
        on_both = np.hstack([carried.rows[:, self._is_free] * self._scale, on_units])
        bias = carried.constant + carried.rows @ self._origin
        return Rows(np.ascontiguousarray(on_both), bias, carried.slack)

    @property
    def _width(self) -> int:
        return self._layers[-1].span.stop if self._layers else 0
