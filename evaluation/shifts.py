"""What certified radii prove at every radius, and under a shift of the distribution."""

import numpy as np

from attacks.attacker import Attacker, Rows
from evaluation.attack_result import AttackResult
from theory.shift import proved_shift_error, worst_shift_error

_POINTS = 301
_FARTHER, _STEPS, _HALVINGS = (1.0, 2.0, 4.0, 8.0), 5, 6


def curves_of(
    result: AttackResult, radii: np.ndarray, attacker: Attacker
) -> dict[str, list[float]]:
    main = result.strengths[result.main] or result.strengths[-1] or np.median(radii)
    sizes = np.linspace(0, max(np.quantile(radii, 0.99), result.strengths[-1]), _POINTS)
    shifts = np.linspace(0, main, _POINTS)
    found = _attacked_distances(result, attacker, main)
    return {
        "radius": sizes.tolist(),
        "certified_error": (np.searchsorted(np.sort(radii), sizes, "right") / len(radii)).tolist(),
        "shift": shifts.tolist(),
        "shift_error": proved_shift_error(radii, shifts, result.subject.independent).tolist(),
        "attacked_shift_error": worst_shift_error(found, shifts).tolist(),
    }


def _attacked_distances(result: AttackResult, attacker: Attacker, main: float) -> np.ndarray:
    """To each example's nearest wrong answer that was found, or inf."""
    known = np.where(result.broken, np.c_[result.strengths], np.inf).min(axis=0)
    distances = np.where(result.wrong, 0.0, np.inf)
    for positions, rows in result.subject.blocks():
        for radius in np.multiply(main, _FARTHER):
            left = np.flatnonzero(np.isinf(distances[positions]))
            if len(left):
                distances[positions[left]] = _distances_within(attacker, rows[left], radius)
    return np.minimum(distances, known)


def _distances_within(attacker: Attacker, rows: Rows, radius: float) -> np.ndarray:
    """A short attack, and then a bisection on the way back to the clean input."""
    found = attacker.pgd(rows, radius, _STEPS, (1.0, 0.2), start=rows.x)
    distances, is_broken = np.full(len(rows), np.inf), found.score < 0
    if is_broken.any():
        rows, near, far = rows[is_broken], rows.x[is_broken], found.z[is_broken]
        for _ in range(_HALVINGS):
            middle = (near + far) / 2
            is_wrong = attacker.logits(middle).argmax(axis=1) != rows.labels
            far[is_wrong], near[~is_wrong] = middle[is_wrong], middle[~is_wrong]
        moves = (far - rows.x).reshape(len(rows), -1)
        distances[is_broken] = np.linalg.norm(moves, attacker.threat.norm.order, axis=1)
    return distances
