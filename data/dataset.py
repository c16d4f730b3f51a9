"""The one in-memory form that every source is read into."""

import dataclasses
import functools
import hashlib
import math
import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from core.errors import InputError
from data.copies import Copies, fingerprints_of, identities_of, is_among, recurs_by_chance
from data.images.near_copies import can_sketch, groups_of, sketches_of
from data.labels import UNLABELED, in_proportion
from data.tables.columns import Column

TRAIN, VALIDATION, TEST = range(3)

PART_NAMES = {
    "train": TRAIN,
    "training": TRAIN,
    "unlabeled": TRAIN,
    "unlabelled": TRAIN,
    "val": VALIDATION,
    "valid": VALIDATION,
    "validation": VALIDATION,
    "test": TEST,
    "testing": TEST,
}

MOST_BYTES_IN_MEMORY = 16 * 2**30
MOST_CLASSES = 10_000
TEST_SHARE = 0.2
_MOST_HELD_OUT_FOR_TEST = 10_000


def no_rows() -> np.ndarray:
    return np.zeros(0, np.int64)


class Source(NamedTuple):
    """A file or folder, and the part that its rows belong to."""

    path: Path
    part: int
    is_labeled: bool = True


class Stacked:
    """Several arrays that index as one, so that joining them copies nothing."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays = list(arrays)
        self._starts = np.cumsum([0, *map(len, arrays)])
        self.shape = (int(self._starts[-1]), *arrays[0].shape[1:])
        self.dtype = arrays[0].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def release(self) -> None:
        """Gives back the pages of mapped files that have been read, where the system can."""
        for array in self.arrays:
            if isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                array.base.madvise(mmap.MADV_DONTNEED)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if len(self.arrays) == 1:
            return np.asarray(self.arrays[0][rows])
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for start, array in zip(self._starts, self.arrays, strict=False):
            inside = (rows >= start) & (rows < start + len(array))
            result[inside] = array[rows[inside] - start]
        return result


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Attributes:
    x: all inputs, as uint8 pixels or float32. Images are (height, width, channels).
    y: indices into `class_names`, with -1 for an unlabelled row.
    parts: TRAIN, VALIDATION or TEST for each row, as the source has it.
    digest: a hash of the contents.
    notes: what the reader decided on its own, to be shown to the user.
    columns: how a table's columns were encoded.
    has_channels: False where the reader added the last axis to (rows, a, b).
    fingerprints: those of the inputs as they were read. A reader that has them saves the work.
    marked: the rows of each label that was read as no label, and might be a class.
    copies: which rows count as one example.
    files: each row's image file, if it has one.
    file_shapes: the height, width and colours that each of those files has itself.
    suggested: the rows that suggest.py chose as typical. They are no random sample.
    drawn: the rows that it drew at random, for the test.
    """

    x: Stacked
    y: np.ndarray
    parts: np.ndarray
    class_names: tuple[str, ...]
    digest: str
    notes: tuple[str, ...] = ()
    columns: tuple[Column, ...] | None = None
    fingerprints: np.ndarray = dataclasses.field(default_factory=fingerprints_of)
    has_channels: bool = True
    marked: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    copies: Copies = Copies.NEAR
    files: Sequence[Path] = ()
    file_shapes: np.ndarray | None = None
    suggested: np.ndarray = dataclasses.field(default_factory=no_rows)
    drawn: np.ndarray = dataclasses.field(default_factory=no_rows)

    def __post_init__(self) -> None:
        if len(self.class_names) > MOST_CLASSES:
            raise InputError(
                f"The labels hold {len(self.class_names):,} different values, and the limit is "
                f"{MOST_CLASSES:,} classes. Are they measurements or IDs?"
            )
        if not len(self.fingerprints):
            size = max(2**18 // math.prod(self.input_shape), 1)
            pieces = (x[top : top + size] for x in self.x.arrays for top in range(0, len(x), size))
            found = [fingerprints_of(np.asarray(piece)) for piece in pieces]
            object.__setattr__(self, "fingerprints", np.concatenate([self.fingerprints, *found]))

    @classmethod
    def of_arrays(cls, x: np.ndarray, y: np.ndarray) -> "Dataset":
        return cls(Stacked([x]), y, np.full(len(y), TRAIN, np.int8), (), "")

    @functools.cached_property
    def is_commonplace(self) -> np.ndarray:
        """For each row, whether one that equals it is another example all the same."""
        if len(self.input_shape) > 1 or self.copies is Copies.NONE:
            return np.full(len(self.y), self.copies is Copies.NONE)
        arrays = self.x.arrays
        return recurs_by_chance(np.concatenate(arrays) if arrays[1:] else arrays[0])

    @functools.cached_property
    def sketches(self) -> np.ndarray:
        blocks = self.blocks(np.arange(len(self.y)))
        return np.concatenate([sketches_of(self.inputs(block)) for block in blocks])

    @functools.cached_property
    def identities(self) -> np.ndarray:
        """A number for each row, which only its copies share."""
        # Unlabelled rows come last, so that adding some leaves the split as it is.
        order = np.argsort((self.parts != TRAIN) | (self.y == UNLABELED), kind="stable")
        prints = self.fingerprints[order]
        if self.copies is Copies.NEAR and can_sketch(self.input_shape):
            _, firsts, exact = np.unique(prints, return_index=True, return_inverse=True)
            groups = groups_of(self.sketches[order[firsts]])[exact]
            prints = prints[np.unique(groups, return_index=True)[1]][groups]
        found = np.empty_like(prints)
        found[order] = identities_of(prints, self.is_commonplace[order])
        return found

    @functools.cached_property
    def test_rows(self) -> np.ndarray:
        """The source's own; or else those drawn for the test, and a fifth that no seed changes.

        That fifth is stratified, and picked by content, so it stays much the same when the file is
        sorted or edited. Suggested rows are never among them.
        """
        own = self.labeled_rows(TEST)
        if len(own):
            return own
        labeled = self.labeled_rows(TRAIN)
        pool = labeled[~is_among(labeled, np.concatenate([self.suggested, self.drawn]))]
        firsts = pool[np.unique(self.identities[pool], return_index=True)[1]]
        count = min(max(round(TEST_SHARE * len(firsts)), 1), _MOST_HELD_OUT_FOR_TEST)
        held_out = in_proportion(firsts, self.y)[len(firsts) - count :]
        fifth = pool[is_among(self.identities[pool], self.identities[held_out])]
        return np.union1d(fifth, labeled[is_among(labeled, self.drawn)])

    def described(self, **changes: Any) -> "Dataset":
        """The same rows with other notes or columns. What was worked out of the rows stays."""
        described = dataclasses.replace(self, **changes)
        vars(described).update(vars(self) | vars(described))
        return described

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x.shape[1:]

    @property
    def is_image(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def is_pixels(self) -> bool:
        """Whether the inputs are meant to lie in [0, 1]."""
        return self.is_image or self.x.dtype == np.uint8

    def as_series(self) -> "Dataset":
        """Without the channel that was added to (rows, a, b) as to grey images."""
        if len(self.input_shape) != 3 or self.input_shape[2] != 1:
            raise InputError(
                f"--series is for (rows, time, channels), and one input is {self.input_shape}."
            )
        return dataclasses.replace(self, x=Stacked([x[..., 0] for x in self.x.arrays]))

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """These rows as float32, pixels in [0, 1]."""
        stored = self.x[rows]
        return stored.astype(np.float32) / np.float32(255) if stored.dtype == np.uint8 else stored

    def file_shapes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.file_shapes is None else self.file_shapes[rows]

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """`rows` cut into pieces whose inputs take at most about 32 MB as float32."""
        size = max(2**23 // int(np.prod(self.input_shape)), 1)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def labeled_rows(self, part: int) -> np.ndarray:
        return np.flatnonzero((self.parts == part) & (self.y != UNLABELED))


def digest_of(*contents: Any) -> str:
    """A short hash of arrays and of anything else with a stable repr."""
    hasher = hashlib.sha256()
    for content in contents:
        if isinstance(content, np.ndarray):
            hasher.update(repr((content.shape, content.dtype.str)).encode())
            hasher.update(np.ascontiguousarray(content).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(repr(content).encode())
    return hasher.hexdigest()[:16]


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_size(source: object, size: int, limit: int = MOST_BYTES_IN_MEMORY) -> None:
    if size > limit:
        raise InputError(
            f"{source} would take {size / 2**30:,.1f} GiB, and the limit is {limit / 2**30:g} GiB. "
            "Use fewer or smaller examples."
        )
