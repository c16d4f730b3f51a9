"""Label spreading over a table's nearest neighbours (Zhou et al., 2004), as a teacher."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from data.labels import UNLABELED

MOST_ROWS = 30_000  # Finding the neighbours takes time in the square of this.
_NEIGHBOURS = 10
_KEPT, _ROUNDS, _BALANCING_ROUNDS, _FOLDS = 0.98, 150, 30, 10


class Spreading:
    """Its graph is symmetric. A row's weights fall with distance, on the row's own scale."""

    def __init__(self, x: np.ndarray) -> None:
        self._x, count = x.astype(float), min(_NEIGHBOURS, len(x) - 1)
        distances, others = NearestNeighbors(n_neighbors=count).fit(self._x).kneighbors()
        squares = np.maximum(distances**2, 1e-12)
        weights = np.exp(-4 * squares / squares.max(axis=1, keepdims=True))
        places = np.repeat(np.arange(len(x)), count), others.ravel()
        graph = sparse.csr_array((weights.ravel(), places), (len(x), len(x)))
        graph += graph.T
        scales = graph.sum(axis=1) ** -0.5
        self._graph = sparse.csr_array(graph * scales[:, None] * scales)

    def labels(self, y: np.ndarray) -> np.ndarray:
        """One for every row. `y` is -1 where there is none.

        A row that no label reaches takes that of the nearest row that one does.
        """
        beliefs = sources = (y[:, None] == np.arange(y.max() + 1)).astype(float)
        for _ in range(_ROUNDS):
            beliefs = _KEPT * (self._graph @ beliefs) + sources
        is_reached, labels = beliefs.sum(axis=1) > 0, np.zeros(len(y), int)
        labels[is_reached] = _in_these_shares(beliefs[is_reached], sources.sum(axis=0))
        if not np.all(is_reached):
            search = NearestNeighbors(n_neighbors=1).fit(self._x[is_reached])
            nearest = search.kneighbors(self._x[~is_reached], return_distance=False)[:, 0]
            labels[~is_reached] = labels[is_reached][nearest]
        return labels

    def cross_validated_error(self, y: np.ndarray) -> float:
        labeled = np.flatnonzero(y != UNLABELED)
        by_class, wrong = labeled[np.argsort(y[labeled], kind="stable")], 0
        for fold in range(min(_FOLDS, len(labeled))):
            hidden, held_out = y.copy(), by_class[fold::_FOLDS]
            hidden[held_out] = UNLABELED
            wrong += int(np.sum(self.labels(hidden)[held_out] != y[held_out]))
        return wrong / len(labeled)


def _in_these_shares(beliefs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's class, once the beliefs have been scaled toward the given labels' shares."""
    beliefs = beliefs / beliefs.sum(axis=1, keepdims=True) + 1e-100
    for _ in range(_BALANCING_ROUNDS):
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        beliefs *= (shares + 1e-100) / beliefs.sum(axis=0)
    return beliefs.argmax(axis=1)
