"""Label spreading over a table's nearest neighbours (Zhou et al., 2004), as a teacher."""

import numpy as np
from scipy import sparse

from data.labels import UNLABELED

MOST_ROWS = 30_000  # Finding the neighbours takes time in the square of this.

_NEIGHBOURS, _ROWS_AT_ONCE = 10, 256
_KEPT, _ROUNDS, _BALANCING_ROUNDS, _FOLDS = 0.98, 150, 30, 10


def neighbour_graph(x: np.ndarray) -> sparse.csr_array:
    """Symmetric and normalised. A row's weights fall with distance, on its own scale."""
    count, x = min(_NEIGHBOURS, len(x) - 1), x.astype(float)
    lengths, others, weights = np.vecdot(x, x), [], []
    for rows in np.split(np.arange(len(x)), range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE)):
        squares = lengths[rows, None] + lengths - 2 * x[rows] @ x.T
        squares[np.arange(len(rows)), rows] = np.inf
        others.append(squares.argpartition(count - 1)[:, :count].copy())
        nearest = np.take_along_axis(squares, others[-1], 1).clip(min=1e-12)
        weights.append(np.exp(-4 * nearest / nearest.max(axis=1, keepdims=True)))
    places = np.repeat(np.arange(len(x)), count), np.concatenate(others).ravel()
    graph = sparse.csr_array((np.concatenate(weights).ravel(), places), (len(x), len(x)))
    graph += graph.T
    scales = graph.sum(axis=1) ** -0.5
    return sparse.csr_array(graph * scales[:, None] * scales)


def spread(graph: sparse.csr_array, y: np.ndarray) -> np.ndarray:
    """A label for every row, in about the given labels' shares. `y` is -1 where there is none."""
    beliefs = sources = (y[:, None] == np.arange(y.max() + 1)).astype(float)
    for _ in range(_ROUNDS):
        beliefs = _KEPT * (graph @ beliefs) + sources
    beliefs, shares = beliefs + 1e-100, sources.sum(axis=0) + 1e-100
    for _ in range(_BALANCING_ROUNDS):
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        beliefs *= shares / beliefs.sum(axis=0)
    return beliefs.argmax(axis=1)


def cross_validated_error(graph: sparse.csr_array, y: np.ndarray) -> float:
    labeled = np.flatnonzero(y != UNLABELED)
    by_class, wrong = labeled[np.argsort(y[labeled], kind="stable")], 0
    for fold in range(min(_FOLDS, len(labeled))):
        hidden, held_out = y.copy(), by_class[fold::_FOLDS]
        hidden[held_out] = UNLABELED
        wrong += int(np.sum(spread(graph, hidden)[held_out] != y[held_out]))
    return wrong / len(labeled)
