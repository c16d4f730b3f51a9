"""The lower bound of a batch of subproblems, and the ascent that raises it."""

from typing import NamedTuple

import numpy as np

from certificates.problem import Problem, Rows
from certificates.relaxations import lines_for

LOW, HIGH, SLOPE, BETA = range(4)
"""A batch of subproblems is an array of (these four, subproblems, units), in float32."""

_SLOPE_RATE, _BETA_RATE = 0.2, 1.0


class Dual:
    """Subproblem i bounds `goals[i]` while each unit's input keeps to its range there."""

    def __init__(self, problem: Problem, goals: Rows, batch: np.ndarray) -> None:
        self._problem, self._goals = problem, goals
        self._parts = [
            np.array(batch[:, :, layer.span], problem.region.x.dtype) for layer in problem.layers
        ]
        self.lines = [
            lines_for(layer.function, part[LOW], part[HIGH])
            for layer, part in zip(problem.layers, self._parts, strict=True)
        ]
        self._keep_within_limits()

    def start_afresh(self) -> None:
        for lines, part in zip(self.lines, self._parts, strict=True):
            part[SLOPE], part[BETA] = lines.first_slope, 0

    def bound(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, and the inputs at which the relaxed network reaches them."""
        problem, goals = self._problem, self._goals
        weights, total = goals.weights.astype(problem.region.x.dtype), goals.bias - goals.slack
        self._on_units = weights[:, problem.inputs :]
        for layer, lines, part in zip(
            problem.layers[::-1], self.lines[::-1], self._parts[::-1], strict=True
        ):
            carried, constant = lines.backward(self._on_units[:, layer.span], *part[SLOPE:])
            rows = layer.inputs
            total = total + constant + carried @ rows.bias - np.abs(carried) @ rows.slack
            weights[:, : rows.weights.shape[1]] += carried @ rows.weights
        least, points = problem.region.lowest(weights[:, : problem.inputs], rounds=2)
        return total + least, points

    def ascend(self, steps: int) -> "Ascent":
        """Projected Adam. By Danskin's theorem the gradient is one pass of the relaxed network."""
        best, points = self.bound()
        kept, mean_point = [part.copy() for part in self._parts], points.copy()
        moments = [np.zeros((2, *part[SLOPE:].shape), np.float32) for part in self._parts]
        rates = [self._rates(layer.span) for layer in self._problem.layers]
        for step in range(1, steps + 1):
            size = 1 - step / (steps + 1)
            for part, gradient, (mean, square), rate in zip(
                self._parts, self._gradients(points), moments, rates, strict=True
            ):
                mean += max(0.4, 1 / step) * (gradient - mean)
                gradient *= gradient
                square += (gradient - square) / min(step, 20)
                part[SLOPE:] += mean / (np.sqrt(square) + 1e-15) * (rate * size)
            self._keep_within_limits()
            bounds, points = self.bound()
            mean_point += (points - mean_point) * (2 / (step + 2))
            is_better = bounds > best
            for old, part in zip(kept, self._parts, strict=True):
                old[SLOPE:, is_better] = part[SLOPE:, is_better]
            best = np.fmax(best, bounds)
            if best.min() > 0:
                break
        return Ascent(
            np.concatenate([np.zeros((4, len(best), 0), np.float32), *kept], axis=2),
            best,
            mean_point,
        )

    def _gradients(self, points: np.ndarray) -> list[np.ndarray]:
        problem, gradients = self._problem, []
        values = np.empty((len(points), problem.inputs + len(problem.low)), points.dtype)
        values[:, : problem.inputs] = points
        for layer, lines in zip(problem.layers, self.lines, strict=True):
            rows = layer.inputs
            z = values[:, : rows.weights.shape[1]] @ rows.weights.T + rows.bias
            values[:, problem.inputs :][:, layer.span], *both = lines.forward(z)
            gradients.append(np.stack(both))
        return gradients

    def _rates(self, span: slice) -> np.ndarray:
        """A beta has the units of the weights that it is added to."""
        sizes = np.abs(self._on_units[:, span])
        betas = _BETA_RATE * (sizes + sizes.mean(axis=1, keepdims=True)) / 2
        return np.stack([np.full_like(betas, _SLOPE_RATE), betas])

    def _keep_within_limits(self) -> None:
        for lines, part in zip(self.lines, self._parts, strict=True):
            for values, (least, most) in zip(
                part[SLOPE:], (lines.slope_limits, lines.beta_limits), strict=True
            ):
                np.minimum(np.maximum(values, least, out=values), most, out=values)


class Ascent(NamedTuple):
    """Attributes:
    batch: the subproblems with their best slopes and betas.
    bounds: in float32, and so no proof.
    points: the mean of the relaxed minimisers, which is a good start for an attack.
    """

    batch: np.ndarray
    bounds: np.ndarray
    points: np.ndarray
