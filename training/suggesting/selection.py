"""Picks rows that cover the data: a typical one of each cluster (after Hacohen et al., 2022)."""

import math
import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from data.copies import is_among
from data.dataset import TEST_SHARE, TRAIN, Dataset
from data.labels import UNLABELED
from data.spaces import fit_space
from storage.features import Features
from training.probe import principal_axes

Embed = Callable[[np.ndarray], np.ndarray]
"""From rows to vectors, which lie close together where the rows are alike."""

_MOST_CANDIDATES, _MOST_COVERED, _MOST_VALUES = 20_000, 1000, 1024
_AXES, _ITERATIONS = 64, 20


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
    wanted = count - len(drawn)
    if len(rest) <= wanted or not wanted:
        return rest[:wanted], drawn
    vectors = embed(np.concatenate([rest, covered]))
    mean, axes = principal_axes(vectors, _AXES)
    x, fixed = np.split((vectors - mean) @ axes, [len(rest)])
    return rest[typical_rows(x, fixed, wanted, random)], drawn


def typical_rows(
    x: np.ndarray, fixed: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """The row nearest to the centre of each of the largest clusters that has no `fixed` row."""
    points = np.concatenate([x, fixed])
    kmeans = KMeans(count + len(fixed), max_iter=_ITERATIONS, random_state=random.integers(2**31))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # So heavy a row gets a centre of its own, which then stays where it is.
        weights = np.append(np.ones(len(x)), np.full(len(fixed), 100.0 * len(x)))
        owners = kmeans.fit_predict(points, sample_weight=weights)
    sizes = np.bincount(owners, minlength=kmeans.n_clusters)
    sizes[owners[len(x) :]] = 0
    lengths, chosen = np.sum(x**2, axis=1), list[int]()
    for centre in kmeans.cluster_centers_[np.argsort(-sizes, kind="stable")[:count]]:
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
