"""Branch and bound over the ranges of units, for several goals at once."""

import heapq
import itertools
import time
from typing import NamedTuple

import numpy as np

from certificates.dual import Batch, Dual
from certificates.problem import Problem, Rows
from graph.activations import Relu, chord_slope

# The ascent's steps, and their size. A child starts from its parent's best.
_ROOT, _CHILD, _LEAF = (20, 1.0), (6, 0.3), (300, 1.0)
_ENTRIES_AT_ONCE, _MOST_AT_ONCE = 2**17, 128
_MOST_BYTES = 2**30
_ATTACKED, _ATTACK_STEPS, _ROUNDS_PER_ATTACK = 8, 8, 4


class _Open(NamedTuple):
    """`unit` is the one to split, or -1 if none is left."""

    bound: float
    number: int
    subproblem: np.ndarray
    unit: int


class Search:
    """Raises each goal's lower bound until it is above 0, always splitting the worst subproblems.

    Attributes:
        counterexample: a point of the problem's region at which a goal is negative, if it met one.
        losses: what each unit has cost the bounds, summed over the rounds.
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
        self._least_value, self.losses = 0.0, np.zeros(len(problem.low))
        self.is_refuted, self.splits, self._rounds = False, 0, 0
        for start in range(0, len(goals.bias), 2 * self._at_once):
            which = np.arange(len(goals.bias))[start : start + 2 * self._at_once]
            if time.monotonic() > deadline:
                self._closed[which] = -np.inf
                continue
            roots = Batch.of_roots(problem, len(which))
            self._file(roots, which, np.full(len(which), -np.inf), _ROOT)

    @property
    def bounds(self) -> np.ndarray:
        """Each holds in float64."""
        return np.minimum(self._closed, [heap[0].bound if heap else np.inf for heap in self._open])

    def run(self, deadline: float) -> None:
        most = _MOST_BYTES // (24 * len(self._problem.low) + 4 * self._problem.inputs + 300)
        while time.monotonic() < deadline and not self.is_refuted:
            waiting = [goal for goal, heap in enumerate(self._open) if heap]
            if not waiting or sum(map(len, self._open)) > most:
                return
            self._split(*self._take_worst(waiting))

    def _take_worst(self, waiting: list[int]) -> tuple[np.ndarray, list[_Open]]:
        """A batch and its goals, which take turns if they are more than it holds."""
        first, self._rounds = self._rounds * self._at_once % len(waiting), self._rounds + 1
        goals = (waiting[first:] + waiting[:first])[: self._at_once]
        each = self._at_once // len(goals)
        which = np.repeat(goals, [min(each, len(self._open[goal])) for goal in goals])
        return which, [heapq.heappop(self._open[goal]) for goal in which]

    def _split(self, which: np.ndarray, taken: list[_Open]) -> None:
        floors, _, table, units = map(np.array, zip(*taken, strict=True))
        is_leaf, width = units < 0, len(self._at_kink)
        if is_leaf.any():
            self._file(Batch(table[is_leaf], width), which[is_leaf], floors[is_leaf], _LEAF)
        if not is_leaf.all():
            halves = self._halves(Batch(table[~is_leaf], width), units[~is_leaf])
            self._file(halves, np.tile(which[~is_leaf], 2), np.tile(floors[~is_leaf], 2), _CHILD)
            self.splits += len(halves.table) // 2

    def _halves(self, batch: Batch, units: np.ndarray) -> Batch:
        rows, halves = np.arange(len(units)), batch.holding(np.vstack([batch.table, batch.table]))
        middles = (batch.low[rows, units] + batch.high[rows, units]) / 2
        where = np.where(self._at_kink[units], 0, middles)
        halves.high[rows, units] = halves.low[rows + len(rows), units] = where
        rows, units = np.arange(2 * len(units)), np.tile(units, 2)
        for layer in self._problem.layers:
            if not isinstance(layer.function, Relu):  # The parent's slope suits neither half.
                is_its = (layer.span.start <= units) & (units < layer.span.stop)
                at = rows[is_its], units[is_its]
                halves.slope[at] = chord_slope(layer.function, halves.low[at], halves.high[at])
        return halves

    def _file(
        self, batch: Batch, which: np.ndarray, floors: np.ndarray, effort: tuple[int, float]
    ) -> None:
        """Searches in float32, and keeps the bound that the same values give in float64."""
        found = Dual(self._problem.single, self._single_goals.take(which), batch).ascend(*effort)
        checked = Dual(self._problem, self._goals.take(which), found.batch).bound()[0]
        bounds = np.fmax(checked, floors)
        is_open = ~(bounds > 0) & (effort is not _LEAF)
        np.minimum.at(self._closed, which[~is_open], bounds[~is_open])
        self.losses += np.nan_to_num(found.losses[is_open]).sum(axis=0) / len(which)
        units = self._costliest(batch, found.losses)
        for i in np.flatnonzero(is_open):
            one = _Open(bounds[i], next(self._numbers), found.batch.table[i].copy(), units[i])
            heapq.heappush(self._open[which[i]], one)
        is_due = self._rounds % _ROUNDS_PER_ATTACK == 0 or effort is _LEAF
        if self._attacks and is_due and bounds.min() <= 0:
            self._attack(found.points, which)

    def _costliest(self, batch: Batch, losses: np.ndarray) -> np.ndarray:
        """Trying several units first saved a few splits, and no time."""
        low, high = batch.low, batch.high
        unstable = np.where(self._at_kink, (low < 0) & (high > 0), low < high)
        return np.c_[np.full(len(low), -0.5), np.where(unstable, losses, -1)].argmax(axis=1) - 1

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
