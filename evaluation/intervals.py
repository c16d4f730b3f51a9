"""Error rates, and differences between them, with their 95% intervals."""

import bisect
import math

import numpy as np
from scipy.stats import beta

_MOST_ROWS = 10**9


def interval(error: float, examples: int) -> tuple[float, float]:
    """The Clopper-Pearson interval: it covers the truth at least 95% of the time."""
    wrong, right = error * examples, (1 - error) * examples
    low = beta.ppf(0.025, wrong, right + 1) if error > 0 else 0.0
    high = beta.ppf(0.975, wrong + 1, right) if error < 1 else 1.0
    return float(low), float(high)


def upper_limit(error: float, examples: int) -> float:
    """The end of the one-sided 95% Clopper-Pearson interval."""
    return float(beta.ppf(0.95, error * examples + 1, (1 - error) * examples)) if error < 1 else 1.0


def rows_to_show(error: float, limit: float) -> float:
    """The fewest examples on which this error would have an upper limit within `limit`."""
    counts = range(1, _MOST_ROWS)
    place = bisect.bisect(counts, False, key=lambda count: upper_limit(error, count) <= limit)
    return counts[place] if place < len(counts) else math.inf


def with_interval(error: float, examples: int) -> str:
    low, high = interval(error, examples)
    return f"{error:.2%} ({100 * low:.1f} to {100 * high:.1f})"


def paired_difference(wrong: np.ndarray, other: np.ndarray) -> tuple[float, float, float]:
    """One error less another on the same examples, and its interval (Agresti and Min, 2005)."""
    worse, better, count = np.sum(wrong & ~other), np.sum(other & ~wrong), len(wrong) + 2
    centre = (worse - better) / count
    half = 1.96 * np.sqrt(worse + better + 1 - (worse - better) ** 2 / count) / count
    return float((worse - better) / len(wrong)), float(centre - half), float(centre + half)
