"""CROWN (Zhang, Weng, Chen, Hsieh and Daniel, NeurIPS 2018): backward linear bounds at every layer.

Each ReLU and max-pool is held between two lines, and a linear function of its output is carried
back to the input. Interval arithmetic goes first, and only the units that it leaves undecided
are bounded this way. A stack with no such layer is bounded exactly.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from certificates.region import Entries, Region
from certificates.rounding import rounding_of
from certificates.stack import Affine, MaxPool, Relu, Stack

_ENTRIES_AT_ONCE = 2**20

SLOPES = ("adaptive", "parallel")
"""A ReLU's lower line: the nearer of its two pieces, or parallel to the upper line."""


@dataclasses.dataclass(frozen=True)
class _Lines:
    """`lower * v <= output <= upper * v + offset`, by (example, output). `v` is input `source`."""

    lower: np.ndarray
    upper: np.ndarray
    offset: np.ndarray
    source: np.ndarray | None = None
    inputs: int = 0

    def backward(self, weights: Any, examples: np.ndarray) -> tuple[Any, np.ndarray]:
        entries = Entries(weights, examples)
        w = entries.values
        carried = w * np.where(w > 0, entries.of(self.lower), entries.of(self.upper))
        constant = entries.row_sums(np.minimum(w, 0) * entries.of(self.offset))
        if self.source is None:
            return entries.replaced(carried), constant
        return entries.moved(carried, entries.of(self.source), self.inputs), constant


@dataclasses.dataclass(frozen=True)
class _Rounding:
    """The model's arithmetic, as an adversary that moves each unit by up to `error`."""

    error: np.ndarray

    def backward(self, weights: Any, examples: np.ndarray) -> tuple[Any, np.ndarray]:
        entries = Entries(weights, examples)
        return weights, -entries.row_sums(np.abs(entries.values) * entries.of(self.error))


def crown_margins(
    stack: Stack, region: Region, labels: np.ndarray, slope: str, wanted: np.ndarray
) -> np.ndarray:
    """Lower bounds on `f_label - f_k` for the wanted (example, k), and -inf for the others."""
    relaxed: list[Affine | _Lines | _Rounding] = []
    low, high = region.low, region.high
    for operation in stack[:-1]:
        if isinstance(operation, Affine):
            error = rounding_of(operation, low, high)
            relaxed += [operation, _Rounding(error)]
            low, high = operation.between(low, high)
            low, high = low - error, high + error
            continue
        if len(relaxed) > 2 or not region.is_box:  # Over a box the first intervals are exact.
            _tighten(relaxed, region, low, high, _undecided(operation, low, high))
        relaxed.append(
            _relu_lines(operation, low, high, slope)
            if isinstance(operation, Relu)
            else _pool_lines(operation, low, high)
        )
        low, high = operation(low), operation(high)

    last = stack[-1]
    assert isinstance(last, Affine)
    margins, error = np.full(wanted.shape, -np.inf), rounding_of(last, low, high)
    for examples, rivals in _in_pieces(wanted, stack):
        weights, bias = (part[labels[examples]] - part[rivals] for part in (last.matrix, last.bias))
        bias = bias - error[examples, labels[examples]] - error[examples, rivals]
        by_intervals = np.sum(
            weights * np.where(weights > 0, low[examples], high[examples]), axis=1
        )
        carried, constant = _backward(relaxed, weights, examples)
        margins[examples, rivals] = bias + np.maximum(
            constant + region.least_exactly(carried, examples), by_intervals
        )
    return margins


def _tighten(
    relaxed: list[Any], region: Region, low: np.ndarray, high: np.ndarray, which: np.ndarray
) -> None:
    for examples, units in _in_pieces(which, relaxed):
        picks = sparse.eye_array(low.shape[1], format="csr")[units]
        for sign, bounds in ((1, low), (-1, high)):
            carried, constant = _backward(relaxed, sign * picks, examples)
            least = constant + region.least(carried, examples)
            bounds[examples, units] = sign * np.maximum(least, sign * bounds[examples, units])


def _backward(relaxed: list[Any], weights: Any, examples: np.ndarray) -> tuple[Any, np.ndarray]:
    """Input weights and a constant, whose function lies below `weights . output`."""
    total = np.zeros(len(examples))
    for operation in reversed(relaxed):
        if isinstance(operation, Affine):
            weights, constant = weights @ operation.matrix, weights @ operation.bias
        else:
            weights, constant = operation.backward(weights, examples)
        total += constant
    return weights, total


def _in_pieces(mask: np.ndarray, stack: list[Any]) -> list[tuple[np.ndarray, np.ndarray]]:
    rows, columns = np.nonzero(mask)
    size = max(_ENTRIES_AT_ONCE // widest(stack), 1)
    return [(rows[i : i + size], columns[i : i + size]) for i in range(0, len(rows), size)]


def widest(stack: list[Any]) -> int:
    return max(max(part.matrix.shape) for part in stack if isinstance(part, Affine))


def _undecided(operation: Relu | MaxPool, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if isinstance(operation, Relu):
        return (low < 0) & (high > 0)
    may_win = high[:, operation.windows] > operation(low)[..., None]
    examples, outputs, taps = np.nonzero(may_win & (may_win.sum(axis=-1, keepdims=True) > 1))
    undecided = np.zeros(low.shape, bool)
    undecided[examples, operation.windows[outputs, taps]] = True
    return undecided


def _chord(
    low: np.ndarray, high: np.ndarray, at_low: np.ndarray, at_high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slope and offset of the line through two points. It lies above a convex function."""
    slope = np.divide(at_high - at_low, high - low, out=np.zeros_like(low), where=high > low)
    return slope, np.maximum(at_low - slope * low, at_high - slope * high)


def _relu_lines(relu: Relu, low: np.ndarray, high: np.ndarray, slope: str) -> _Lines:
    upper, offset = _chord(low, high, relu(low), relu(high))
    nearer = np.where(high > -low, 1.0, relu.leak)
    is_parallel = (slope == "parallel") & (low < 0) & (high > 0)
    return _Lines(np.where(is_parallel, upper, nearer), upper, offset)


def _pool_lines(pool: MaxPool, low: np.ndarray, high: np.ndarray) -> _Lines:
    """The maximum is at least its likeliest input `v`, and at most `max(v, the others' top)`."""
    source = pool.windows[np.arange(len(pool.windows)), low[:, pool.windows].argmax(axis=-1)]
    others = np.where(pool.windows == source[..., None], -np.inf, high[:, pool.windows]).max(
        axis=-1
    )
    bottom, top = (np.take_along_axis(side, source, axis=1) for side in (low, high))
    upper, offset = _chord(bottom, top, np.maximum(bottom, others), np.maximum(top, others))
    return _Lines(np.ones_like(upper), upper, offset, source, low.shape[1])
