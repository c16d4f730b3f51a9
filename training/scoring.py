"""Attacks and proofs on some of a plan's rows. The network takes inputs in the plan's space."""

import dataclasses

import keras
import numpy as np

from certificates.lipschitz import LIPSCHITZ
from certificates.ramps import RAMPS
from core.progress import silence
from data.images.enlargement import grey_level_in
from evaluation.attack_result import AttackResult
from evaluation.attacking import attack_subject
from evaluation.proofs import Prover
from evaluation.subjects.subject import Examples, Subject, enlargement_of, make_subject
from evaluation.sweep import Sweep
from flags.evaluation import AttackConfig
from storage.opening import open_model
from threat.norms import LINF
from threat.threat import Threat
from training.plan import Plan


def attack_rows(
    plan: Plan, network: keras.Model, rows: np.ndarray, threat: Threat, most: int | None = None
) -> AttackResult:
    """By the strong attack."""
    subject = _subject(plan, network, rows, most)
    return attack_subject(subject, Sweep(threat, [threat.radius]), AttackConfig()).result


def unproved_rows(
    plan: Plan,
    network: keras.Model,
    rows: np.ndarray,
    seconds: float,
    certificate: str | None = None,
) -> np.ndarray:
    """Which are wrong or have no proof against the plan's threat, given `seconds` for each."""
    with silence():
        prover = Prover(_subject(plan, network, rows), plan.threat.norm, certificate)
        return ~prover.proved(plan.threat, seconds)


def own_certificate(plan: Plan) -> str | None:
    """The cheap one that the network was trained for, if that covers the threat."""
    moves = plan.box.moves
    if plan.facts.has_ramps:
        return RAMPS
    if moves and moves.leaves_the_ball:
        return "crown" if plan.settings.proved_phi and plan.threat.norm is LINF else None
    if plan.facts.is_lipschitz:
        return LIPSCHITZ
    return "crown" if plan.settings.proved_phi else None


def _subject(
    plan: Plan, network: keras.Model, rows: np.ndarray, most: int | None = None
) -> Subject:
    examples = Examples("", lambda i: plan.inputs(rows[i]), plan.dataset.y[rows], None, plan.box)
    subject = make_subject(open_model(network), examples.limited_to(most))
    subject = dataclasses.replace(subject, target=plan.target)
    if most:  # Only attacks take a sample.
        return subject
    level = grey_level_in(plan.space.name, plan.space.deviation)
    enlargement = enlargement_of(plan.dataset.file_shapes_of(rows), subject.input_shape, level)
    return dataclasses.replace(subject, enlargement=enlargement)
