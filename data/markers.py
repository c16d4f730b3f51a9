"""Labels that stand for no label, such as -1 and None, and how they are told from classes."""

import collections
import math
import re
from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist

from core.errors import InputError
from data.dataset import TRAIN, Dataset
from data.labels import UNLABELED
from data.tables.numbers import MISSING

_NEVER_A_CLASS = {"", "nan", "<na>", "#n/a"}
_UNLABELED = re.compile(
    "(un(labell?ed|annotated|sorted)|notlabell?ed|nolabels?|tolabel)(data|set|images|photos)?"
)
_MOST_COMPARED, _MOST_VALUES_COMPARED = 500, 2**22


def says_unlabeled(name: str) -> bool:
    """As labelling tools name the folder or the label of what nobody has labelled."""
    return bool(_UNLABELED.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def without_markers(
    labels: np.ndarray, notes: list[str], also: Iterable[str] = (), kept: Iterable[str] = ()
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The labels with "" for each marker, and the rows of those that might be a class."""
    counts, kept = collections.Counter(labels.tolist()), set(map(str.lower, kept))
    names = {name for name in counts if name.lower() not in kept}
    markers = {name for name in names if name.lower() in MISSING - {"-"} or name in also}
    unlabeled = {name for name in names if says_unlabeled(name)}
    if len(counts.keys() - markers - unlabeled) != 1:  # Beside label, no_label is the other class.
        markers |= unlabeled
    markers -= {"-"} if "+" in counts else set()
    if names - markers == {"-1", "1"}:
        notes.append("The labels are -1 and +1: read as two classes, none unlabelled by -1.")
    else:
        markers |= names & {"-1"}
    rows, labels = {name: np.flatnonzero(labels == name) for name in markers - {""}}, labels.copy()
    for name in sorted(rows):
        labels[rows[name]] = ""
        notes.append(
            f"The {counts[name]:,} rows with the label {name} are read as unlabelled, unless it is "
            "in --keep_labels."
        )
    return labels, {name: rows[name] for name in rows if name.lower() not in _NEVER_A_CLASS}


def refuse_marked_test_rows(dataset: Dataset, is_tested: np.ndarray) -> None:
    """They would leave the count, and if they are a class the model is wrong on all of them."""
    for name, rows in dataset.marked.items():
        if count := is_tested[rows].sum():
            raise _may_be_a_class(name, f"{count:,} test or validation rows have the label {name}")


def refuse_marked_classes(dataset: Dataset) -> None:
    """Rows that only lack their label lie among the labelled ones. A class lies apart."""
    refuse_marked_test_rows(dataset, dataset.parts != TRAIN)
    random, labeled = np.random.default_rng(0), np.flatnonzero(dataset.y != UNLABELED)
    for name, rows in dataset.marked.items():
        if name == "-1" and not dataset.columns:  # In arrays that is the way to say it.
            continue
        most = min(_MOST_COMPARED, _MOST_VALUES_COMPARED // math.prod(dataset.input_shape))
        count = min(len(rows), len(labeled), most)
        both = [random.choice(side, count, replace=False) for side in (rows, labeled)]
        if count and _lie_apart(dataset.inputs(np.concatenate(both)).reshape(2 * count, -1)):
            raise _may_be_a_class(name, f"The rows with the label {name} are unlike the others")


def _lie_apart(x: np.ndarray) -> bool:
    """Whether nearest neighbours keep to their half of `x` (Schilling, 1986)."""
    x = x / np.maximum(x.std(axis=0), 1e-12)
    distances, half = cdist(x, x), np.arange(len(x)) < len(x) // 2
    distances[distances == 0] = np.inf  # A copy is no neighbour.
    return bool(
        np.mean(half[distances.argmin(axis=1)] == half) > max(0.5 + 2.5 / len(x) ** 0.5, 0.7)
    )


def _may_be_a_class(name: str, reason: str) -> InputError:
    return InputError(
        f"{reason}. If {name} is a class, pass --keep_labels={name}. If it means that the label is "
        "unknown, leave those labels empty, or NaN in an array."
    )
