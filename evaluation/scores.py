"""How good a model's probabilities are on the clean examples."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

from evaluation.attack_result import AttackResult
from evaluation.subjects.subject import Subject

_BINS = 10
_ABOVE_TIES = 1e-4
_LEAST_GAIN = 0.1
_LEAST_FOR_CALIBRATION = 100
_MOST_ENTRIES = 2**25


def beats_a_constant(recalls: Collection[float]) -> bool:
    """By balanced accuracy, of which a constant answer has one over the number of classes.

    A model must double that, or go a tenth of the way from there to no mistakes.
    """
    chance = 1 / len(recalls)
    return sum(recalls) / len(recalls) >= min(2 * chance, chance + _LEAST_GAIN * (1 - chance))


def probabilities_of(subject: Subject) -> np.ndarray:
    logits = (piece.astype(float) for piece in subject.passes(subject.classifier.logits))
    return np.concatenate([special.softmax(piece, axis=1) for piece in logits])


def scores_of(result: AttackResult) -> dict[str, Any]:
    """Each is None where it does not apply."""
    subject, labels = result.subject, result.subject.labels
    found = {"majority_error": 1 - np.bincount(labels).max().item() / len(labels)}
    if len(labels) * subject.classifier.classes > _MOST_ENTRIES:
        return found | {"auc": None, "calibration_error": None}
    p = probabilities_of(subject)
    is_finite = np.isfinite(p).all()
    has_enough = is_finite and len(p) >= _LEAST_FOR_CALIBRATION
    return found | {
        "auc": area_under_curve(p, labels) if is_finite and np.ptp(labels) else None,
        "calibration_error": calibration_error(p, labels) if has_enough else None,
    }


def area_under_curve(p: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes, each against the rest."""
    return float(np.mean([roc_auc_score(labels == k, p[:, k]) for k in np.unique(labels)]))


def calibration_error(p: np.ndarray, labels: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten even bins of confidence."""
    confidence, is_right = p.max(axis=1), p.argmax(axis=1) == labels
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(p))


def threshold_for(scores: np.ndarray, rate: float) -> float:
    """A new score lies above it with a chance of at most `rate`, if it is like these."""
    allowed = max(int(rate * (len(scores) + 1)), 1)
    return float(np.sort(scores)[-allowed]) + _ABOVE_TIES


def margins_of(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's lead over the best other class."""
    is_own = labels[:, None] == np.arange(scores.shape[1])
    return (scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)).astype(float)


def auc_of_margins(margins: np.ndarray, labels: np.ndarray) -> float | None:
    """With two classes. A row's score is its margin, or for the first class minus that."""
    if not np.ptp(labels):
        return None
    return float(roc_auc_score(labels, np.nan_to_num(np.where(labels, margins, -margins))))


def recalls_at(rates: np.ndarray, margins: np.ndarray, is_target: np.ndarray) -> list[float]:
    """The share of attacked rows that is flagged, where each rate of the target's rows is."""
    scores = np.sort(-margins[is_target])[::-1]
    thresholds = np.append(scores, -np.inf)[(rates * len(scores) + 1e-9).astype(int)]
    flagged = np.sort(margins[~is_target])
    return (1 - np.searchsorted(flagged, thresholds, "right") / len(flagged)).tolist()
