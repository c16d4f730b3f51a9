"""Error rates with their 95% intervals."""

from scipy.stats import beta


def interval(error: float, examples: int) -> tuple[float, float]:
    """The Clopper-Pearson interval: it covers the truth at least 95% of the time."""
    wrong = round(error * examples)
    low = beta.ppf(0.025, wrong, examples - wrong + 1) if wrong else 0.0
    high = beta.ppf(0.975, wrong + 1, examples - wrong) if wrong < examples else 1.0
    return float(low), float(high)


def with_interval(error: float, examples: int) -> str:
    low, high = interval(error, examples)
    return f"{error:.2%} ({100 * low:.1f} to {100 * high:.1f})"
