"""Verdicts on a paper's claims, computed from results over several seeds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "unclear"


class Claim(NamedTuple):
    statement: str
    verdict: str
    evidence: str

    def unclear_if(self, is_doubtful: bool) -> "Claim":
        evidence = f"{self.evidence} But a run collapsed, or failed a check."
        return Claim(self.statement, UNCLEAR, evidence) if is_doubtful else self


class Estimate(NamedTuple):
    """A mean over seeds, with its 95% Student interval. One seed gives no interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: ArrayLike, among: int = 1) -> "Estimate":
        """`among` widens it, so that this many intervals all hold with 95%."""
        found = np.asarray(values, float)
        found = found[~np.isnan(found)]
        if len(found) < 2:
            return cls(found[0].item() if len(found) else math.nan, -math.inf, math.inf)
        half = stats.t.ppf(1 - 0.025 / among, len(found) - 1) * stats.sem(found)
        return cls(*(float(found.mean() + side * half) for side in (0, -1, 1)))

    def __str__(self) -> str:
        if math.isinf(self.low):
            return "no result" if math.isnan(self.mean) else f"{self.mean:+.2f} (one seed)"
        return f"{self.mean:+.2f} ({self.low:+.2f} to {self.high:+.2f})"


def judge(
    statement: str,
    measure: str,
    values: ArrayLike,
    above: float = -math.inf,
    below: float = math.inf,
    among: int = 1,
) -> Claim:
    """The claim is that `measure`, of which there is a value for each seed, lies in a range.

    It holds if the whole interval is in that range, and does not hold if none of it is.
    """
    found, verdict = Estimate.of(values, among), UNCLEAR
    if above < found.low and found.high < below:
        verdict = HOLDS
    elif found.high < above or found.low > below:
        verdict = FAILS
    sides = [
        f"{word} {x:g}" for word, x in (("above", above), ("below", below)) if math.isfinite(x)
    ]
    return Claim(statement, verdict, f"{measure}: {found}; the claim needs {' and '.join(sides)}.")
