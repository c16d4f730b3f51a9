"""Narrows the ranges of units before a search, each by a small search of its own."""

import time

import numpy as np

from certificates.branching import Search
from certificates.problem import Problem, Reduction, Rows
from graph.bounds import Bounds

Losses = dict[int, np.ndarray]
"""By activation: what each of its units cost the last search."""

_MOST_BRANCHED = 200  # Units of one layer.
_BRANCHING_SHARE = 1 / 3  # Of the time that is left once each range has a first bound.


def refined(bounds: Bounds, losses: Losses, seconds: float) -> Reduction:
    """The costliest units come first, and each layer gets time by what its units cost."""
    reduction, deadline = Reduction(bounds), time.monotonic() + seconds
    for layer in bounds.graph.activations:
        units = bounds.unstable(layer)
        inputs = reduction.inputs_of(layer, units) if len(units) else None
        now, problem = time.monotonic(), reduction.problem
        if inputs and problem.layers and layer in losses and now < deadline:
            left = sum(loss.sum() for later, loss in losses.items() if later >= layer)
            end = now + (deadline - now) * (losses[layer].sum() / left if left else 1)
            order = np.argsort(-losses[layer][units])
            bounds.narrow(layer, units[order], *_ranges(problem, inputs.take(order), end))
            still = np.isin(units, bounds.unstable(layer))
            units, inputs = units[still], inputs.take(still)
        reduction.add(layer, units, inputs)
    return reduction


def losses_of(search: Search, problem: Problem, bounds: Bounds) -> Losses:
    losses = {layer.node: np.zeros(bounds.graph.nodes[layer.node].size) for layer in problem.layers}
    for layer in problem.layers:
        losses[layer.node][layer.units] = search.losses[layer.span]
    return losses


def _ranges(problem: Problem, inputs: Rows, deadline: float) -> tuple[np.ndarray, np.ndarray]:
    search = Search(problem, inputs.with_negatives(), deadline)
    if len(inputs.bias) <= _MOST_BRANCHED:
        now = time.monotonic()
        search.run(now + (deadline - now) * _BRANCHING_SHARE)
    low, negated_high = search.bounds.reshape(-1, 2).T
    return low, -negated_high
