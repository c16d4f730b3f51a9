"""Error rates with their 95% intervals."""

from scipy.stats import binomtest


def interval(error: float, examples: int) -> tuple[float, float]:
    """The Clopper-Pearson interval: it covers the truth at least 95% of the time."""
    low, high = binomtest(round(error * examples), examples).proportion_ci()
    return float(low), float(high)


def with_interval(error: float, examples: int) -> str:
    low, high = interval(error, examples)
    return f"{error:.2%} ({100 * low:.1f} to {100 * high:.1f})"
