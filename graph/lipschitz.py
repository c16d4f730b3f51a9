"""A network's Lipschitz constants in l2, from above, and how far its rounding can move a logit.

Between two maps that mix, each entry is a function of one entry of an earlier node, its anchor. So
a range of slopes is carried for each entry, and the next map's norm takes the steepest ones in.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from graph.activations import slope_range
from graph.maps import Mix, Scale
from graph.nodes import Activation, Graph, Linear, Sum
from graph.operator_norms import norm_of_sizes, operator_norm
from graph.rounding import length_of_rounding

_MOST_CLASSES, _MOST_ENTRIES = 1000, 2**24
_LEAST_SHARE = 0.5

# What bounds the length of a node's change: its constants over the free inputs and over all, and
# its rounding error. That error, like a node's length, is a linear form: in 1, in the distance t
# from some input, and in each node's length at that input, exact or as the model rounds it.
_FREE, _ALL, _ERROR = 0, 1, slice(2, None)
_ONE, _DISTANCE, _LENGTHS = 0, 1, 2


class Constants(NamedTuple):
    """Attributes:
    of_margins: for each two classes, the constant of the difference of their logits.
    rounding: the form that bounds how far float32 moves any such difference.
    shares: for each two classes, the share of that bound which covers their own difference.
    sizes: for each node, the form that bounds every number in its sums.
    of_nodes: each node's constant over all inputs.
    """

    of_margins: np.ndarray
    rounding: np.ndarray
    shares: np.ndarray
    sizes: np.ndarray
    of_nodes: np.ndarray

    @property
    def rounding_slope(self) -> float:
        """How the rounding grows with the distance from an input."""
        return self.rounding[_DISTANCE]

    def rounding_at(self, values: list[np.ndarray]) -> np.ndarray:
        """For each input, from the `values` of the graph's nodes there."""
        return _at(self.rounding, values)

    def apart(self, nodes: list[int]) -> tuple[np.ndarray, "Constants"]:
        """The weights of these nodes' lengths in the rounding, and the constants without them."""
        weights, rest = np.zeros(len(nodes)), self.rounding.copy()
        for place, node in enumerate(nodes):
            weights[place], rest[_LENGTHS + node] = rest[_LENGTHS + node], 0
        rest[_DISTANCE] = rest[_LENGTHS:] @ self.of_nodes
        return weights, self._replace(rounding=rest)

    def reach(self, values: list[np.ndarray]) -> float:
        """Within this distance of one input, nothing overflows."""
        room = np.finfo(np.float32).max / 2 - _at(self.sizes.T, values)
        return float(np.min(room / np.maximum(self.sizes[:, _DISTANCE], 1)))


def _at(form: np.ndarray, values: list[np.ndarray]) -> np.ndarray:
    lengths = np.stack([np.linalg.norm(value, axis=1) for value in values], axis=1)
    return form[_ONE] + lengths @ form[_LENGTHS:]


@dataclasses.dataclass(frozen=True)
class _Entrywise:
    """A node as a function of its anchor: each entry's slopes, and the rounding on the way."""

    anchor: int
    low: Any = 1.0
    high: Any = 1.0
    error: Any = 0.0

    @property
    def steepest(self) -> Any:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def times(self, low: Any, high: Any) -> "_Entrywise":
        ends = np.broadcast_arrays(*(a * b for a in (self.low, self.high) for b in (low, high)))
        error = self.error * np.max(np.abs([low, high]))
        return _Entrywise(self.anchor, np.min(ends, axis=0), np.max(ends, axis=0), error)


def lipschitz_constants(graph: Graph, is_free: np.ndarray, tf32: bool = False) -> Constants | None:
    """For a graph of float64 arrays. None if no finite ones are found."""
    if graph.classes > _MOST_CLASSES:
        return None
    with np.errstate(all="ignore"):
        found = _Walk(graph, is_free.ravel(), tf32).constants()
    return found if np.all(found.of_margins < 1e30) and np.all(found.rounding < 1e30) else None


class _Walk:
    def __init__(self, graph: Graph, is_free: np.ndarray, tf32: bool) -> None:
        self._graph, self._is_free, self._tf32 = graph, is_free, tf32
        self._basis = np.eye(_LENGTHS + len(graph.nodes))
        none = np.zeros(len(self._basis))
        self._states, self._anchors = [_Entrywise(0)], {0: np.array([1.0, 1.0, *none])}
        self._roundings, self._sizes = [none], list[np.ndarray]()
        for index, node in enumerate(graph.nodes[1:], 1):
            self._states.append(self._exact(index, node))
            self._roundings.append(self._rounding(index, node))
            error = self._states[-1].error + self._roundings[-1]
            self._states[-1] = dataclasses.replace(self._states[-1], error=error)

    def constants(self) -> Constants:
        """The margins are first folded into the linear maps at the network's end."""
        nodes, rows = self._graph.nodes, np.eye(self._graph.classes)
        index, errors = len(nodes) - 1, []
        while isinstance(node := nodes[index], Linear):
            if len(rows) * nodes[node.source].size > _MOST_ENTRIES and index < len(nodes) - 1:
                break
            errors.append((pdist(rows), self._roundings[index]))
            rows, index = node.map.backward(rows), node.source
        errors.append((pdist(rows), self._change(index)[_ERROR]))
        # Most of the error arises before those maps, and moves classes that lie close the least.
        shares = np.fmax(errors[-1][0] / errors[-1][0].max(), _LEAST_SHARE)
        rounding = np.sum([np.max(gains / shares) * error for gains, error in errors], axis=0)
        lengths = squareform(pdist(rows * self._scales(index, free_only=True)))
        of_margins = lengths * self._anchors[self._states[index].anchor][_FREE]
        of_nodes = np.array([self._change(i)[_ALL] for i in range(len(nodes))])
        return Constants(of_margins, rounding, squareform(shares), np.array(self._sizes), of_nodes)

    def _exact(self, index: int, node: Any) -> _Entrywise:
        """Without the node's own rounding."""
        if isinstance(node, Activation):
            return self._states[node.source].times(*slope_range(node.function))
        if isinstance(node, Linear) and isinstance(node.map, Scale):
            return self._states[node.source].times(node.map.weights, node.map.weights)
        if isinstance(node, Sum):
            parts = [self._states[source] for source in node.maximum_of or node.sources]
            if len({part.anchor for part in parts}) == 1:
                return _joined(parts, is_maximum=bool(node.maximum_of))
        self._anchors[index] = self._merged(node) if isinstance(node, Sum) else self._mixed(node)
        return _Entrywise(index)

    def _mixed(self, node: Any) -> np.ndarray:
        state, scales = self._states[node.source], self._scales(node.source)
        gains = np.full(len(self._anchors[0]), norm := operator_norm(node.map, scales))
        if not state.anchor and not self._is_free.all():
            gains[_FREE] = operator_norm(node.map, self._scales(node.source, free_only=True))
        change = gains * self._anchors[state.anchor]
        change[_ERROR] += state.error * np.fmin(norm / scales.min(), norm_of_sizes(node.map))
        return change

    def _merged(self, node: Sum) -> np.ndarray:
        """A maximum changes by no more than the larger change of its two sides."""
        sides = [self._graph.nodes[side] for side in node.maximum_of]
        if _pick_from_one_node(sides):
            uses = np.maximum(*(side.map.weights for side in sides)).sum(axis=1).max()
            return math.sqrt(uses) * self._change(sides[0].source)
        return np.sum([self._change(source) for source in node.maximum_of or node.sources], axis=0)

    def _rounding(self, index: int, node: Any) -> Any:
        sources = node.sources if isinstance(node, Sum) else [node.source]
        sizes = np.sum(list(map(self._length, sources)), axis=0)
        if isinstance(node, Linear):
            how = node.map
            sizes *= np.abs(how.weights).max() if isinstance(how, Scale) else norm_of_sizes(how)
            sizes[_ONE] += 0 if node.bias is None else np.linalg.norm(node.bias)
        self._sizes.append(sizes)
        return length_of_rounding(node, sizes, self._length(index), self._basis[_ONE], self._tf32)

    def _scales(self, index: int, free_only: bool = False) -> np.ndarray:
        state = self._states[index]
        scales = np.broadcast_to(state.steepest, self._graph.nodes[index].size)
        return scales * self._is_free if free_only and not state.anchor else scales

    def _change(self, index: int) -> np.ndarray:
        state = self._states[index]
        change = np.max(state.steepest) * self._anchors[state.anchor]
        change[_ERROR] += state.error
        return change

    def _length(self, index: int) -> np.ndarray:
        """Of the node as the model computes it."""
        change, basis = self._change(index), self._basis
        return basis[_LENGTHS + index] + change[_ALL] * basis[_DISTANCE] + 2 * change[_ERROR]


def _joined(parts: list[_Entrywise], is_maximum: bool) -> _Entrywise:
    low, high = (
        np.broadcast_arrays(*ends) for ends in zip(*((p.low, p.high) for p in parts), strict=True)
    )
    slopes = (np.min(low, 0), np.max(high, 0)) if is_maximum else (np.sum(low, 0), np.sum(high, 0))
    return _Entrywise(parts[0].anchor, *slopes, sum(part.error for part in parts))


def _pick_from_one_node(sides: list[Any]) -> bool:
    """As the two sides of a max pool do."""
    picks = [s for s in sides if getattr(s, "terms", None) == 0 and isinstance(s.map, Mix)]
    layouts = {(s.source, s.map.before, s.map.after, s.map.weights.shape) for s in picks}
    return len(picks) == 2 and len(layouts) == 1
