"""A linear probe: logistic regression on a frozen backbone's features."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

_RIDGE = 0.05  # On features of mean square 1, times the root of their number and the rows'.
_TRUSTED_SHARES = 0.4, 0.6, 0.8
_ITERATIONS, _MOST_AXES = 100, 192
_NEVER = -100.0


class Head(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias


class Fit(NamedTuple):
    """`held_out` has, for each label, the logits of a head that was fitted without it."""

    head: Head
    held_out: np.ndarray
    self_trains: bool


# NumPy and SciPy each have a BLAS. Taking turns, their waiting threads make it four times as slow.
@threadpool_limits.wrap(limits=1, user_api="blas")
def fit_probe(
    features: np.ndarray, y: np.ndarray, folds: np.ndarray, pool: np.ndarray, weights: np.ndarray
) -> Fit:
    """It learns from the unlabelled `pool` only if that does better on the held-out folds.

    `weights` has one for each class.
    """
    mean, axes = principal_axes(np.concatenate([features, pool]), _MOST_AXES)
    x, pool = (features - mean) @ axes, (pool - mean) @ axes

    def held_out(pool: np.ndarray) -> np.ndarray:
        logits = np.zeros((len(y), len(weights)))
        for is_out in (folds == fold for fold in np.unique(folds)):
            logits[is_out] = _self_trained(x[~is_out], y[~is_out], pool, weights).logits(x[is_out])
        return logits

    plain = held_out(pool[:0])
    taught = held_out(pool) if len(pool) else plain
    gains = weights[y] * (1.0 * (plain.argmax(axis=1) != y) - (taught.argmax(axis=1) != y))
    self_trains = bool(gains.sum() > 0)
    # Each fold is scored by the choice that the other folds make, or the choice would flatter it.
    others_gain = gains.sum() - np.bincount(folds, gains)[folds]
    kernel, bias = _self_trained(x, y, pool if self_trains else pool[:0], weights)
    head = Head(axes @ kernel, bias - mean @ axes @ kernel)
    return Fit(head, np.where(others_gain[:, None] > 0, taught, plain), self_trains)


def principal_axes(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a projection after which the mean square is 1."""
    with np.errstate(all="ignore"):  # Equal rows explain no variance.
        pca = PCA(min(most, *x.shape), random_state=0).fit(x)
    return pca.mean_, pca.components_.T / (np.sqrt(np.mean(pca.transform(x) ** 2)) or 1)


def _self_trained(x: np.ndarray, y: np.ndarray, pool: np.ndarray, weights: np.ndarray) -> Head:
    head = _regression(x, y, weights)
    if not len(pool):
        return head
    for share in _TRUSTED_SHARES:
        trusted, guesses = _surest(special.softmax(head.logits(pool), axis=1), share)
        head = _regression(np.concatenate([x, pool[trusted]]), np.append(y, guesses), weights)
    return head


def _surest(probabilities: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """That share of the rows of each predicted class, and their classes."""
    guesses, order = probabilities.argmax(axis=1), np.argsort(-probabilities.max(axis=1))
    classes = (order[guesses[order] == label] for label in np.unique(guesses))
    rows = np.concatenate([members[: round(share * len(members))] for members in classes])
    return rows, guesses[rows]


def _regression(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Head:
    """A class without rows is never the answer."""
    kernel, bias = np.zeros((x.shape[1], len(weights))), np.full(len(weights), _NEVER)
    classes = np.unique(y)
    bias[classes] = 0
    if len(classes) == 1:
        return Head(kernel, bias)
    # The ridge grows with the rows, or guessed labels would be learnt by heart.
    ridge = _RIDGE * np.sqrt(x.size)
    is_binary = len(classes) == 2  # One vector then stands for two opposite halves.
    model = LogisticRegression(C=(2 if is_binary else 1) / ridge, max_iter=_ITERATIONS)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model.fit(x, y, sample_weight=weights[y])
    halves = np.array([-0.5, 0.5]) if is_binary else 1
    kernel[:, classes], bias[classes] = model.coef_.T * halves, model.intercept_ * halves
    return Head(kernel, bias)
