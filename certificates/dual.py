"""The lower bound of a batch of subproblems, and the ascent that raises it."""

from typing import Any, NamedTuple, Self

import numpy as np

from certificates.problem import Problem, Rows
from certificates.relaxations import lines_for

_SLOPE_RATE, _BETA_RATE, _SHARE_RATE, _CORNER_RATE = 0.2, 1.0, 0.3, 0.5


class Batch:
    """A table with a row for each subproblem, and views of its columns.

    Attributes:
        low, high: each unit's range.
        free: all that the ascent moves: each unit's `slope`, `beta` and `share` of its cut, and
            each variable's place in the cuts' `corner`.
    """

    def __init__(self, table: np.ndarray, units: int) -> None:
        self.table, self.free, self.corner = table, table[:, 2 * units :], table[:, 5 * units :]
        self.low, self.high, self.slope, self.beta, self.share = (
            table[:, place * units : (place + 1) * units] for place in range(5)
        )

    @classmethod
    def of_roots(cls, problem: Problem, count: int) -> Self:
        units = len(problem.low)
        roots = cls(np.zeros((count, 6 * units + problem.inputs), np.float32), units)
        roots.low[:], roots.high[:] = problem.low, problem.high
        for layer in problem.layers:
            ends = problem.low[layer.span], problem.high[layer.span]
            roots.slope[:, layer.span] = lines_for(layer.function, *ends).first_slope
        return roots

    def holding(self, table: np.ndarray) -> "Batch":
        return Batch(table, self.low.shape[1])


class Ascent(NamedTuple):
    """Attributes:
    batch: the subproblems at their best.
    points: the mean of the relaxed minimisers, which is a good start for an attack.
    losses: about what each unit's relaxation costs each bound.
    """

    batch: Batch
    points: np.ndarray
    losses: np.ndarray


class Dual:
    """Subproblem i bounds `goals[i]` while each unit's input keeps to its range there."""

    def __init__(self, problem: Problem, goals: Rows, batch: Batch) -> None:
        self._problem, self._goals = problem, goals
        self._batch = batch = batch.holding(batch.table.astype(problem.region.x.dtype))
        self._layers: list[tuple[Any, Any]] = [
            (layer, lines_for(layer.function, batch.low[:, layer.span], batch.high[:, layer.span]))
            for layer in problem.layers
        ]
        self._on_outputs = np.empty_like(batch.low)
        batch.share *= (batch.low < 0) & (batch.high > 0)  # A unit that was split needs no cut.
        self._keep_within_limits()

    def bound(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, and the inputs at which the relaxed network reaches them."""
        inputs, goals, batch = self._problem.inputs, self._goals, self._batch
        weights, total = goals.weights.astype(batch.table.dtype), goals.bias - goals.slack
        for layer, lines in reversed(self._layers):
            rows, span, cuts = layer.inputs, layer.span, layer.cuts
            self._on_outputs[:, span] = on_outputs = weights[:, inputs:][:, span] / layer.spread
            if cuts:
                lines.take_cut(cuts.towards(batch.corner), batch.share[:, span])
            carried, offset = lines.backward(on_outputs, batch.slope[:, span], batch.beta[:, span])
            carried -= on_outputs * layer.chord
            total = total + offset - on_outputs @ layer.middle
            total += carried @ rows.bias - np.abs(carried) @ rows.slack
            weights[:, : rows.weights.shape[1]] += carried @ rows.weights
            if cuts:
                weights[:, cuts.columns] -= cuts.backward(lines.on_lean, batch.corner)
        least, points = self._problem.region.lowest(weights[:, :inputs], rounds=2)
        return total + least, points

    def ascend(self, steps: int, pace: float) -> Ascent:
        """Projected Adam. By Danskin's theorem the gradient is one pass of the relaxed network."""
        (best, points), free = self.bound(), self._batch.free
        kept = self._batch.holding(self._batch.table.copy())
        mean_point, mean_weights = points.copy(), self._on_outputs.copy()
        mean, square, rates = np.zeros_like(free), np.zeros_like(free), self._rates()
        for step in range(1, steps + 1):
            if best.min() > 0:
                break
            gradient = self._gradient(points)
            mean += max(0.4, 1 / step) * (gradient - mean)
            gradient *= gradient
            square += (gradient - square) / min(step, 20)
            free += mean / (np.sqrt(square) + 1e-15) * (rates * (pace * (1 - step / (steps + 1))))
            self._keep_within_limits()
            bounds, points = self.bound()
            mean_point += (points - mean_point) * (2 / (step + 2))
            mean_weights += (self._on_outputs - mean_weights) * (2 / (step + 2))
            kept.free[bounds > best] = free[bounds > best]
            best = np.fmax(best, bounds)
        losses = np.empty_like(mean_weights)
        for layer, lines in self._layers:
            losses[:, layer.span] = lines.losses(mean_weights[:, layer.span])
        return Ascent(kept, mean_point, losses)

    def _gradient(self, points: np.ndarray) -> np.ndarray:
        inputs, batch = self._problem.inputs, self._batch
        gradient = batch.holding(np.empty_like(batch.table))
        # A cut gains as its corner nears the variables' values, so those serve as its gradient.
        values = gradient.corner
        values[:, :inputs], gradient.share[:] = points, 0
        for layer, lines in self._layers:
            rows, span = layer.inputs, layer.span
            z = values[:, : rows.weights.shape[1]] @ rows.weights.T + rows.bias
            outputs, gradient.slope[:, span], gradient.beta[:, span] = lines.forward(z)
            if layer.cuts:
                leaning = layer.cuts.forward(values, batch.corner)
                drop, gradient.share[:, span] = lines.forward_cut(z, leaning)
                outputs -= drop
            values[:, inputs:][:, span] = layer.variables(z, outputs)
        return gradient.free

    def _rates(self) -> np.ndarray:
        """A beta has the units of the weights that it is added to."""
        rates = self._batch.holding(np.empty_like(self._batch.table))
        rates.slope[:], rates.share[:], rates.corner[:] = _SLOPE_RATE, _SHARE_RATE, _CORNER_RATE
        for layer in self._problem.layers:
            sizes = np.abs(self._on_outputs[:, layer.span])
            rates.beta[:, layer.span] = _BETA_RATE * (sizes + sizes.mean(axis=1, keepdims=True)) / 2
        return rates.free

    def _keep_within_limits(self) -> None:
        batch = self._batch
        limited: list[Any] = [(batch.share, 0, 1), (batch.corner, -1, 1)]
        for layer, lines in self._layers:
            limited.append((batch.slope[:, layer.span], *lines.slope_limits))
            limited.append((batch.beta[:, layer.span], *lines.beta_limits))
        for values, least, most in limited:
            np.minimum(np.maximum(values, least, out=values), most, out=values)
