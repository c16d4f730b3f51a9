"""Labels as the library holds them: whole numbers from 0, and -1 where the label is unknown."""

import numpy as np
from numpy.typing import ArrayLike

from core.errors import InputError

UNLABELED = -1


def as_labels(y: ArrayLike, rows: int, classes: int | None = None) -> np.ndarray:
    """Checked int32 labels of shape (n,), from (n,), (n, 1) or one-hot rows."""
    labels = np.asarray(y)
    if labels.ndim not in (1, 2) or len(labels) != rows:
        raise InputError(f"Labels of shape {labels.shape} do not fit {rows} examples.")
    labels = flattened(labels)
    if labels.dtype.kind not in "biuf" or not np.all(np.isfinite(labels) & (labels % 1 == 0)):
        raise InputError("Labels must be whole numbers from 0, with -1 for an unlabelled row.")
    if labels.min(initial=0) < UNLABELED:
        raise InputError(f"Label {labels.min()} is not allowed: only -1 marks an unlabelled row.")
    if classes is not None and labels.max(initial=0) >= classes:
        hint = (
            " -1 stored as uint8 becomes 255: use astype(int) first." * (labels.max() == 255).item()
        )
        raise InputError(
            f"Label {labels.max()} is too large for a model with {classes} classes.{hint}"
        )
    return labels.astype(np.int32)


def flattened(labels: np.ndarray) -> np.ndarray:
    """One label for each row. A one-hot row of zeros is unlabelled."""
    if labels.ndim == 1 or labels.shape[1] == 1:
        return labels.reshape(-1)
    if not np.isin(labels, (0, 1)).all() or labels.sum(axis=1).max(initial=0) > 1:
        raise InputError(
            f"Labels of shape {labels.shape} are not one-hot: a row must hold a single 1, "
            "or only zeros if it is unlabelled."
        )
    return np.where(labels.any(axis=1), labels.argmax(axis=1), UNLABELED)


def in_proportion(rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The same order within each class, with the classes in proportion in every stretch."""
    places = np.zeros(len(rows))
    for label in np.unique(y[rows]):
        members = np.flatnonzero(y[rows] == label)
        # From 0, so that each class's first row comes before any class's second.
        places[members] = np.arange(len(members)) / max(len(members) - 0.5, 1)
    return rows[np.argsort(places, kind="stable")]
