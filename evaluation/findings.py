"""All that an evaluation has found out about one model."""

import dataclasses
from typing import Any

import numpy as np

from attacks.suite import Attack
from evaluation.attack_result import AttackResult
from evaluation.checks import Check
from evaluation.proofs import Proofs


@dataclasses.dataclass(frozen=True)
class Findings:
    """Attributes:
    attack: the one that the checks are about.
    objective: what the model was trained to minimise, where that is known.
    scores: of its probabilities on the clean examples.
    radii, curves: each example's certified radius, and what follows from those.
    proved_margins: by radius and example, with two classes.
    baseline: the figures of a tree model on the same labels.
    refusal: why there are no `proofs`, though they were asked for.
    theory: the papers' bounds.
    """

    result: AttackResult
    attack: Attack
    checks: list[Check]
    objective: str | None
    scores: dict[str, Any]
    seconds: float = 0.0
    radii: np.ndarray | None = None
    curves: dict[str, list[float]] | None = None
    proofs: Proofs | None = None
    proved_margins: np.ndarray | None = None
    baseline: dict[str, Any] | None = None
    refusal: str | None = None
    theory: dict[str, Any] = dataclasses.field(default_factory=dict)
