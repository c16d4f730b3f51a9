"""Bounds on every node for one example, in float64 and for the model as it rounds.

Intervals come first. CROWN (Zhang, Weng, Chen, Hsieh and Daniel, NeurIPS 2018) tightens them: it
holds each activation between two lines, and carries a linear function back to the input.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graph.activations import Function, Relu, chord_slope
from graph.maps import Arrays
from graph.nodes import Activation, Graph, Interval, Linear, Sum
from graph.region import Region
from graph.rounding import rounding_of

_ENTRIES_AT_ONCE, _LEAST_ROWS_AT_ONCE = 2**17, 8

Through = Callable[[int, np.ndarray], tuple[np.ndarray | None, Any]]
"""From an activation's number and rows on its output to rows on its input, and a constant."""


class Carried(NamedTuple):
    """`rows . input + constant`, give or take `slack` for the model's rounding."""

    rows: np.ndarray
    constant: np.ndarray
    slack: np.ndarray


class Bounds:
    """Attributes:
    intervals: of each node, as two arrays of one row.
    errors: how far rounding can move each node's outputs, or None.
    """

    def __init__(self, graph: Graph, region: Region, tf32: bool = False) -> None:
        self.graph, self.region, self._tf32 = graph, region, tf32
        self.intervals: list[Interval] = [(region.low[None], region.high[None])]
        self.errors: list[Any] = [None]
        self._lines: dict[tuple[int, bool], tuple[np.ndarray, ...]] = {}
        self._propagate(1)

    def of_input(self, activation: int) -> Interval:
        low, high = self.intervals[self.graph.nodes[activation].source]
        return low[0], high[0]

    def unstable(self, activation: int) -> np.ndarray:
        """Its units that are not linear over their range."""
        function = self.graph.nodes[activation].function
        return np.flatnonzero(function.is_unstable(*self.of_input(activation)))

    def narrow(self, activation: int, units: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        """Takes better bounds on these inputs of an activation, and hands them on."""
        old_low, old_high = self.of_input(activation)
        old_low[units] = np.fmax(old_low[units], low)
        old_high[units] = np.fmin(old_high[units], high)
        self._lines.clear()
        self._propagate(self.graph.nodes[activation].source + 1)

    def tighten(self, activation: int) -> None:
        source, units = self.graph.nodes[activation].source, self.unstable(activation)
        if len(units) and self.cost(activation):
            found = [self._both_sides(source, rows) for rows in self.picks(source, units)]
            self.narrow(activation, units, *np.concatenate(found, axis=1))

    def cost(self, activation: int) -> int:
        """About how many products tightening it takes. 0 if its intervals are exact."""
        before = self.graph.nodes[1 : self.graph.nodes[activation].source + 1]
        mixing = [node for node in before if not isinstance(node, Linear) or node.mixes]
        if len(mixing) < 2 and self.region.is_box:
            return 0
        work = (50 * n.size + (n.map.products if isinstance(n, Linear) else 0) for n in before)
        return 2 * len(self.unstable(activation)) * sum(work)

    def by_intervals(self, rows: np.ndarray) -> np.ndarray:
        """Lower bounds on `rows . logits`. The rows are folded into the last layer first."""
        last, error = self.graph.nodes[-1], self.errors[-1]
        (low, high), folded = self.intervals[last.source], last.map.backward(rows)
        least = folded @ (low + high)[0] / 2 - np.abs(folded) @ (high - low)[0] / 2
        least += 0 if last.bias is None else rows @ last.bias
        return least - (0 if error is None else np.abs(rows) @ error[0])

    def by_crown(self, rows: np.ndarray, parallel: bool = False) -> np.ndarray:
        """The same, by lines. A ReLU's lower one is its nearer piece, or parallel to the upper."""
        through = functools.partial(self._relaxed, parallel=parallel)
        carried = self.carry(len(self.graph.nodes) - 1, rows, through)
        return self.region.least(carried.rows, rounds=30) + carried.constant - carried.slack

    def carry(self, start: int, rows: np.ndarray, through: Through) -> Carried:
        """Takes linear functions of a node back to the input."""
        waiting, constant, slack = {start: rows}, np.zeros(len(rows)), np.zeros(len(rows))
        for index in range(start, 0, -1):
            if (current := waiting.pop(index, None)) is None:
                continue
            node: Any = self.graph.nodes[index]
            if self.errors[index] is not None:
                slack += np.abs(current) @ self.errors[index][0]
            if isinstance(node, Linear):
                constant += 0 if node.bias is None else current @ node.bias
                current = node.map.backward(current)
            elif isinstance(node, Activation):
                current, offset = through(index, current)
                constant += offset
            if current is not None:
                for source in node.sources if isinstance(node, Sum) else [node.source]:
                    waiting[source] = waiting[source] + current if source in waiting else current
        inputs = waiting[0] if waiting else np.zeros((len(rows), self.graph.nodes[0].size))
        return Carried(inputs, constant, slack)

    def picks(self, node: int, units: np.ndarray) -> Any:
        """Rows that each pick one of a node's units, in pieces that fit the cache."""
        widest = max(earlier.size for earlier in self.graph.nodes[: node + 1])
        step = max(_ENTRIES_AT_ONCE // widest, _LEAST_ROWS_AT_ONCE)
        for start in range(0, len(units), step):
            yield (units[start : start + step] == np.c_[: self.graph.nodes[node].size]).T * 1.0

    def _both_sides(self, node: int, picks: np.ndarray) -> np.ndarray:
        carried = self.carry(node, np.hstack([picks.T, -picks.T]).T, self._relaxed)
        least = self.region.least(carried.rows) + carried.constant - carried.slack
        return least.reshape(2, -1) * [[1], [-1]]

    def _relaxed(self, index: int, rows: np.ndarray, parallel: bool = False) -> tuple[Any, Any]:
        if (index, parallel) not in self._lines:
            function = self.graph.nodes[index].function
            self._lines[index, parallel] = lines_around(function, *self.of_input(index), parallel)
        lower, lower_offset, upper, upper_offset = self._lines[index, parallel]
        falling = np.minimum(rows, 0)
        constant = rows @ lower_offset + falling @ (upper_offset - lower_offset)
        falling *= upper - lower
        falling += rows * lower
        return falling, constant

    def _propagate(self, start: int) -> None:
        for index, node in enumerate(self.graph.nodes[start:], start):
            low, high = exact = node.between(self.intervals, Arrays)
            error = rounding_of(node, self.intervals, exact, self._tf32)
            if index == len(self.errors):
                self.errors.append(None)
                self.intervals.append((-np.inf, np.inf))
            self.errors[index] = error
            error, old = 0 if error is None else error, self.intervals[index]
            self.intervals[index] = np.fmax(low - error, old[0]), np.fmin(high + error, old[1])


def lines_around(
    function: Function, low: np.ndarray, high: np.ndarray, parallel: bool
) -> tuple[np.ndarray, ...]:
    """The slope and offset of a line below it, and those of one above it."""
    lower = upper = chord_slope(function, low, high)
    if isinstance(function, Relu):
        lower = upper if parallel else function.slope(low + high)
        above = np.maximum(*(function(end) - upper * end for end in (low, high)))
        return lower, np.zeros_like(low), upper, np.maximum(above, 0)
    return (
        lower,
        function.least(1, lower, low, high)[0],
        upper,
        -function.least(-1, upper, low, high)[0],
    )
