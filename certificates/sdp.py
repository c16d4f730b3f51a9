"""Certified upper bounds on the SDP of losses/sdp.py."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy.linalg import eigvalsh

from certificates.region import Region
from certificates.rounding import rounding_of
from certificates.stack import Affine, Relu, Stack
from losses.sdp import hidden_products, input_products, unit_rows

_RANK, _ROUNDS, _PROBLEMS_AT_ONCE = 24, 150, 15
_FLOOR = 1e-9  # Of the largest multiplier. Dead units have rows of length zero.
_ROUNDING = 1 + 1e-10


def hidden_layer_of(stack: Stack) -> tuple[Affine, Affine] | None:
    """The two affine maps, if the stack has one hidden ReLU layer."""
    match stack:
        case [Affine() as first, Relu(leak=0), Affine() as second]:
            return first, second
    return None


def pair_bounds(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A (classes, classes) table: class k gains at most `epsilon / 4` times this on class y."""
    one, other = np.triu_indices(len(second), 1)
    table = np.zeros((len(second), len(second)))
    table[one, other] = table[other, one] = sdp_upper_bounds(first, second[one] - second[other])
    return table


def lemma_1_bound(first: np.ndarray, second: np.ndarray) -> float:
    """The largest SDP of a single logit. No margin falls by more than `epsilon / 2` times this."""
    return float(sdp_upper_bounds(first, second).max())


SDP_GAINS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "sdp": lambda first, second: pair_bounds(first, second) / 4,
    "lemma_1": lambda first, second: np.full((len(second), 1), lemma_1_bound(first, second) / 2),
}
"""By certificate: the most that a rival gains on each label, for each unit of l-inf radius."""


def sdp_margins(
    stack: Stack, region: Region, labels: np.ndarray, wanted: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Lower bounds on `f_label - f_k`, less what rounding can add in either layer."""
    first, second = (part for part in stack if isinstance(part, Affine))
    hidden_error = rounding_of(first, region.low, region.high)
    high = np.maximum(first.between(region.low, region.high)[1] + hidden_error, 0)
    error, logits = rounding_of(second, high, high), second(np.maximum(first(region.x), 0))
    margins = (logits - error)[np.arange(len(labels)), labels, None] - (logits + error)
    for label in np.unique(labels):
        rows, slopes = labels == label, np.abs(second.matrix - second.matrix[label])
        margins[rows] -= (hidden_error * (high > 0))[rows] @ slopes.T
    return np.where(wanted, margins - region.threat.radius * gains[labels], -np.inf)


def sdp_upper_bounds(first: np.ndarray, combinations: np.ndarray) -> np.ndarray:
    """For each row `v` of `combinations`, a number that is at least its SDP.

    For any positive a and b, `SDP <= sigma_max(diag(a)^-1/2 B diag(b)^-1/2) (sum a + sum b)`.
    So the search for them may be sloppy, and only this formula needs float64 and a true
    singular value: power iteration would give it from below.
    """
    scales = [max(np.abs(part).max(initial=0), 1e-300) for part in (first, combinations)]
    search = tf.function(_multipliers, autograph=False, reduce_retracing=True)
    bounds = []
    for start in range(0, len(combinations), _PROBLEMS_AT_ONCE):
        some = combinations[start : start + _PROBLEMS_AT_ONCE]
        found = search(
            tf.constant(first / scales[0], tf.float32), tf.constant(some.T / scales[1], tf.float32)
        )
        for v, a, b in zip(some, *(np.array(side, np.float64).T for side in found), strict=True):
            rows = v[:, None] * first
            bounds.append(_dual_value(np.vstack([rows.sum(axis=0), rows]), a, b))
    return np.array(bounds)


def _multipliers(first: tf.Tensor, combinations: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The row lengths of `B U` and `B' Z` near the maximum, which are the optimal a and b."""

    def alternate(u: tf.Tensor) -> tuple[tf.Tensor]:
        z = unit_rows(hidden_products(first, combinations, u))
        return (tf.ensure_shape(unit_rows(input_products(first, combinations, z)), u.shape),)

    start = tf.random.stateless_normal(
        [tf.shape(first)[1], tf.shape(combinations)[1], _RANK], (0, 0)
    )
    (u,) = tf.while_loop(lambda _: True, alternate, (start,), maximum_iterations=_ROUNDS)
    hidden = hidden_products(first, combinations, u)
    inputs = input_products(first, combinations, unit_rows(hidden))
    return tf.norm(hidden, axis=-1), tf.norm(inputs, axis=-1)


def _dual_value(matrix: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    if not np.isfinite(matrix).all() or not np.isfinite(a.sum() + b.sum()):
        return np.inf
    a, b = (np.maximum(side, max(_FLOOR * side.max(), 1e-100)) for side in (a, b))
    scaled = matrix / np.sqrt(a)[:, None] / np.sqrt(b)
    gram = scaled @ scaled.T if len(a) < len(b) else scaled.T @ scaled
    top = eigvalsh(gram, subset_by_index=[len(gram) - 1] * 2)[0]
    return float(_ROUNDING * np.sqrt(max(top, 0)) * (a.sum() + b.sum()))
