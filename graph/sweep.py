"""Tightens all units of the early convolutions in one forward pass.

Such a unit sees only a window of the input. Inputs that lie a window apart never meet in one unit,
so they can share a row, and a hundred rows carry every coefficient of every unit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from graph.bounds import Bounds, lines_around
from graph.maps import Arrays
from graph.nodes import Activation, Graph, Linear, Sum
from graph.rounding import drift_along

_MOST_ENTRIES = 2**24


class _Form(NamedTuple):
    """A node's value at the centre, what the inputs' rows add in float32, and how far off it is."""

    centre: np.ndarray
    rows: np.ndarray
    slack: np.ndarray


class Sweep:
    """Attributes:
    windows: for each activation that is worth it, the most inputs that a unit sees by axis.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._shape = graph, graph.nodes[0].shape
        widest = max(node.size for node in graph.nodes)
        axes = range(len(self._shape) - 1) if max(self._shape) * widest <= _MOST_ENTRIES else ()
        spans = [self._spans(axis) for axis in axes]
        windows = {i: (*(span[i] for span in spans), self._shape[-1]) for i in graph.activations}
        most = min(graph.nodes[0].size - 1, _MOST_ENTRIES // widest)
        self.windows = {i: w for i, w in windows.items() if spans and math.prod(w) <= most}

    def tighten(self, bounds: Bounds) -> None:
        """As far as that takes fewer rows than going back from each unit would."""
        worth = [
            i
            for i, w in self.windows.items()
            if math.prod(w) < 2 * len(bounds.unstable(i)) and bounds.cost(i)
        ]
        if not worth:
            return
        region, last = bounds.region, worth[-1]
        windows = np.max([w for i, w in self.windows.items() if i <= last], axis=0)
        places = np.indices(self._shape).reshape(len(windows), -1) % windows[:, None]
        is_in_row = np.ravel_multi_index(places, windows) == np.c_[: windows.prod()]
        centre, reach = (
            (region.middle, region.spread)
            if region.is_box
            else (region.x, region.radius * (region.spread > 0))
        )
        rows, nodes = is_in_row * reach.astype(np.float32), self._graph.nodes[1 : last + 1]
        # Slack and the rows' rounding both grow by the weights' sizes, so one covers the other.
        found = [_Form(centre[None], rows, drift_along(nodes) * reach[None])]
        for index, node in enumerate(nodes, 1):
            form, error = self._advance(bounds, index, node, found), bounds.errors[index]
            found.append(form if error is None else form._replace(slack=form.slack + error))

    def _advance(self, bounds: Bounds, index: int, node: Any, found: list[_Form]) -> _Form:
        if isinstance(node, Sum):
            return _Form._make(
                map(sum, zip(*(found[source] for source in node.sources), strict=True))
            )
        centre, rows, slack = found[node.source]
        if isinstance(node, Linear):
            centre = node.map.forward(centre, Arrays) + (0 if node.bias is None else node.bias)
            return _Form(
                centre, node.single.forward(rows, Arrays), node.sizes.forward(slack, Arrays)
            )
        if index in self.windows and bounds.cost(index):
            reach = np.linalg.norm(rows.astype(float), bounds.region.dual, axis=0) + slack[0]
            bounds.narrow(index, np.arange(node.size), centre[0] - reach, centre[0] + reach)
        slope, below, _, above = lines_around(node.function, *bounds.of_input(index), parallel=True)
        slack = np.abs(slope) * slack + (above - below) / 2
        return _Form(centre * slope + (above + below) / 2, rows * slope.astype(np.float32), slack)

    def _spans(self, axis: int) -> dict[int, int]:
        """Follows each line of the input through the weights that are not zero."""
        side, spans = self._shape[axis], {}
        seen = [np.indices(self._shape)[axis].ravel() == np.c_[:side]]
        for index, node in enumerate(self._graph.nodes[1:], 1):
            if isinstance(node, Activation):
                lines = seen[node.source]
                lengths = side - lines[::-1].argmax(axis=0) - lines.argmax(axis=0)
                spans[index] = int(lengths.max(where=lines.any(axis=0), initial=1))
            elif isinstance(node, Sum):
                lines = np.any([seen[source] for source in node.sources], axis=0)
            else:
                lines = node.sizes.forward(seen[node.source] * 1.0, Arrays) != 0
            seen.append(lines)
        return spans
