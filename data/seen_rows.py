"""What a model remembers of its training rows, so that it is never tested on them.

A row is known by the values that the network sees, whatever file or dtype it came in.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from data.copies import fingerprints_of, is_among
from data.dataset import Dataset
from data.images.near_copies import SKETCH_WIDTH, can_sketch, groups_of
from data.tables.columns import Column, starts_of

_OFF_THE_GRID = 0.1  # Of a grey level. float16 is off by less.
_ONCE_FOR_EACH_LACKING = 10


@dataclasses.dataclass(frozen=True, eq=False)
class SeenRows:
    """Attributes:
    fingerprints: a hash of each row, in each of the forms that it may come back in.
    sketches: of the images among them, by which a resized or recompressed copy is known.
    """

    fingerprints: np.ndarray = dataclasses.field(default_factory=fingerprints_of)
    sketches: np.ndarray = dataclasses.field(
        default_factory=lambda: np.zeros((0, SKETCH_WIDTH), np.float16)
    )

    @classmethod
    def of(cls, dataset: Dataset, rows: np.ndarray) -> "SeenRows":
        found = [dataset.fingerprints[rows]]
        if dataset.x.dtype != np.uint8:
            found += [prints for _, prints in _other_forms(dataset, rows, dataset.columns)]
        fingerprints = np.concatenate(found)
        if not can_sketch(dataset.input_shape):
            return cls(fingerprints)
        return cls(fingerprints, dataset.sketches[rows].astype(np.float16))

    def __bool__(self) -> bool:
        return bool(len(self.fingerprints))

    def __or__(self, other: "SeenRows") -> "SeenRows":
        fingerprints = np.union1d(self.fingerprints, other.fingerprints)
        return SeenRows(fingerprints, _distinct(np.concatenate([self.sketches, other.sketches])))

    def among(
        self, dataset: Dataset, rows: np.ndarray, columns: Sequence[Column] | None = None
    ) -> np.ndarray:
        """Which of these rows were seen. `columns` say how an array encodes a table."""
        if not self:
            return np.zeros(len(rows), bool)
        is_seen = is_among(dataset.fingerprints, self.fingerprints)
        forms = list(_other_forms(dataset, rows, dataset.columns or columns))
        if forms:
            places, prints = map(np.concatenate, zip(*forms, strict=True))
            is_seen[places[is_among(prints, self.fingerprints)]] = True
        if len(self.sketches) and can_sketch(dataset.input_shape):
            left = rows[~is_seen[rows]]
            groups = groups_of(np.concatenate([dataset.sketches[left], self.sketches]))
            is_seen[left] = is_among(groups[: len(left)], groups[len(left) :])
        is_seen &= ~dataset.is_commonplace
        return is_among(dataset.identities[rows], dataset.identities[is_seen])

    def among_the_commonplace(self, dataset: Dataset, part: np.ndarray) -> np.ndarray:
        """The rows of `part` that may have been seen, if it holds the training table again.

        Commonplace rows also recur in an independent table. But such a table lacks about as many
        of the seen rows as it holds just once.
        """
        if not dataset.is_commonplace[part].any():
            return part[:0]
        prints, counts = np.unique(dataset.fingerprints[part], return_counts=True)
        once = np.sum(is_among(prints, self.fingerprints) & (counts == 1))
        lacking = len(np.setdiff1d(self.fingerprints, SeenRows.of(dataset, part).fingerprints))
        if once < _ONCE_FOR_EACH_LACKING * (lacking + 1):
            return part[:0]
        return part[is_among(dataset.fingerprints[part], self.fingerprints)]


def _other_forms(
    dataset: Dataset, rows: np.ndarray, columns: Sequence[Column] | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the rows, and their fingerprints in a form that they were not read in."""
    for block in dataset.blocks(rows):
        x = dataset.inputs(block)
        is_rewritten = dataset.x.dtype == np.uint8 or bool(columns)
        differs = is_rewritten | _any(np.signbit(x) & (x == 0))
        x = x + np.float32(0)  # This turns -0 into 0.
        yield block[differs], fingerprints_of(x[differs])
        if columns and x.shape[1:] == (sum(column.width for column in columns),):
            has_blank, blank, filled = _with_blanks(x, columns)
            yield block[has_blank], fingerprints_of(blank)
            yield block[has_blank], fingerprints_of(filled)
        elif dataset.x.dtype != np.uint8:
            levels = np.round(255 * x.clip(0, 1))
            is_pixels = ~_any(np.abs(255 * x - levels) > _OFF_THE_GRID) & _any(levels > 0)
            yield block[is_pixels], fingerprints_of(levels[is_pixels].astype(np.uint8))


def _with_blanks(
    x: np.ndarray, columns: Sequence[Column]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows have a blank; those as a file has them; and as if the user had filled them in."""
    flagged = starts_of(columns)[[column.flags_missing for column in columns]]
    has_blank = _any(x[:, flagged + 1] > 0)
    blank, filled = x[has_blank], x[has_blank]
    blank[:, flagged] = np.where(blank[:, flagged + 1], np.nan, blank[:, flagged])
    blank[:, flagged + 1] = filled[:, flagged + 1] = 0
    return has_blank, blank, filled


def _any(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def _distinct(sketches: np.ndarray) -> np.ndarray:
    return sketches[np.unique(fingerprints_of(sketches), return_index=True)[1]]
