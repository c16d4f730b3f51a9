"""Which rows are copies of each other, and which are equal by chance."""

import enum
import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.


class Copies(enum.Enum):
    """Which rows a split keeps together. Only a stored run, which keeps its split, has others."""

    NONE, EXACT, NEAR = range(3)


def fingerprints_of(inputs: Iterable[np.ndarray] = ()) -> np.ndarray:
    """A 64-bit hash of each input, by which it is known in another file."""
    if isinstance(inputs, np.ndarray) and inputs.ndim == 2 and inputs.size:
        # A table's rows are short, and a view of each would take longer than its hash.
        rows = np.ascontiguousarray(inputs).view(f"V{inputs[0].nbytes}").ravel().tolist()
    else:
        rows = (x.tobytes() for x in inputs)
    digests = b"".join([hashlib.sha256(row).digest() for row in rows])
    return np.frombuffer(digests, "<u8")[::4].copy()


def recurs_by_chance(x: np.ndarray) -> np.ndarray:
    """For each row, whether independent columns would give it again in a table this long.

    Categories and small counts do that. Two people with the same three answers are two examples.
    """
    expected = np.full(len(x), len(x) - 1.0)
    for column in x.T if x.ndim == 2 else [np.nan]:
        expected *= column == np.round(column)
        if not (expected >= 1).any():
            break
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        expected *= np.bincount(codes)[codes] / len(x)
    return expected >= 1


def identities_of(fingerprints: np.ndarray, is_by_chance: np.ndarray) -> np.ndarray:
    """A number for each row that only its copies share."""
    if not np.any(is_by_chance):
        return fingerprints
    earlier = pd.Series(fingerprints).groupby(fingerprints).cumcount().to_numpy(np.uint64)
    return fingerprints + earlier * is_by_chance * _GOLDEN_RATIO


def is_among(numbers: np.ndarray, others: np.ndarray) -> np.ndarray:
    """By hashing, which takes a tenth of the time of NumPy's sort."""
    return pd.Series(numbers).isin(others).to_numpy(copy=True)


def independent_count(identities: np.ndarray) -> int:
    """How many rows without copies would say as much as these (Kish, 1965)."""
    sizes = np.unique(identities, return_counts=True)[1]
    return int(sizes.sum() ** 2 // max((sizes**2).sum(), 1))
