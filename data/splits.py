"""Seeded splits into labelled, unlabelled, validation and test rows."""

import dataclasses

import numpy as np

from core.defaults import ALL
from core.errors import InputError
from data.dataset import TEST, TRAIN, VALIDATION, Dataset, digest_of

_TEST_SHARE = 0.2
_MOST_HELD_OUT_FOR_TEST = 10_000
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.


@dataclasses.dataclass(frozen=True)
class Split:
    """Row numbers into a Dataset. No row is in two parts."""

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
    test, pool = rows_for_testing(dataset), available_rows(dataset)
    if len(np.unique(dataset.y[pool])) < 2:
        raise InputError("Training needs labelled examples of at least two classes.")
    pool = _shuffled(pool, dataset.y, seed, stratify)
    validation = _shuffled(dataset.labeled_rows(VALIDATION), dataset.y, 0, stratify=True)
    if len(validation):
        validation = validation[:validation_labels]
    else:
        if validation_labels >= len(pool):
            raise InputError(
                f"--validation_labels={validation_labels} leaves none of the {len(pool):,} "
                "labelled training rows to train on."
            )
        pool, validation = np.split(pool, [len(pool) - validation_labels])
    count = len(pool) if labels == ALL else int(labels)
    if count > len(pool):
        raise InputError(
            f"--labels={labels} is more than the {len(pool):,} labelled rows that are left beside "
            "validation and test. Pass fewer, or --labels=all."
        )
    labeled = pool[:count]
    taken = np.concatenate([labeled, validation, test])
    return Split(
        labeled, np.setdiff1d(np.flatnonzero(dataset.parts == TRAIN), taken), validation, test
    )


def available_rows(dataset: Dataset) -> np.ndarray:
    """The labelled rows that training and validation may share."""
    return np.setdiff1d(dataset.labeled_rows(TRAIN), rows_for_testing(dataset))


def rows_for_testing(dataset: Dataset) -> np.ndarray:
    """The source's test rows, or else a stratified fifth that no seed changes.

    That fifth is picked by content, so it stays much the same when the file is sorted or edited.
    """
    if len(own := dataset.labeled_rows(TEST)):
        return own
    pool = dataset.labeled_rows(TRAIN)
    pool = _in_proportion(pool[_order_by_content(dataset.fingerprints[pool])], dataset.y)
    count = min(max(round(_TEST_SHARE * len(pool)), 1), _MOST_HELD_OUT_FOR_TEST)
    return np.sort(pool[len(pool) - count :])


def _order_by_content(fingerprints: np.ndarray) -> np.ndarray:
    """Equal inputs are scattered like any others, or a table of categories would test on few."""
    order = np.argsort(fingerprints, kind="stable")
    keys = fingerprints[order]
    repeats = (np.arange(len(keys)) - np.searchsorted(keys, keys)).astype(np.uint64)
    return order[np.argsort(keys + repeats * _GOLDEN_RATIO, kind="stable")]


def _shuffled(rows: np.ndarray, y: np.ndarray, seed: int, stratify: bool) -> np.ndarray:
    rows = np.random.default_rng(seed).permutation(rows)
    return _in_proportion(rows, y) if stratify else rows


def _in_proportion(rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The same order within each class, with the classes in proportion in every stretch."""
    places = np.zeros(len(rows))
    for label in np.unique(y[rows]):
        members = np.flatnonzero(y[rows] == label)
        # From 0, so that each class's first row comes before any class's second.
        places[members] = np.arange(len(members)) / max(len(members) - 0.5, 1)
    return rows[np.argsort(places, kind="stable")]


def warnings_about(dataset: Dataset, test: np.ndarray, trained_on: np.ndarray) -> list[str]:
    """Why errors on these rows may be too low. `trained_on` holds fingerprints."""
    warnings = []
    if seen := int(np.isin(dataset.fingerprints[test], trained_on).sum()):
        warnings.append(
            f"{seen:,} of the {len(test):,} test inputs are also among the training inputs. "
            "If they are copies, the errors are too low."
        )
    absent = np.setdiff1d(np.arange(len(dataset.class_names)), dataset.y[test])
    if names := [dataset.class_names[label] for label in absent]:
        listed = ", ".join(names[:10]) + " and more" * (len(names) > 10)
        warnings.append(f"No test example has the class {listed}: the errors say nothing about it.")
    return warnings
