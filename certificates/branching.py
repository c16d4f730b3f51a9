"""Branch and bound over the ranges of units, for several goals at once."""

import heapq
import itertools
import time
from typing import NamedTuple

import numpy as np

from certificates.dual import HIGH, LOW, SLOPE, Dual
from certificates.problem import Problem, Rows
from graph.activations import Relu, chord_slope

_FIRST_STEPS, _STEPS, _LEAF_STEPS = 20, 5, 300
_CANDIDATES = 2  # By each of two estimates.
_ENTRIES_AT_ONCE, _MOST_AT_ONCE = 2**17, 128
_MOST_BYTES = 2**30
_ATTACKED, _ATTACK_STEPS = 8, 8


class _Open(NamedTuple):
    bound: float
    number: int
    subproblem: np.ndarray


class Search:
    """Raises each goal's lower bound until it is above 0, always splitting the worst subproblems.

    Attributes:
        counterexample: free inputs at which a goal is negative, once it has met some.
    """

    def __init__(
        self, problem: Problem, goals: Rows, deadline: float = np.inf, attacks: bool = False
    ) -> None:
        self._problem, self._goals, self._attacks = problem, goals, attacks
        self._single_goals = goals.single()
        self._open: list[list[_Open]] = [[] for _ in goals.bias]
        self._closed, self._numbers = np.full(len(goals.bias), np.inf), itertools.count()
        self._at_kink = np.zeros(len(problem.low), bool)
        for layer in problem.layers:
            self._at_kink[layer.span] = isinstance(layer.function, Relu)
        width = max(problem.inputs + len(problem.low), 1)
        self._at_once = int(np.clip(_ENTRIES_AT_ONCE // width, 8, _MOST_AT_ONCE))
        self.counterexample: np.ndarray | None = None
        self._least_value = 0.0
        self.is_refuted, self.splits, self._rounds = False, 0, 0
        for start in range(0, len(goals.bias), 2 * self._at_once):
            which = np.arange(len(goals.bias))[start : start + 2 * self._at_once]
            if time.monotonic() > deadline:
                self._closed[which] = -np.inf
                continue
            roots = np.zeros((4, len(which), len(problem.low)), np.float32)
            roots[LOW], roots[HIGH] = problem.low, problem.high
            (dual := self._dual(roots, which)).start_afresh()
            self._file(dual, which, _FIRST_STEPS, np.full(len(which), -np.inf))

    @property
    def bounds(self) -> np.ndarray:
        """Each holds in float64."""
        return np.minimum(self._closed, [heap[0].bound if heap else np.inf for heap in self._open])

    def run(self, deadline: float) -> None:
        most = _MOST_BYTES // (16 * len(self._problem.low) + 300)
        while time.monotonic() < deadline and not self.is_refuted:
            waiting = [goal for goal, heap in enumerate(self._open) if heap]
            if not waiting or sum(map(len, self._open)) > most:
                return
            self._split(*self._take_worst(waiting))

    def _take_worst(self, waiting: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A batch, its goals and its bounds. Goals take turns if they are more than it holds."""
        first, self._rounds = self._rounds * self._at_once % len(waiting), self._rounds + 1
        goals = (waiting[first:] + waiting[:first])[: self._at_once]
        each = self._at_once // len(goals)
        which = np.repeat(goals, [min(each, len(self._open[goal])) for goal in goals])
        bounds, _, subproblems = zip(*(heapq.heappop(self._open[g]) for g in which), strict=True)
        return np.stack(subproblems, axis=1), which, np.array(bounds)

    def _split(self, batch: np.ndarray, which: np.ndarray, floors: np.ndarray) -> None:
        unstable = np.where(
            self._at_kink, (batch[LOW] < 0) & (batch[HIGH] > 0), batch[LOW] < batch[HIGH]
        )
        is_leaf = ~unstable.any(axis=1)
        if is_leaf.any():
            leaves = self._dual(batch[:, is_leaf], which[is_leaf])
            self._file(leaves, which[is_leaf], _LEAF_STEPS, floors[is_leaf], is_last=True)
        if not is_leaf.all():
            batch, which, floors = batch[:, ~is_leaf], which[~is_leaf], floors[~is_leaf]
            halves = self._halves(batch, self._choose(batch, which, unstable[~is_leaf]))
            which, floors = np.tile(which, 2), np.tile(floors, 2)
            self._file(self._dual(halves, which), which, _STEPS, floors)
            self.splits += len(which) // 2

    def _choose(self, batch: np.ndarray, which: np.ndarray, unstable: np.ndarray) -> np.ndarray:
        """Tries the units that seem to cost most, with one pass each (De Palma et al., 2021)."""
        (dual := self._dual(batch, which)).bound()
        losses = np.concatenate([lines.losses() for lines in dual.lines], axis=2)
        ranked = np.argsort(np.where(unstable, -losses, np.inf), axis=2)[..., :_CANDIDATES]
        candidates = np.concatenate(ranked.transpose(0, 2, 1))
        scores = []
        for units in candidates:
            sides = (
                self._dual(self._halves(batch, units), np.tile(which, 2)).bound()[0].reshape(2, -1)
            )
            scores.append(
                np.where(unstable[np.arange(len(units)), units], sides.sum(axis=0), -np.inf)
            )
        return candidates[np.argmax(scores, axis=0), np.arange(len(which))]

    def _halves(self, batch: np.ndarray, units: np.ndarray) -> np.ndarray:
        rows, halves = np.arange(len(units)), np.concatenate([batch, batch], axis=1)
        cut = np.where(self._at_kink[units], 0, batch[[LOW, HIGH]][:, rows, units].mean(axis=0))
        halves[HIGH, rows, units] = halves[LOW, rows + len(rows), units] = cut
        rows, units = np.arange(2 * len(units)), np.tile(units, 2)
        for layer in self._problem.layers:
            if not isinstance(layer.function, Relu):  # The parent's slope suits neither half.
                is_its = (layer.span.start <= units) & (units < layer.span.stop)
                at = rows[is_its], units[is_its]
                halves[SLOPE][at] = chord_slope(layer.function, halves[LOW][at], halves[HIGH][at])
        return halves

    def _file(
        self,
        dual: Dual,
        which: np.ndarray,
        steps: int,
        floors: np.ndarray,
        is_last: bool = False,
    ) -> None:
        """Searches in float32, and keeps the bound that the same values give in float64."""
        found = dual.ascend(steps)
        checked = Dual(self._problem, self._goals.take(which), found.batch).bound()[0]
        bounds = np.fmax(checked, floors)
        is_open = ~(bounds > 0) & (not is_last)
        np.minimum.at(self._closed, which[~is_open], bounds[~is_open])
        for i in np.flatnonzero(is_open):
            one = _Open(bounds[i], next(self._numbers), found.batch[:, i].copy())
            heapq.heappush(self._open[which[i]], one)
        if self._attacks and bounds.min() <= 0:
            self._attack(found.points, which)

    def _attack(self, points: np.ndarray, which: np.ndarray) -> None:
        """Frank-Wolfe steps on the true network, from the relaxed minimisers."""
        problem, goals = self._problem.single, self._single_goals.take(which)
        lowest = np.argsort(problem.run(points, goals)[0])[:_ATTACKED]
        points, goals = points[lowest], goals.take(lowest)
        for step in range(_ATTACK_STEPS):
            values, gradients = problem.run(points, goals)
            if values.min() < self._least_value:
                self._least_value, self.counterexample = values.min(), points[values.argmin()]
                # Within its rounding the model may still answer rightly, so the search goes on.
                self.is_refuted = bool(values.min() < -goals.slack[values.argmin()] / 16)
            if self.is_refuted:
                return
            points = points + (problem.region.lowest(gradients)[1] - points) / (step + 3)

    def _dual(self, batch: np.ndarray, which: np.ndarray) -> Dual:
        return Dual(self._problem.single, self._single_goals.take(which), batch)
