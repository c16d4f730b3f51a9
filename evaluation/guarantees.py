"""What a Lipschitz bound proves from one pass: at every radius, and under shifts."""

from typing import Any

import numpy as np

from attacks.attacker import Attacker, Rows
from certificates.lipschitz import LIPSCHITZ, LipschitzVerifier
from evaluation.attack_result import AttackResult
from evaluation.proofs import certifier_for
from evaluation.subjects.subject import Subject
from graph.builder import NotCertifiable
from models.networks.lipschitz.network import is_lipschitz
from models.networks.lipschitz.radius import is_worth_bounding
from theory.shift import proved_shift_error, worst_shift_error
from threat.norms import L2

_POINTS = 61
_FARTHER, _STEPS, _HALVINGS = (1.0, 2.0, 4.0, 8.0), 5, 6
_TIGHT = 0.85


def lipschitz_verifier(subject: Subject) -> LipschitzVerifier | None:
    if not is_worth_bounding(subject.classifier.network):
        return None
    try:
        return certifier_for(subject, L2, LIPSCHITZ).lipschitz(subject.box)
    except NotCertifiable:
        return None


def tight_verifier(subject: Subject, attacker: Attacker) -> LipschitzVerifier | None:
    """If the network was built for a Lipschitz bound, or its margins are nearly as steep as it."""
    verifier = lipschitz_verifier(subject)
    if (
        not verifier
        or not (bound := verifier.bound)
        or subject.classifier.outputs == "probabilities"
    ):
        return None
    if is_lipschitz(subject.classifier.network):
        return verifier
    x = subject.sample
    *_, rivals, answers = np.argsort(attacker.logits(x), axis=1).T
    gradients = attacker.gradients(Rows.untargeted(x, answers)) * ~subject.box.fixed
    slopes = np.linalg.norm(gradients.reshape(len(x), -1), axis=1)
    return verifier if np.median(slopes / bound.constants[answers, rivals]) >= _TIGHT else None


def proved_radii(result: AttackResult, verifier: LipschitzVerifier, attacker: Attacker) -> Any:
    """In the attacker's norm; 0 for a wrong answer. None if they prove no row at any strength."""
    subject = result.subject
    radii = verifier.radii(subject.pieces(), subject.labels) * ~result.wrong
    norm = attacker.threat.norm
    radii = subject.radii_as_given(radii / verifier.stretch(norm), norm)
    least = min(filter(None, result.strengths), default=np.inf)
    is_of_use = is_lipschitz(subject.classifier.network) or np.any(radii > least)
    return radii if verifier.bound and is_of_use else None


def add_guarantees(
    record: dict[str, Any],
    result: AttackResult,
    radii: np.ndarray,
    attacker: Attacker,
    independent: int,
) -> None:
    for row in record["results"]:
        row["shift_error"] = proved_shift_error(radii, row["epsilon"], independent).item()
    main = result.strengths[result.main] or result.strengths[-1] or np.median(radii)
    sizes = np.linspace(0, max(np.quantile(radii, 0.99), result.strengths[-1]), _POINTS)
    shifts = np.linspace(0, main, _POINTS)
    found = _attacked_distances(result, attacker, main)
    record["curves"] = {
        "radius": sizes.tolist(),
        "certified_error": (np.searchsorted(np.sort(radii), sizes, "right") / len(radii)).tolist(),
        "shift": shifts.tolist(),
        "shift_error": proved_shift_error(radii, shifts, independent).tolist(),
        "attacked_shift_error": worst_shift_error(found, shifts).tolist(),
    }


def _attacked_distances(result: AttackResult, attacker: Attacker, main: float) -> np.ndarray:
    """To each example's nearest wrong answer that was found, or inf."""
    known = np.where(result.broken, np.c_[result.strengths], np.inf).min(axis=0)
    distances = np.where(result.wrong, 0.0, np.inf)
    for positions, rows in result.subject.blocks():
        for radius in np.multiply(main, _FARTHER):
            if len(left := np.flatnonzero(np.isinf(distances[positions]))):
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
