"""The verifiers for one example, from cheap to complete. They need no TensorFlow."""

import dataclasses
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from certificates.branching import Search
from certificates.refining import Losses, losses_of, refined
from graph.activations import Relu
from graph.bounds import Bounds
from graph.nodes import Graph
from graph.region import Region
from graph.sweep import Sweep

_NARROW = 512  # Units. Such a layer is tightened before the wide ones, which may then be spared.
_PRODUCTS_PER_SECOND, _LEAST_SECONDS = 3e10, 0.04
_ALWAYS_AFFORDABLE, _ENTRIES_PER_SECOND, _MOST_ENTRIES = 2**18, 2**22, 2**26
_FEW_INPUTS = 8
_FIRST_ROUND, _SETUP_SHARE, _GROWTH, _REFINING_SHARE = 0.15, 0.7, 4, 0.6


class Task(NamedTuple):
    """To show that `goals @ logits + offsets` is positive all over the region."""

    region: Region
    goals: np.ndarray
    offsets: np.ndarray
    seconds: float = 0.0

    def only(self, which: np.ndarray | slice) -> "Task":
        return self._replace(goals=self.goals[which], offsets=self.offsets[which])


class Outcome(NamedTuple):
    """Which goals are still open, the last verifier, and a point that the model may get wrong."""

    is_open: np.ndarray
    verifier: str
    seconds: float = 0.0
    counterexample: np.ndarray | None = None


class Verifiers:
    def __init__(self, graph: Graph, tf32: bool) -> None:
        self._graph, self._tf32, self._sweep = graph, tf32, Sweep(graph)

    def bound(self, task: Task) -> Outcome:
        """Intervals and CROWN. A layer that would take over `task.seconds` is not tightened."""
        started = time.monotonic()
        with np.errstate(all="ignore"):
            found = self._crown(Bounds(self._graph, task.region, self._tf32), task)
        return found._replace(seconds=time.monotonic() - started)

    def search(self, task: Task) -> Outcome:
        """Optimised slopes, then branch and bound, for about `task.seconds`."""
        started, region = time.monotonic(), task.region
        is_small = region.is_box and np.count_nonzero(region.spread) <= _FEW_INPUTS
        with np.errstate(all="ignore"):
            found = self._split_units(task, started + task.seconds / (4 if is_small else 1))
            if is_small and found.is_open.any() and found.counterexample is None:
                found = self._split_inputs(task, found.is_open, started + task.seconds)
        return found._replace(seconds=time.monotonic() - started)

    def _crown(self, bounds: Bounds, task: Task) -> Outcome:
        # Only `> 0` ever closes a goal, so that a NaN proves nothing.
        is_open = ~(bounds.by_intervals(task.goals) + task.offsets > 0)
        if not is_open.any():
            return Outcome(is_open, "intervals")
        for parallel in self._tightenings(bounds, task.seconds):
            left = task.only(is_open)
            is_open[is_open] = ~(bounds.by_crown(left.goals, parallel) + left.offsets > 0)
            if not is_open.any():
                break
        return Outcome(is_open, "crown")

    def _tightenings(self, bounds: Bounds, seconds: float) -> Iterator[bool]:
        """Tightens in stages, and says after each which lower lines to try."""
        allowance = max(seconds, _LEAST_SECONDS) * _PRODUCTS_PER_SECOND
        layers = self._graph.activations
        self._sweep.tighten(bounds)
        narrow = [i for i in layers if self._graph.nodes[i].size <= _NARROW or not bounds.cost(i)]
        for chosen in [layers] if narrow == layers else [[], narrow, layers]:
            for layer in chosen:
                if (cost := bounds.cost(layer)) <= allowance:
                    bounds.tighten(layer)
                    allowance -= cost
            yield False
        yield True

    def _split_units(self, task: Task, deadline: float) -> Outcome:
        layers = (self._graph.nodes[i] for i in self._graph.activations)
        curved = sum(layer.size for layer in layers if not isinstance(layer.function, Relu))
        if task.seconds < 1 and not _fits(curved, task, deadline):  # CROWN would only be repeated.
            return Outcome(np.ones(len(task.goals), bool), "crown")
        started, bounds = time.monotonic(), Bounds(self._graph, task.region, self._tf32)
        found = self._crown(bounds, task)
        is_open, units = found.is_open, [len(bounds.unstable(i)) for i in self._graph.activations]
        if not is_open.any() or not _fits(sum(units), task, deadline):
            return found
        # Splitting the first layer needs no help. Later ones gain much from narrower ranges.
        rounds = _rounds(started, deadline) if any(units[1:]) else [(0, deadline)]
        losses: Losses = {}
        for refining, end in rounds:
            reduction, left = refined(bounds, losses, refining), task.only(is_open)
            problem, goals = reduction.problem, reduction.goals(left.goals, left.offsets)
            (search := Search(problem, goals, attacks=True)).run(end)
            losses = losses_of(search, problem, bounds)
            is_open[is_open] = ~(search.bounds > 0)
            if not is_open.any() or search.is_refuted:
                break
        verifier = "beta_crown" if refining or search.splits else "alpha_crown"
        if search.counterexample is None:
            return Outcome(is_open, verifier)
        return Outcome(is_open, verifier, counterexample=reduction.point(search.counterexample))

    def _split_inputs(self, task: Task, is_open: np.ndarray, deadline: float) -> Outcome:
        """Halves the box along its widest side, depth first, until CROWN proves each piece."""
        pieces, whole = [task.only(is_open)], np.maximum(task.region.spread, 1e-300)
        while pieces and time.monotonic() < deadline:
            piece = pieces.pop()
            region, piece = piece.region, piece.only(self.bound(piece).is_open)
            if not len(piece.goals):
                continue
            if np.any(piece.goals @ self._graph.run(region.middle)[0] + piece.offsets < 0):
                return Outcome(is_open, "input_splits", counterexample=region.middle)
            is_cut = np.arange(len(whole)) == np.argmax(region.spread / whole)
            low, high = (np.where(is_cut, region.middle, end) for end in (region.low, region.high))
            halves = dataclasses.replace(region, low=low), dataclasses.replace(region, high=high)
            pieces += [piece._replace(region=half) for half in halves]
        return Outcome(is_open & bool(pieces), "input_splits")


def _fits(units: int, task: Task, deadline: float) -> bool:
    """Whether the problem's dense matrices can be afforded, in memory and in time."""
    affordable = min(_MOST_ENTRIES, (deadline - time.monotonic()) * _ENTRIES_PER_SECOND)
    return units * (len(task.region.x) + units // 2) <= max(affordable, _ALWAYS_AFFORDABLE)


def _rounds(started: float, deadline: float) -> Iterator[tuple[float, float]]:
    """Seconds for narrowing ranges, and when to give up. Easy examples leave in a short round."""
    length, share = max(_FIRST_ROUND, (time.monotonic() - started) * _SETUP_SHARE), 0.0
    while (left := deadline - (now := time.monotonic())) > 0 or not share:
        if share and left < length * (1 + _GROWTH / 2):
            length = left
        yield share * length, min(now + length, deadline)
        if length == left:
            return
        length, share = length * _GROWTH, _REFINING_SHARE
