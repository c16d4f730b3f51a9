"""What the rules for layers build a graph with."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from core.errors import InputError
from graph.activations import SQUARE, Function, Relu
from graph.maps import Convolution, Map, Mix, Scale
from graph.nodes import Activation, Input, Linear, Node, Sum

_MOST_ENTRIES = 2**27


class NotCertifiable(InputError):
    """The model has a part that no certificate covers."""


class Unsupported(Exception):
    """A rule's objection to its layer, in words that follow the layer's type."""


@dataclasses.dataclass(frozen=True)
class Value:
    """A node's output in the shape of one example."""

    node: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, shape: Any) -> "Value":
        return Value(self.node, tuple(shape))


class Builder:
    """Weights stay tensors of the model's variables, so that gradients reach those."""

    def __init__(self, shape: tuple[int, ...], dtype: str, moments: Iterable[Any] = ()) -> None:
        self.moments, self.kernel_inputs = iter(moments), list[tuple[int, int]]()
        self.nodes: list[Node] = [Input(math.prod(shape), shape)]
        self.input, self.dtype = Value(0, shape), dtype

    def tensor(self, values: Any) -> tf.Tensor:
        is_plain = isinstance(values, np.ndarray | float | int | list | tuple)
        return tf.cast(
            np.asarray(values, float) if is_plain else tf.convert_to_tensor(values), self.dtype
        )

    def scale(self, x: Value, weights: Any, bias: Any = None) -> Value:
        """Both broadcast against `x`."""
        return self._linear(x, Scale(self._spread(weights, x.shape)), x.shape, bias)

    def mix(
        self, x: Value, axis: int, matrix: Any, bias: Any = None, terms: int | None = None
    ) -> Value:
        axis %= len(x.shape)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        mixing = Mix(self.tensor(matrix), math.prod(before), math.prod(after))
        return self._linear(x, mixing, (*before, matrix.shape[1], *after), bias, terms)

    def pick(self, x: Value, axis: int, indices: Any) -> Value:
        """These entries along an axis, and zero for an index outside it."""
        if np.array_equal(indices, np.arange(x.shape[axis])):
            return x
        return self.mix(x, axis, picking(x.shape[axis], indices), terms=0)

    def convolve(self, x: Value, kernel: tf.Tensor, strides: Any, padding: Any, bias: Any) -> Value:
        convolution = Convolution(kernel, x.shape, tuple(strides), tuple(padding))
        return self._linear(x, convolution, convolution.output_shape, bias)

    def add(self, *terms: Value) -> Value:
        terms = self._broadcast(terms)
        return self._node(Sum(terms[0].size, tuple(term.node for term in terms)), terms[0].shape)

    def multiply(self, a: Value, b: Value) -> Value:
        """`ab = ((a + b)^2 - (a - b)^2) / 4`."""
        plus, minus = (self.activate(self.add(a, v), SQUARE) for v in (b, self.scale(b, -1)))
        return self.add(self.scale(plus, 0.25), self.scale(minus, -0.25))

    def capped(self, x: Value, cap: float, leak: float = 0.0) -> Value:
        """A ReLU that stops rising at `cap`, as the difference of two."""
        excess = self.activate(self.scale(x, 1, -cap), Relu())
        return self.add(self.activate(x, Relu(leak)), self.scale(excess, -1))

    def activate(self, x: Value, function: Function) -> Value:
        return self._node(Activation(x.size, x.node, function), x.shape)

    def maximum(self, x: Value, axis: int, one: np.ndarray, other: np.ndarray) -> Value:
        """Of the entries at two lists of indices along an axis."""
        difference = picking(x.shape[axis], one) - picking(x.shape[axis], other)
        excess = self.activate(self.mix(x, axis, difference, terms=0), Relu())
        return self._larger(self.pick(x, axis, one), self.pick(x, axis, other), excess)

    def larger(self, a: Value, b: Value) -> Value:
        a, b = self._broadcast((a, b))
        return self._larger(a, b, self.activate(self.add(a, self.scale(b, -1)), Relu()))

    def leaky(self, x: Value, leaks: tf.Tensor) -> Value:
        """`max(x, leaks * x)`, for a leak of at most 1 at each entry."""
        excess = self.activate(self.scale(x, 1 - leaks), Relu())
        return self._larger(x, self.scale(x, leaks), excess)

    def _larger(self, a: Value, b: Value, excess: Value) -> Value:
        return self._node(Sum(a.size, (b.node, excess.node), (a.node, b.node)), a.shape)

    def _broadcast(self, terms: tuple[Value, ...]) -> tuple[Value, ...]:
        if len({len(term.shape) for term in terms}) > 1:
            raise Unsupported("of tensors that differ in rank")
        for axis, size in enumerate(np.broadcast_shapes(*(term.shape for term in terms))):
            terms = tuple(self.pick(t, axis, np.arange(size) % t.shape[axis]) for t in terms)
        return terms

    def _linear(self, x: Value, how: Map, shape: Any, bias: Any, terms: int | None = None) -> Value:
        bias = None if bias is None else self._spread(bias, shape)
        return self._node(Linear(math.prod(shape), x.node, how, bias, terms), shape)

    def _spread(self, values: Any, shape: tuple[int, ...]) -> tf.Tensor:
        return tf.reshape(tf.broadcast_to(self.tensor(values), (1, *shape)), [-1])

    def _node(self, node: Node, shape: Any) -> Value:
        self.nodes.append(node)
        return Value(len(self.nodes) - 1, tuple(shape))


def picking(size: int, indices: Any) -> np.ndarray:
    if size * len(indices) > _MOST_ENTRIES:
        raise Unsupported("on so long an axis")
    return (np.arange(size)[:, None] == np.asarray(indices)).astype(float)
