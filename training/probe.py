"""Fits a backbone's last layer on features that are computed once."""

import keras
import numpy as np
import tensorflow as tf
from scipy import optimize, special

from core.progress import progress_bar
from training.plan import Plan

_RIDGE = 3.0  # Beside the summed loss, on features of mean square 1.
_TRUSTED_SHARES = 0.4, 0.6, 0.8
_ITERATIONS, _BATCH = 100, 32


def fit_head(plan: Plan, network: keras.Model, unlabeled: np.ndarray) -> np.ndarray:
    """Sets the last layer by self-trained logistic regression. Returns `unlabeled`'s labels."""
    rows, head = np.concatenate([plan.split.labeled, unlabeled]), network.layers[-1]
    labels, raw = plan.dataset.y[plan.split.labeled], _features(plan, network, rows)
    mean = raw.mean(axis=0)
    scale = np.sqrt(np.mean((raw - mean) ** 2)) or 1.0
    known, unknown = np.split((raw - mean) / scale, [len(labels)])
    kernel, bias = _regression(known, labels, head.units)
    for share in _TRUSTED_SHARES * bool(len(unlabeled)):
        trusted, guesses = _surest(special.softmax(unknown @ kernel + bias, axis=1), share)
        both = np.concatenate([known, unknown[trusted]]), np.concatenate([labels, guesses])
        kernel, bias = _regression(*both, head.units)
    head.set_weights([kernel / scale, bias - mean @ kernel / scale])
    return np.argmax(unknown @ kernel + bias, axis=1)


def _features(plan: Plan, network: keras.Model, rows: np.ndarray) -> np.ndarray:
    body = keras.Sequential(network.layers[:-1])
    run, found = tf.function(body, autograph=False, reduce_retracing=True), []
    with progress_bar("Running the backbone", len(rows), "image") as bar:
        for start in range(0, len(rows), _BATCH):
            found.append(run(plan.inputs(rows[start : start + _BATCH])).numpy())
            bar.update(len(found[-1]))
    return np.concatenate(found)


def _surest(probabilities: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """That share of the rows of each predicted class, and their classes."""
    guesses, order = probabilities.argmax(axis=1), np.argsort(-probabilities.max(axis=1))
    classes = (order[guesses[order] == label] for label in np.unique(guesses))
    rows = np.concatenate([members[: round(share * len(members))] for members in classes])
    return rows, guesses[rows]


def _regression(x: np.ndarray, y: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    # The ridge grows with the rows, or guessed labels would be learnt by heart.
    ridge = _RIDGE * np.sqrt(len(x) * x.shape[1]) / 10

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes).astype(np.float32)
        logs = special.log_softmax(x @ weights[:-1] + weights[-1], axis=1)
        slopes = np.exp(logs)
        slopes[np.arange(len(y)), y] -= 1
        value = ridge / 2 * np.sum(weights[:-1] ** 2) - logs[np.arange(len(y)), y].sum(dtype=float)
        return value, np.vstack([x.T @ slopes + ridge * weights[:-1], slopes.sum(axis=0)]).ravel()

    start, options = np.zeros((x.shape[1] + 1) * classes), {"maxiter": _ITERATIONS}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return found.reshape(-1, classes)[:-1], found[-classes:]
