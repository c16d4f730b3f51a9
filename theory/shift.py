"""The error under a shift of the distribution that keeps labels, from each example's radius.

For the 0-1 loss, `phi(x, y) <= max(0, 1 - gamma r^2 / 2)`. So if inputs move by s in root mean
square, then for every gamma the error is at most `gamma s^2 / 2` plus the mean of that.
"""

import math

import numpy as np
from numpy.typing import ArrayLike


def worst_shift_error(radii: np.ndarray, shifts: ArrayLike) -> np.ndarray:
    """The least of those bounds on a sample, which is a knapsack: the cheapest rows go first.

    A radius is 0 for a wrong answer, and may be inf for one that cannot be changed.
    """
    costs = np.sort(radii[np.isfinite(radii)]) ** 2
    spent = np.append(0.0, np.cumsum(costs[costs > 0])) / len(radii)
    broken = np.sum(costs == 0) + np.arange(len(spent))
    return np.interp(np.square(shifts), spent, broken / len(radii))


def proved_shift_error(
    radii: np.ndarray, shifts: ArrayLike, independent: int, delta: float = 0.05
) -> np.ndarray:
    """For the distribution that the sample came from, with probability `1 - delta`.

    Each bound is the mean of a falling function of r into [0, 1]. So the one-sided
    Dvoretzky-Kiefer-Wolfowitz inequality (Massart, 1990) covers every gamma and shift at once.
    """
    deviation = math.sqrt(math.log(1 / delta) / (2 * independent))
    return np.minimum(worst_shift_error(radii, shifts) + deviation, 1.0)
