"""A linear probe: logistic regression on a frozen backbone's features."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from threadpoolctl import threadpool_limits

FOLDS = 5

_RIDGE = 0.05  # On features of mean square 1, times the root of their number and the rows'.
_TRUSTED_SHARES = 0.4, 0.6, 0.8
_ITERATIONS, _MOST_AXES = 100, 192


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
    kernel, bias = _self_trained(x, y, pool[: len(pool) * self_trains], weights)
    head = Head(axes @ kernel, bias - mean @ axes @ kernel)
    return Fit(head, np.where(others_gain[:, None] > 0, taught, plain), self_trains)


def folds_of(y: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """Each row's fold. Each class is dealt out evenly, and copies stay together."""
    _, firsts, groups = np.unique(identities, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(y[firsts], kind="stable")) % FOLDS)[groups]


def principal_axes(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a projection after which the mean square is 1."""
    centred = x - (mean := x.mean(axis=0))
    if len(x) < x.shape[1]:
        axes = np.linalg.svd(centred, full_matrices=False)[2][:most].T
    else:
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :most]
    return mean, axes / (np.sqrt(np.mean((centred @ axes) ** 2)) or 1)


def _self_trained(x: np.ndarray, y: np.ndarray, pool: np.ndarray, weights: np.ndarray) -> Head:
    head = _regression(x, y, weights)
    for share in _TRUSTED_SHARES * bool(len(pool)):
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
    # The ridge grows with the rows, or guessed labels would be learnt by heart.
    ridge, classes, rows = _RIDGE * np.sqrt(x.size), len(weights), np.arange(len(y))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = np.split(flat.reshape(-1, classes).astype(np.float32), [-1])
        logs = special.log_softmax(x @ kernel + bias, axis=1)
        slopes = np.exp(logs)
        slopes[rows, y] -= 1
        slopes *= weights[y, None]
        value = ridge / 2 * np.sum(kernel**2) - weights[y] @ logs[rows, y].astype(float)
        return value, np.vstack([x.T @ slopes + ridge * kernel, slopes.sum(axis=0)]).ravel()

    start, options = np.zeros((x.shape[1] + 1) * classes), {"maxiter": _ITERATIONS}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return Head(found.reshape(-1, classes)[:-1], found[-classes:])
