"""The default attack: the worst case for each example over an ensemble with a budget.

Every (example, target) pair gets a few steps. Longer runs and restarts go to the pairs that
came closest, fewer in each round, and an example drops out as soon as it is broken.
"""

import math
from typing import NamedTuple

import numpy as np

from attacks.hunt import Hunt
from attacks.linear import is_linear

_TARGETS = 9
_SCREENING_STEPS = 3
_LEAST_PAIRS = 32


class _Round(NamedTuple):
    pairs_per_example: float
    steps: int
    restarts: int


_ROUNDS = (_Round(0.8, 10, 1), _Round(0.2, 20, 3), _Round(0.06, 30, 8))
LONGEST_STEPS = 50
_UNTARGETED_SHARE = 0.1


def strong(hunt: Hunt, effort: float = 1.0) -> None:
    """The gradient stages. `effort` multiplies the pairs and the restarts of each."""
    attacker, radius = hunt.attacker, hunt.radius

    def budget(per_example: float) -> int:
        return math.ceil(effort * max(per_example * len(hunt.rows), _LEAST_PAIRS))

    if is_linear(attacker.classifier.network):
        exact_linear(hunt)
        return
    pairs = hunt.run_on_each_rival(
        "screening",
        lambda rows: attacker.pgd(rows, radius, _SCREENING_STEPS, (2.0, 0.25)),
        most=math.ceil(effort * _TARGETS),
    )
    points = None
    for number, (share, steps, restarts) in enumerate(_ROUNDS):
        for _ in range(math.ceil(math.sqrt(effort) * restarts)):
            order = np.argsort(pairs["score"], kind="stable")
            order = order[hunt.scores[pairs["example"][order]] >= 0][: budget(share)]
            pairs = pairs[order]
            found = hunt.run(
                f"round {number + 1}",
                lambda rows: attacker.pgd(rows, radius, steps, (2.0, 0.0)),
                pairs["example"],
                pairs["target"],
            )
            pairs["score"] = np.minimum(pairs["score"], found.score)
    closest = hunt.standing(budget(_UNTARGETED_SHARE))
    hunt.run("apgd", lambda rows: attacker.apgd(rows, radius, LONGEST_STEPS), closest)


def exact_linear(hunt: Hunt) -> None:
    """On a linear model, one full step against each wrong class finds the true worst point."""
    attacker = hunt.attacker
    hunt.run_on_each_rival(
        "exact",
        lambda rows: attacker.fgsm(rows, hunt.radius, "margin"),
        attacker.classifier.classes,
    )
