"""A dense ReLU network as an exact mixed-integer program (Tjeng et al., 2019), solved by HiGHS.

It shares no code with the verifier, which tests and benchmarks hold against it.
"""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


def least_margin(weights: list[Any], x: np.ndarray, label: int, rival: int, radius: float) -> float:
    """The least `f_label - f_rival` over the l-inf ball in [0, 1]."""
    solved, offset = _solve(weights, x, label, rival, radius, {"mip_rel_gap": 0})
    return solved.fun + offset


def decide(
    weights: list[Any], x: np.ndarray, label: int, rival: int, radius: float, seconds: float
) -> bool | None:
    """Whether that is positive; None if the time ran out. It only asks for a point below 0."""
    options = {"time_limit": max(seconds, 1e-3), "mip_rel_gap": 1e9}
    solved, _ = _solve(weights, x, label, rival, radius, options, only_below_zero=True)
    # SciPy gives the status 2 for a faulty model too.
    is_infeasible = solved.status == 2 and "infeasible" in solved.message
    return True if is_infeasible else None if solved.x is None else False


def _solve(
    weights: list[Any],
    x: np.ndarray,
    label: int,
    rival: int,
    radius: float,
    options: dict[str, float],
    only_below_zero: bool = False,
) -> tuple[Any, float]:
    weights, x = [np.float64(array) for array in weights], np.ravel(x)
    hidden = sum(map(len, weights[1:-1:2]))
    unit, rows, previous = np.eye(len(x) + 2 * hidden), [], slice(0, len(x))
    low, high = np.zeros((2, len(unit)))
    low[previous], high[previous] = np.maximum(x - radius, 0), np.minimum(x + radius, 1)
    for kernel, bias in zip(weights[:-2:2], weights[1:-1:2], strict=True):
        outputs = slice(previous.stop, previous.stop + len(bias))
        switches = slice(outputs.start + hidden, outputs.stop + hidden)
        middle = (high + low)[previous] / 2 @ kernel
        spread = (high - low)[previous] / 2 @ abs(kernel)
        least, most = middle + bias - spread, middle + bias + spread
        low[outputs], high[outputs] = np.maximum(least, 0), np.maximum(most, 0)
        low[switches], high[switches] = least > 0, most > 0
        excess, depth = unit[outputs] - kernel.T @ unit[previous], np.maximum(-least, 0)
        rows += [
            LinearConstraint(excess, lb=bias),
            LinearConstraint(excess + depth[:, None] * unit[switches], ub=bias + depth),
            LinearConstraint(unit[outputs] - high[outputs, None] * unit[switches], ub=0),
        ]
        previous = outputs
    margin = (weights[-2][:, label] - weights[-2][:, rival]) @ unit[previous]
    offset = weights[-1][label] - weights[-1][rival]
    rows += [LinearConstraint(margin, ub=-offset)] * only_below_zero
    is_switch = np.arange(len(unit)) >= len(unit) - hidden
    found = milp(
        margin, constraints=rows, integrality=is_switch, bounds=Bounds(low, high), options=options
    )
    return found, offset
