"""A network as a list of nodes on flat rows. Node 0 is the input, and the last gives logits."""

import dataclasses
import functools
from typing import Any

from graph.activations import Function
from graph.maps import Arrays, Map

Interval = tuple[Any, Any]


@dataclasses.dataclass(frozen=True)
class Input:
    size: int
    shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Linear:
    """`terms` says how many numbers the model adds up for one output, where the map does not.

    It is 0 where the model only moves numbers, and so rounds nothing.
    """

    size: int
    source: int
    map: Map
    bias: Any = None
    terms: int | None = None

    @functools.cached_property
    def sizes(self) -> Map:
        return dataclasses.replace(self.map, weights=abs(self.map.weights))

    @functools.cached_property
    def single(self) -> Map:
        return dataclasses.replace(self.map, weights=self.map.weights.astype("float32"))

    @functools.cached_property
    def fan_in(self) -> int:
        return self.map.fan_in if self.terms is None else self.terms

    @functools.cached_property
    def mixes(self) -> bool:
        return self.map.fan_in > 1

    def forward(self, values: list[Any], ops: Any) -> Any:
        return self._shifted(self.map.forward(values[self.source], ops))

    def between(self, intervals: list[Interval], ops: Any) -> Interval:
        low, high = intervals[self.source]
        middle = self._shifted(self.map.forward((low + high) / 2, ops))
        spread = self.sizes.forward((high - low) / 2, ops)
        return middle - spread, middle + spread

    def _shifted(self, rows: Any) -> Any:
        return rows if self.bias is None else rows + self.bias


@dataclasses.dataclass(frozen=True)
class Sum:
    """A maximum is `b + relu(a - b)`. Its sum names a and b, which give tighter intervals."""

    size: int
    sources: tuple[int, ...]
    maximum_of: tuple[int, ...] = ()

    def forward(self, values: list[Any], ops: Any) -> Any:
        return sum(values[source] for source in self.sources)

    def between(self, intervals: list[Interval], ops: Any) -> Interval:
        if self.maximum_of:
            low, high = map(ops.maximum, *(intervals[source] for source in self.maximum_of))
        else:
            low, high = map(sum, zip(*(intervals[source] for source in self.sources), strict=True))
        return low, high


@dataclasses.dataclass(frozen=True)
class Activation:
    size: int
    source: int
    function: Function

    def forward(self, values: list[Any], ops: Any) -> Any:
        return ops.activate(self.function, values[self.source])

    def between(self, intervals: list[Interval], ops: Any) -> Interval:
        low, high = intervals[self.source]
        at_low, at_high = (ops.activate(self.function, side) for side in (low, high))
        if self.function.valley == -float("inf"):
            return at_low, at_high
        lowest = ops.minimum(ops.maximum(low, self.function.valley), high)
        return ops.activate(self.function, lowest), ops.maximum(at_low, at_high)


Node = Input | Linear | Sum | Activation


@dataclasses.dataclass(frozen=True)
class Graph:
    """Attributes:
    squashing: the model's last activation if it keeps the logits' order, as a softmax does.
    kernel_inputs: for each call of a layer with a kernel, in order, its `id` and its input's node.
    """

    nodes: tuple[Any, ...]
    squashing: str | None = None
    kernel_inputs: tuple[tuple[int, int], ...] = ()

    @property
    def classes(self) -> int:
        return self.nodes[-1].size

    @functools.cached_property
    def activations(self) -> list[int]:
        return [i for i, node in enumerate(self.nodes) if isinstance(node, Activation)]

    def run(self, x: Any, ops: Any = Arrays) -> Any:
        return self.values(x, ops)[-1]

    def values(self, x: Any, ops: Any) -> list[Any]:
        values = [ops.reshape(x, (-1, self.nodes[0].size))]
        for node in self.nodes[1:]:
            values.append(node.forward(values, ops))
        return values

    def intervals(self, low: Any, high: Any, ops: Any = Arrays) -> list[Interval]:
        """Each node's, for inputs between `low` and `high`, in exact arithmetic."""
        intervals: list[Any] = [
            [ops.reshape(side, (-1, self.nodes[0].size)) for side in (low, high)]
        ]
        for node in self.nodes[1:]:
            intervals.append(node.between(intervals, ops))
        return intervals
