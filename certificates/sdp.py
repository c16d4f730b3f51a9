"""Certified upper bounds on the SDP of losses/sdp.py."""

import numpy as np
import tensorflow as tf
from scipy.linalg import eigvalsh

from graph.bounds import Bounds
from graph.maps import Arrays
from graph.nodes import Graph
from graph.stack import is_stack, stack_of
from losses.sdp import hidden_products, input_products, unit_rows

_RANK, _ROUNDS, _PROBLEMS_AT_ONCE = 24, 150, 15
_FLOOR = 1e-9  # Of the largest multiplier. Dead units have rows of length zero.
_MOST_ENTRIES = 2**23
_ROUNDING = 1 + 1e-10


def has_one_hidden_layer(graph: Graph) -> bool:
    """And whether its matrices are small enough to be written out."""
    if len(graph.activations) != 1 or not is_stack(graph):
        return False
    return graph.nodes[0].size * graph.nodes[graph.activations[0]].size <= _MOST_ENTRIES


class SDPCertificate:
    """Lower bounds on margins in l-inf. Each class pair's SDP is solved when it is first needed."""

    def __init__(self, graph: Graph, is_movable: np.ndarray, is_lemma_1: bool) -> None:
        first, self._second = (part.dense for part in stack_of(graph))
        self._graph, self._first = graph, first * is_movable
        # The most that a rival gains on a label, for each unit of radius.
        everywhere = lemma_1_bound(self._first, self._second) / 2 if is_lemma_1 else np.nan
        self._gains = np.full((graph.classes,) * 2, everywhere)

    def solve(self, labels: np.ndarray, rivals: np.ndarray) -> None:
        pairs = np.unique(np.sort([labels, rivals], axis=0), axis=1)
        one, other = pairs[:, np.isnan(self._gains[*pairs])]
        found = sdp_upper_bounds(self._first, self._second[one] - self._second[other]) / 4
        self._gains[one, other] = self._gains[other, one] = found

    def margins(self, bounds: Bounds, label: int) -> np.ndarray:
        """Against each class, less what rounding can add. NaN for a pair that was not solved."""
        graph, (relu,) = self._graph, self._graph.activations
        drift = np.zeros((1, graph.nodes[0].size))
        for node, error in zip(graph.nodes[1:relu], bounds.errors[1:relu], strict=True):
            drift = node.sizes.forward(drift, Arrays) + (0 if error is None else error)
        drift = drift[0] * (bounds.of_input(relu)[1] + drift[0] > 0)
        goals = np.eye(graph.classes)[label] - np.eye(graph.classes)
        slack = bounds.carry(len(graph.nodes) - 1, goals, lambda *_: (None, 0)).slack
        slack += np.abs(goals @ self._second) @ drift
        clean = goals @ graph.run(bounds.region.x)[0]
        return clean - slack - bounds.region.radius * self._gains[label]


def lemma_1_bound(first: np.ndarray, second: np.ndarray) -> float:
    """The largest SDP of a single logit. No margin falls by more than `epsilon / 2` times this."""
    return float(sdp_upper_bounds(first, second).max())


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
