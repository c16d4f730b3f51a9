"""How far a model's float32 arithmetic can stray from exact arithmetic.

A sum of n products, added in any order, is off by at most `n u / (1 - n u)` times the sum of
their sizes, with u = 2^-24 (Higham, Accuracy and Stability of Numerical Algorithms, section 3.1).
"""

import numpy as np

from certificates.stack import Affine
from models.devices import uses_tf32

_UNIT, _TF32_UNIT = 2.0**-24, 2.0**-10
_SPARE_ROUNDINGS = 16  # For the bias, a leak, a square root, and an input just outside the ball.
_FLUSHED = 1e-30  # Processors may take numbers below 1e-38 for zero.


def rounding_of(layer: Affine, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The most by which each output is off, for inputs between `low` and `high`."""
    sizes = np.maximum(np.abs(low), np.abs(high))
    error = np.zeros_like(sizes)
    for part in layer.parts:
        terms = np.count_nonzero(sizes, axis=1, keepdims=True)  # Adding a zero is exact.
        share = (np.minimum(terms, part.fan_in) + _SPARE_ROUNDINGS) * _UNIT
        share = share / np.maximum(1 - share, _FLUSHED)
        if part.fan_in > 1 and uses_tf32():
            share += 3 * _TF32_UNIT
        sizes, error = sizes @ part.sizes.T + np.abs(part.bias), error @ part.sizes.T
        error += np.where(sizes < np.finfo(np.float32).max, share * sizes + _FLUSHED, np.inf)
        sizes *= 1 + share
    return error if layer.parts else np.zeros((len(low), len(layer.bias)))
