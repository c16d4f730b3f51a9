"""Given labels that look wrong."""

import re

import numpy as np
from scipy import special

from core.errors import InputError
from data.dataset import Dataset
from data.labels import UNLABELED
from data.sources import load_dataset
from data.splits import folds_of
from evaluation.scores import probabilities_of
from evaluation.subjects.examples import new_examples
from evaluation.subjects.subject import make_subject
from flags.data import DataConfig
from storage.features import Features
from storage.opening import open_model
from training.probe import fit_probe

_OF_THE_TEST = "; a test row, so change it only if it is plainly wrong"
_ODDS = 4  # Of the likeliest class against the given one.


def doubts_of(
    model: str, dataset: Dataset, source: DataConfig, features: Features | None
) -> dict[int, str]:
    """By row, the worst first.

    A model may have learnt a wrong label by heart. So with `features`, a head that was not shown
    a label judges it too.
    """
    rows = np.flatnonzero(dataset.y != UNLABELED)
    if not len(rows):
        raise InputError("--model checks the labels that are there, and no row has one yet.")
    given = np.array(dataset.class_names, object)[dataset.y[rows]]
    opinions = [_by_model(model, source, rows)]
    if features and len(dataset.class_names) > 1:
        opinions.append(_by_head(features, dataset, rows))
    found = sorted(doubt for names, p in opinions for doubt in _doubts(rows, given, names, p))
    doubts, tested = dict[int, str](), set(dataset.test_rows.tolist())
    for _, row, words in found:
        doubts.setdefault(row, words + _OF_THE_TEST if row in tested else words)
    return doubts


def is_a_doubt(text: str) -> bool:
    """Whether `doubts_of` wrote it."""
    return bool(re.fullmatch(rf"looks like .* \(\d+%\)({_OF_THE_TEST})?", text))


def _doubts(
    rows: np.ndarray, given: np.ndarray, names: tuple[str, ...], p: np.ndarray
) -> list[tuple[float, int, str]]:
    """A label that the model does not know may be a slip of the pen."""
    places = np.array([names.index(name) if name in names else -1 for name in given])
    shares = np.where(places >= 0, p[np.arange(len(p)), places], 0) / p.max(axis=1)
    return [
        (shares[i], int(rows[i]), f"looks like {names[p[i].argmax()]} ({p[i].max():.0%})")
        for i in np.flatnonzero(shares < 1 / _ODDS)
    ]


def _by_model(
    model: str, source: DataConfig, rows: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    opened = open_model(model)
    if not opened.card:
        raise InputError(f"--model={model} must be a finished run, which knows its classes' names.")
    view = load_dataset(source, opened.expected._replace(needs_labels=False))
    subject = make_subject(opened, new_examples(view, rows))
    return subject.class_names, probabilities_of(subject)


def _by_head(
    features: Features, dataset: Dataset, rows: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    vectors, y, names = features.of(rows), dataset.y[rows], dataset.class_names
    fit = fit_probe(
        vectors, y, folds_of(y, dataset.identities[rows]), vectors[:0], np.ones(len(names))
    )
    return names, special.softmax(fit.held_out, axis=1)
