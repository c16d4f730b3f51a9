"""Which examples stand for all, when only some are attacked."""

from collections.abc import Callable

import numpy as np
from scipy import stats

_CHANCE = 1e-3  # An order that a shuffle gives more rarely than this is not random.
_ROWS_LOOKED_AT, _VALUES_LOOKED_AT = 200, 2**22
_TREND = 0.5  # A feature's correlation with the position, from which the file is sorted by it.


def looks_shuffled(
    labels: np.ndarray, fetch: Callable[[np.ndarray], np.ndarray], count: int
) -> bool:
    """False if classes come in runs, are unfairly shared by the first `count`, or inputs drift."""
    total, sizes = len(labels), np.bincount(labels)
    alike = np.sum(sizes * (sizes - 1.0)) / (total * (total - 1))
    in_runs = stats.binom.sf(np.sum(np.diff(labels) == 0) - 1, total - 1, alike)
    firsts = np.bincount(labels[:count], minlength=len(sizes))
    shares = stats.hypergeom(total, sizes, count)
    unfair = 2 * len(sizes) * np.minimum(shares.cdf(firsts), shares.sf(firsts - 1)).min()
    rows = min(total, _ROWS_LOOKED_AT, max(_VALUES_LOOKED_AT // fetch(np.arange(1)).size, 2))
    places = np.arange(rows) * total // rows
    ranks = stats.rankdata(fetch(places).reshape(rows, -1), axis=0) - (rows + 1) / 2
    order = np.arange(rows) - (rows - 1) / 2
    trend = np.abs(order @ ranks).max() / (order @ order)
    return min(in_runs, unfair) > _CHANCE and trend < max(_TREND, 4.5 / rows**0.5)


def sample_of(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Positions with the classes in proportion. Every example has the same chance."""
    random = np.random.default_rng(seed)
    by_class = np.lexsort([random.random(len(labels)), labels])
    places = (np.arange(count) * len(labels) + random.integers(len(labels))) // count
    return np.sort(by_class[places])
