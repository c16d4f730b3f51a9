"""The strong attack on some rows of a run's own data."""

import keras
import numpy as np

from evaluation.evaluate import attack_subject, attacker_for
from evaluation.outcome import Outcome
from evaluation.subject import Examples, make_subject
from evaluation.threat import Threat
from flags.evaluation import AttackConfig
from storage.opening import open_model
from training.plan import Plan


def attack_rows(
    plan: Plan,
    network: keras.Model,
    rows: np.ndarray,
    norm: str,
    radius: float,
    most: int | None = None,
) -> Outcome:
    """`network` takes inputs in the plan's space."""
    examples = Examples(
        name="",
        fetch=lambda i: plan.inputs(rows[i]),
        labels=plan.dataset.y[rows],
        class_names=None,
        bounds=plan.space.bounds,
        fixed_features=plan.fixed_features,
    )
    subject, config = make_subject(open_model(network), examples.limited_to(most)), AttackConfig()
    attacker = attacker_for(subject, norm, config)
    return attack_subject(subject, attacker, Threat(norm, [radius], 0), config)
