"""Tightens all units of the early convolutions in one forward pass.

Such a unit sees only a window of the input. Inputs that lie a window apart never meet in one unit,
so they can share a row, and a hundred rows carry every coefficient of every unit.
"""

import math
from typing import Any

import numpy as np

from graph.bounds import Bounds, lines_around
from graph.maps import Arrays
from graph.nodes import Activation, Graph, Linear, Sum

_MOST_ENTRIES = 2**24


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
        # For each node: the value at the centre over the inputs' rows, and how far off those are.
        found: list[Any] = [(np.vstack([centre, is_in_row * reach]), np.zeros((1, len(centre))))]
        for index, node in enumerate(self._graph.nodes[1 : last + 1], 1):
            rows, slack = self._advance(bounds, index, node, found)
            found.append(
                (rows, slack + (0 if bounds.errors[index] is None else bounds.errors[index]))
            )

    def _advance(self, bounds: Bounds, index: int, node: Any, found: list[Any]) -> tuple[Any, Any]:
        if isinstance(node, Sum):
            rows, slack = map(sum, zip(*(found[source] for source in node.sources), strict=True))
            return rows, slack
        rows, slack = found[node.source]
        if isinstance(node, Linear):
            rows = node.map.forward(rows, Arrays)
            rows[0] += 0 if node.bias is None else node.bias
            return rows, node.sizes.forward(slack, Arrays)
        if index in self.windows and bounds.cost(index):
            reach = np.linalg.norm(rows[1:], bounds.region.dual, axis=0) + slack[0]
            bounds.narrow(index, np.arange(node.size), rows[0] - reach, rows[0] + reach)
        slope, below, _, above = lines_around(node.function, *bounds.of_input(index), parallel=True)
        rows = rows * slope
        rows[0] += (above + below) / 2
        return rows, np.abs(slope) * slack + (above - below) / 2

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
