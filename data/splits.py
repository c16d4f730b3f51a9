"""Seeded splits into labelled, unlabelled, validation and test rows."""

import dataclasses

import numpy as np
import pandas as pd

from core.errors import InputError
from core.words import ALL
from data.copies import Copies, is_among
from data.dataset import TEST, TRAIN, VALIDATION, Dataset, digest_of
from data.labels import UNLABELED, in_proportion

FOLDS = 5
FEW_TEST_ROWS = 100
"""With fewer, the interval around an error of 10% is over 12 points wide."""


@dataclasses.dataclass(frozen=True)
class Split:
    """Row numbers into a Dataset. No held-out row, and no copy of one, is trained on."""

    labeled: np.ndarray
    unlabeled: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def training(self) -> np.ndarray:
        return np.concatenate([self.labeled, self.unlabeled])

    @property
    def digest(self) -> str:
        return digest_of(*(rows.astype(np.int64) for rows in dataclasses.astuple(self)))


def split_rows(
    dataset: Dataset, labels: int | str, validation_labels: int, seed: int, stratify: bool
) -> Split:
    """Takes labelled rows from the front of one seeded order, and validation from its back.

    So the seed alone decides which rows are labelled, and more labels only add rows. `labels`
    may be "all".
    """
    test, pool = dataset.test_rows, available_rows(dataset)
    if len(np.unique(dataset.y[pool])) < 2:
        are_copies = len(np.unique(dataset.y[dataset.labeled_rows(TRAIN)])) > 1
        where = ", apart from the test rows and their copies" if are_copies else ""
        raise InputError(f"Training needs labelled examples of at least two classes{where}.")
    if not len(test):
        raise InputError(
            "Every labelled row was suggested as typical, so an error on them would be too low. "
            "Label the rows that are marked for the test too."
        )
    pool = _shuffled(pool, dataset.y, seed, stratify)
    validation = _shuffled(dataset.labeled_rows(VALIDATION), dataset.y, 0, stratify=True)
    if len(validation):
        validation = validation[:validation_labels]
        pool = _without_copies(dataset, pool, validation)
        if dataset.copies is Copies.NEAR:  # A stored run keeps the split that it began with.
            validation = _without_the_test_rows(dataset, validation, test)
    else:
        if validation_labels >= len(pool):
            raise InputError(
                f"--validation_labels={validation_labels} leaves none of the {len(pool):,} "
                "labelled training rows to train on."
            )
        # A group of copies lies where its first row does, so that it has no more chances.
        pool = pool[np.argsort(pd.factorize(dataset.identities[pool])[0], kind="stable")]
        pool, validation = np.split(pool, [len(pool) - validation_labels])
        pool = _without_copies(dataset, pool, validation)
    count = len(pool) if labels == ALL else int(labels)
    if count > len(pool):
        raise InputError(
            f"--labels={labels} is more than the {len(pool):,} labelled rows that are left beside "
            "validation and test. Pass fewer, or --labels=all."
        )
    labeled = pool[:count]
    others = np.setdiff1d(np.flatnonzero(dataset.parts == TRAIN), labeled, assume_unique=True)
    unlabeled = _without_copies(dataset, others, np.concatenate([validation, test]))
    return Split(labeled, unlabeled, validation, test)


def without_test_rows(dataset: Dataset, split: Split) -> Split:
    """A held-out fifth that is too small to say much is better spent on cross-validation."""
    is_stated = len(dataset.labeled_rows(TEST)) or len(dataset.drawn) or len(dataset.suggested)
    if is_stated or len(split.test) >= FEW_TEST_ROWS:
        return split
    labeled = _without_copies(dataset, dataset.labeled_rows(TRAIN), split.validation)
    return dataclasses.replace(split, labeled=labeled, test=split.test[:0])


def with_the_test_rows(split: Split, keeps_labels: bool) -> Split:
    """For a caller that tests the model itself."""
    part = "labeled" if keeps_labels else "unlabeled"
    rows = np.concatenate([getattr(split, part), split.test])
    return dataclasses.replace(split, test=split.test[:0], **{part: rows})


def random_labeled_rows(dataset: Dataset) -> np.ndarray:
    """All that an error may be measured on."""
    return np.setdiff1d(np.flatnonzero(dataset.y != UNLABELED), dataset.suggested)


def available_rows(dataset: Dataset) -> np.ndarray:
    """The labelled rows that training and validation may share."""
    return _without_copies(dataset, dataset.labeled_rows(TRAIN), dataset.test_rows)


def _without_copies(dataset: Dataset, rows: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    return rows[~is_among(dataset.identities[rows], dataset.identities[held_out])]


def _without_the_test_rows(
    dataset: Dataset, validation: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Single rows may be equal by chance, but two whole parts are not."""
    prints = dataset.fingerprints
    if np.array_equal(prints[dataset.labeled_rows(VALIDATION)], prints[test]):
        return validation[:0]
    return _without_copies(dataset, validation, test)


def _shuffled(rows: np.ndarray, y: np.ndarray, seed: int, stratify: bool) -> np.ndarray:
    rows = np.random.default_rng(seed).permutation(rows)
    return in_proportion(rows, y) if stratify else rows


def unseen_rows(rows: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """Those that a model may be tested on."""
    if is_seen.all() and len(rows):
        raise InputError(
            "The data has no labelled rows that the model was not trained on. Label some more, or "
            "name others with --test_dataset."
        )
    return rows[~is_seen]


def warnings_about(dataset: Dataset, test: np.ndarray) -> list[str]:
    """Why errors on these rows may be too low."""
    warnings = []
    absent = np.setdiff1d(np.arange(len(dataset.class_names)), dataset.y[test])
    if names := [dataset.class_names[label] for label in absent]:
        listed = ", ".join(names[:10]) + " and more" * (len(names) > 10)
        warnings.append(f"No test example has the class {listed}: the errors say nothing about it.")
    skipped = np.sum(dataset.y[dataset.drawn] == UNLABELED)
    if skipped and not len(dataset.labeled_rows(TEST)):
        warnings.append(
            f"{skipped:,} rows that were drawn for the test have no label. If those are the hard "
            "ones, the errors are too low."
        )
    return warnings


def folds_of(y: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """Each row's fold. Each class is dealt out evenly, and copies stay together."""
    _, firsts, groups = np.unique(identities, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(y[firsts], kind="stable")) % FOLDS)[groups]
