"""The scikit-learn models that teach on tables, and that a table's report compares with."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from threadpoolctl import threadpool_limits

from data.splits import FOLDS, folds_of

Predict = Callable[[np.ndarray], np.ndarray]
"""From rows to the probability of each class."""

BOOSTING, FOREST = TREES = "boosting", "a random forest"
LINEAR = "a logistic regression on quantiles"
_ENOUGH_HELD_OUT = 1000
_MOST_ROWS_FOR_A_TREE = 5000


def fit(name: str, x: np.ndarray, y: np.ndarray, classes: int, seed: int) -> Predict:
    present = np.unique(y)
    if len(present) == 1:
        return lambda z: np.eye(classes)[np.full(len(z), present[0])]
    model = _new_model(name, len(y), seed)
    # On small tables, threads only wait for each other.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        model.fit(x, y)

    def predict(z: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(z), classes))
        probabilities[:, present] = model.predict_proba(z)
        return probabilities

    return predict


def held_out_folds(y: np.ndarray, identities: np.ndarray) -> list[np.ndarray]:
    """Masks of rows to hold out in turn. With many labels, one fold says enough."""
    folds = folds_of(y, identities)
    count = np.clip(np.ceil(_ENOUGH_HELD_OUT * FOLDS / len(y)), 1, folds.max() + 1)
    return [folds == fold for fold in range(int(count))]


def held_out_answers(
    name: str, x: np.ndarray, y: np.ndarray, folds: list[np.ndarray], classes: int, seed: int
) -> np.ndarray:
    """Probabilities for the rows of each fold in turn, from a model that has not seen them."""
    return np.concatenate([fit(name, x[~out], y[~out], classes, seed)(x[out]) for out in folds])


def brier_scores(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each row. Unlike the error, it tells close rivals apart on few labels."""
    return np.sum((probabilities - np.eye(probabilities.shape[1])[y]) ** 2, axis=1)


def _new_model(name: str, rows: int, seed: int) -> Any:
    has_few = rows < 2000
    if name == BOOSTING:
        return HistGradientBoostingClassifier(
            learning_rate=0.05 if has_few else 0.1,
            max_iter=80 if has_few else 100,
            max_depth=2 if has_few else None,
            min_samples_leaf=int(np.clip(rows // 30, 2, 20)),
            max_features=0.3 if has_few else 1.0,
            max_bins=63 if has_few else 255,
            l2_regularization=1.0,
            random_state=seed,
        )
    if name == LINEAR:
        quantiles = QuantileTransformer(n_quantiles=min(rows, 100), random_state=seed)
        return make_pipeline(quantiles, LogisticRegression(C=1.5, max_iter=200))
    return RandomForestClassifier(
        min_samples_leaf=min(1 + rows // 250, 3),
        max_samples=min(rows, _MOST_ROWS_FOR_A_TREE),
        random_state=seed,
    )
