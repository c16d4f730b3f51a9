"""Label spreading over a table's nearest neighbours (Zhou et al., 2004), as a teacher."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from core.progress import log
from core.words import SPREADING
from data.labels import UNLABELED
from storage.run_folder import RunFolder
from training.plan import Plan
from training.teachers.lesson import Lesson
from training.teachers.runs import by_ssdrl

_MOST_ROWS = 30_000  # Finding the neighbours takes time in the square of this.
_NEIGHBOURS, _MOST_ERROR = 10, 0.15
_KEPT, _ROUNDS, _BALANCING_ROUNDS, _FOLDS = 0.98, 150, 30, 10


def by_spreading(plan: Plan, folder: RunFolder) -> Lesson:
    """It teaches if it is right on held-out labels, which shows that the classes are clusters."""
    labeled, rows = plan.split.labeled, plan.split.training
    if not can_spread(rows):
        return by_ssdrl(plan, folder)
    spreading = Spreading((plan.inputs(rows) / plan.space.spread).reshape(len(rows), -1))
    y = np.concatenate([plan.dataset.y[labeled], np.full(len(rows) - len(labeled), UNLABELED)])
    error = spreading.cross_validated_error(y)
    log.info(
        "\nLabel spreading is wrong on %.0f%% of the labels that it is not shown.", 100 * error
    )
    commonest = np.bincount(plan.dataset.y[labeled]).max() / len(labeled)
    if error > min(_MOST_ERROR, (1 - commonest) / 2):
        return by_ssdrl(plan, folder)
    return Lesson(SPREADING, spreading.probabilities(y, plan.facts.classes)[len(labeled) :], {})


def can_spread(rows: np.ndarray) -> bool:
    return len(rows) <= _MOST_ROWS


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

    def probabilities(self, y: np.ndarray, classes: int) -> np.ndarray:
        """For every row. `y` is -1 where there is no label.

        A row that no label reaches takes those of the nearest row that one does.
        """
        beliefs = sources = (y[:, None] == np.arange(classes)).astype(float)
        for _ in range(_ROUNDS):
            beliefs = _KEPT * (self._graph @ beliefs) + sources
        is_reached = beliefs.sum(axis=1) > 0
        beliefs[is_reached] = _in_these_shares(beliefs[is_reached], sources.sum(axis=0))
        if not np.all(is_reached):
            search = NearestNeighbors(n_neighbors=1).fit(self._x[is_reached])
            nearest = search.kneighbors(self._x[~is_reached], return_distance=False)[:, 0]
            beliefs[~is_reached] = beliefs[is_reached][nearest]
        return beliefs

    def labels(self, y: np.ndarray) -> np.ndarray:
        return self.probabilities(y, y.max() + 1).argmax(axis=1)

    def cross_validated_error(self, y: np.ndarray) -> float:
        labeled = np.flatnonzero(y != UNLABELED)
        by_class, wrong = labeled[np.argsort(y[labeled], kind="stable")], 0
        for fold in range(min(_FOLDS, len(labeled))):
            hidden, held_out = y.copy(), by_class[fold::_FOLDS]
            hidden[held_out] = UNLABELED
            wrong += int(np.sum(self.labels(hidden)[held_out] != y[held_out]))
        return wrong / len(labeled)


def _in_these_shares(beliefs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The beliefs as probabilities, once they have been scaled toward the given labels' shares."""
    beliefs = beliefs / beliefs.sum(axis=1, keepdims=True) + 1e-100
    for _ in range(_BALANCING_ROUNDS):
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        beliefs *= (shares + 1e-100) / beliefs.sum(axis=0)
    return beliefs / beliefs.sum(axis=1, keepdims=True)
