"""How far a model's float32 arithmetic can stray from exact arithmetic.

Each addition is off by at most u = 2^-24 of its result (Higham, Accuracy and Stability of
Numerical Algorithms, section 4.2). In any order, no partial sum exceeds the sum of the positive
terms or that of the negative ones: half of the terms' sizes plus half of the result's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph.activations import Relu
from graph.maps import Arrays, Scale
from graph.nodes import Activation, Interval, Linear, Sum

_UNIT, _TF32_UNIT = 2.0**-24, 2.0**-10
_SPARE = 16 * _UNIT  # For products, a square root, and an input just outside the ball.
_CURVE = 64 * _UNIT  # Of 1 + |z|. TensorFlow's exp, tanh and erf are good to a few roundings.
_FLUSHED = 1e-30  # Processors may take numbers below 1e-38 for zero.


def rounding_of(node: Any, intervals: list[Interval], exact: Interval, tf32: bool) -> Any:
    """The most by which each output is off, or None. `exact` is its interval without rounding."""
    if isinstance(node, Activation):
        sizes: Any = _size(intervals[node.source])
        if isinstance(node.function, Relu):
            return 2 * _UNIT * sizes if node.function.leak else None
        return _CURVE * (1 + sizes)
    if isinstance(node, Sum):
        sizes = sum(_size(intervals[source]) for source in node.sources)
        terms = len(node.sources) * (not node.maximum_of)
        return _of_a_sum(sizes, _size(exact), terms, _SPARE) if terms else None
    if not node.fan_in and node.bias is None:
        return None
    inputs = _size(intervals[node.source])
    sizes = node.sizes.forward(inputs, Arrays) + (0 if node.bias is None else np.abs(node.bias))
    terms = node.terms or min(node.fan_in, int(np.count_nonzero(inputs)))  # Adding a zero is exact.
    return _of_a_sum(sizes, _size(exact), terms + 1, _of_each_product(node, tf32))


def length_of_rounding(
    node: Any, sizes: np.ndarray, result: np.ndarray, one: np.ndarray, tf32: bool
) -> np.ndarray:
    """The l2 length of those errors, from the lengths of the terms' sizes and of the result.

    Each length is a linear form in the same unknowns, and `one` is the form of the number 1.
    """
    ones = math.sqrt(node.size) * one
    if isinstance(node, Activation):
        is_relu = isinstance(node.function, Relu)
        return 2 * _UNIT * sizes + _FLUSHED * ones if is_relu else _CURVE * (ones + sizes)
    if isinstance(node, Sum):
        terms, of_each = len(node.sources) * (not node.maximum_of), _SPARE
    else:
        rounds = bool(node.fan_in) or node.bias is not None
        terms, of_each = (node.fan_in + 1) * rounds, _of_each_product(node, tf32)
    share = _share(terms, of_each)
    error = share * (sizes + result) / 2 + of_each * sizes + _FLUSHED * ones
    return error * (1 + share) * bool(terms)  # `result` may be the rounded one's length.


def drift_along(nodes: Sequence[Any]) -> float:
    """How far a float32 product of these nodes' maps can stray, as a share of that of their sizes.

    Each factor is first rounded to float32 (Higham, section 3.7).
    """
    terms = sum(node.map.fan_in for node in nodes if isinstance(node, Linear))
    terms += sum(len(node.sources) for node in nodes if isinstance(node, Sum))
    return _share(terms + 2 * len(nodes) + 2, _SPARE)


def _of_each_product(node: Any, tf32: bool) -> float:
    return _SPARE + 3 * _TF32_UNIT * (tf32 and not isinstance(node.map, Scale))


def _share(terms: int, of_each: float) -> float:
    return terms * _UNIT / max(1 - terms * _UNIT, _FLUSHED) * (1 + 2 * of_each)


def _of_a_sum(sizes: Any, result: np.ndarray, terms: int, of_each: float) -> np.ndarray:
    partial_sums = (sizes + np.minimum(result, sizes)) / 2
    error = _share(terms, of_each) * partial_sums + of_each * sizes + _FLUSHED
    return np.where(sizes < np.finfo(np.float32).max, error, np.inf)


def _size(interval: Interval) -> np.ndarray:
    return np.maximum(-interval[0], interval[1])
