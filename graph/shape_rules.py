"""The rules for layers and operations that only move numbers, or choose between them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph.builder import Builder, Unsupported, Value


def permuted(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    """By swaps of neighbouring axes, each of which needs only a small matrix."""
    order = list(range(len(axes)))
    for place, axis in enumerate(axes):
        for left in range(order.index(axis) - 1, place - 1, -1):
            before, (a, b), after = x.shape[:left], x.shape[left : left + 2], x.shape[left + 2 :]
            pairs = np.arange(a * b).reshape(a, b).T.ravel()
            x = build.pick(x.reshaped((*before, a * b, *after)), left, pairs)
            x = x.reshaped((*before, b, a, *after))
            order[left : left + 2] = order[left + 1], order[left]
    return x


def transpose(build: Builder, operation: Any, x: Value) -> Value:
    if not operation.axes or operation.axes[0] != 0:
        raise Unsupported("that moves the batch's axis")
    return permuted(build, x, [_axis(axis, x) for axis in operation.axes[1:]])


def sliced(build: Builder, operation: Any, x: Value, key: Any) -> Value:
    """As in `x[:, ::2]` or `x[..., 0]`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if not all(part is ... or part is None or isinstance(part, int | slice) for part in parts):
        raise Unsupported("with an index that is no number or slice")
    named = sum(isinstance(part, int | slice) for part in parts)
    place = parts.index(...) if ... in parts else len(parts)
    parts[place : place + 1] = [slice(None)] * (len(x.shape) + 1 - named)
    if parts[0] != slice(None):
        raise Unsupported("that cuts the batch")
    shape = np.empty(x.shape, bool)[tuple(parts[1:])].shape
    for axis, part in enumerate(part for part in parts[1:] if part is not None):
        x = build.pick(x, axis, np.atleast_1d(np.arange(x.shape[axis])[part]))
    return x.reshaped(shape)


def split(build: Builder, operation: Any, x: Value) -> list[Value]:
    axis = _axis(operation.axis, x)
    pieces = np.split(np.arange(x.shape[axis]), operation.indices_or_sections)
    return [build.pick(x, axis, piece) for piece in pieces]


def reshape(build: Builder, operation: Any, x: Value) -> Value:
    rows, *shape = operation.newshape
    if rows != -1 or math.prod(shape) != x.size:
        raise Unsupported("that mixes the rows of a batch")
    return x.reshaped(shape)


def concatenate(build: Builder, layer: Any, parts: list[Value]) -> Value:
    axis = _axis(layer.axis, parts[0])
    *starts, total = np.cumsum([0, *(part.shape[axis] for part in parts)])
    pairs = zip(parts, starts, strict=True)
    return build.add(*(build.pick(part, axis, np.arange(total) - start) for part, start in pairs))


def maximum(build: Builder, layer: Any, parts: Sequence[Value]) -> Value:
    if not all(isinstance(part, Value) for part in parts):
        raise Unsupported("with a constant")
    return functools.reduce(build.larger, parts)


def minimum(build: Builder, layer: Any, parts: Sequence[Value]) -> Value:
    negated = [build.scale(part, -1) if isinstance(part, Value) else part for part in parts]
    return build.scale(maximum(build, layer, negated), -1)


def _axis(axis: int, x: Value) -> int:
    """Of one example."""
    if axis % (len(x.shape) + 1) == 0:
        raise Unsupported("along the batch's axis")
    return axis % (len(x.shape) + 1) - 1
