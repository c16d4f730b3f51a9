"""Picks rows that cover the data: a typical one of each cluster (after Hacohen et al., 2022)."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from data.copies import is_among
from data.dataset import TRAIN, Dataset
from data.labels import UNLABELED
from data.spaces import fit_space
from data.splits import TEST_SHARE
from storage.features import Features
from training.probe import principal_axes

Embed = Callable[[np.ndarray], np.ndarray]
"""From rows to vectors, which lie close together where the rows are alike."""

_MOST_CANDIDATES, _MOST_COVERED, _MOST_VALUES = 20_000, 5000, 1024
_AXES, _ITERATIONS, _STARTS, _ROWS_AT_ONCE = 64, 20, 4, 2048


def suggested_rows(
    dataset: Dataset, features: Features | None, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Typical ones, and those for the test. Of copies, only one is worth a label."""
    is_taken = dataset.y != UNLABELED
    is_taken[np.concatenate([dataset.suggested, dataset.drawn])] = True
    is_training, identities = dataset.parts == TRAIN, dataset.identities
    rows = np.flatnonzero(is_training & ~is_among(identities, identities[is_taken | ~is_training]))
    rows = np.sort(rows[np.unique(identities[rows], return_index=True)[1]])
    covered = np.setdiff1d(np.flatnonzero(is_taken & is_training), dataset.drawn)
    embed = features.of if features else _by_values(dataset, np.flatnonzero(is_training))
    return choose_rows(embed, rows, covered, min(max(count, 0), len(rows)), seed)


def choose_rows(
    embed: Embed, candidates: np.ndarray, covered: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Typical rows that lie away from the `covered` ones; and the share drawn for the test.

    That share is drawn first, so that nothing about a row makes it more or less likely.
    """
    random = np.random.default_rng(seed)
    drawn, rest = np.split(random.permutation(candidates), [round(TEST_SHARE * count)])
    rest, covered = rest[:_MOST_CANDIDATES], random.permutation(covered)[:_MOST_COVERED]
    if len(rest) <= (wanted := count - len(drawn)) or not wanted:
        return rest[:wanted], drawn
    vectors = embed(np.concatenate([rest, covered]))
    mean, axes = principal_axes(vectors, _AXES)
    x, fixed = np.split((vectors - mean) @ axes, [len(rest)])
    return rest[typical_rows(x, fixed, wanted, random)], drawn


def typical_rows(
    x: np.ndarray, fixed: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """The rows nearest to `count` centres of k-means, beside the centres that are `fixed`."""
    to_fixed = _nearest(x, fixed)[1] if len(fixed) else np.full(len(x), np.inf)
    centres = _first_centres(x, to_fixed, count, random)
    for _ in range(_ITERATIONS):
        owners, distances = _nearest(x, centres)
        is_free = (distances < to_fixed).astype(x.dtype)
        members = sparse.csr_array((is_free, (owners, np.arange(len(x)))), (count, len(x)))
        sizes = members.sum(axis=1)[:, None]
        centres = np.where(sizes, members @ x / np.maximum(sizes, 1), centres)
    lengths, chosen = np.sum(x**2, axis=1), list[int]()
    for centre in centres:
        chosen.append(int(np.argmin(lengths - 2 * x @ centre)))
        lengths[chosen[-1]] = np.inf
    return np.array(chosen)


def _by_values(dataset: Dataset, training: np.ndarray) -> Embed:
    """In the units that a network would get. A random projection keeps long rows' distances."""
    size = math.prod(dataset.input_shape)
    space = None if dataset.is_pixels else fit_space("standard", dataset, training)
    places, signs = np.random.default_rng(0).integers([[_MOST_VALUES], [2]], size=(2, size))
    sketch = sparse.csr_array(
        (np.float32(2 * signs - 1), (np.arange(size), places)), (size, _MOST_VALUES)
    )

    def embed(rows: np.ndarray) -> np.ndarray:
        x = dataset.inputs(rows)
        flat = np.reshape(space.apply(x) if space else x, (len(rows), size))
        return flat if size <= _MOST_VALUES else flat @ sketch

    return lambda rows: np.concatenate(list(map(embed, dataset.blocks(rows))))


def _first_centres(
    x: np.ndarray, squares: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++. `squares` are the squared distances to the centres that exist."""
    lengths, centres = np.sum(x**2, axis=1), []
    for _ in range(count):
        odds = np.where(np.isfinite(squares), squares, 1).astype(float) + 1e-12
        tried = random.choice(len(x), _STARTS, p=odds / odds.sum())
        after = np.minimum(
            squares, np.maximum(lengths + lengths[tried, None] - 2 * x[tried] @ x.T, 0)
        )
        squares = after[best := after.sum(axis=1).argmin()]
        centres.append(x[tried[best]])
    return np.array(centres)


def _nearest(x: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row its nearest centre, and the squared distance to it."""
    lengths, found = np.sum(centres**2, axis=1), []
    for piece in np.array_split(x, len(x) // _ROWS_AT_ONCE + 1):
        squares = lengths - 2 * piece @ centres.T
        found.append((squares.argmin(axis=1), squares.min(axis=1) + np.sum(piece**2, axis=1)))
    owners, least = map(np.concatenate, zip(*found, strict=True))
    return owners, np.maximum(least, 0)
