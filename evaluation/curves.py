"""Error against the attack's strength."""

from collections.abc import Callable

import numpy as np

from attacks.attacker import Attacker
from attacks.hunt import Hunt
from attacks.suite import Attack
from bounds.wasserstein import loss_and_cost
from evaluation.outcome import Outcome

Advance = Callable[[int], object]
"""Told each time that some examples are done at one strength."""


def radius_curve(
    outcome: Outcome, attacker: Attacker, attack: Attack, advance: Advance, is_checked: bool
) -> None:
    """Attacks at each radius in turn. What is broken at one stays broken at the larger ones.

    The second opinions count toward the strong attack. For any other they only feed the checks.
    """
    for positions, rows in outcome.subject.blocks():
        outcome.predictions[positions] = outcome.predict(rows.x)
        z, broken = rows.x.copy(), outcome.wrong[positions]
        for level, radius in enumerate(outcome.strengths):
            standing = np.flatnonzero(~broken)
            if len(standing) and radius > 0:
                hunt = Hunt(attacker, rows[standing], radius)
                attack.run(hunt)
                if attack.name == "strong":
                    attack.second_opinions(hunt)
                claimed = np.flatnonzero(hunt.scores < 0)
                confirmed = outcome.confirm(
                    hunt.rows[claimed], hunt.z[claimed], attacker.norm, radius
                )
                z[standing], broken[standing[claimed[confirmed]]] = hunt.z, True
                z[standing[claimed[~confirmed]]] = hunt.rows.x[claimed[~confirmed]]
                outcome.rejected += int(np.sum(~confirmed))
                if attack.name != "strong" and is_checked and level == outcome.main:
                    attack.second_opinions(hunt)
                outcome.tallies[level] += hunt.tally
            outcome.record(level, positions, rows, z, broken)
            advance(len(positions))


def paper_curve(
    outcome: Outcome, attacker: Attacker, name: str, steps: int, kappa: float, advance: Advance
) -> None:
    """The attacks of Najafi et al.: the last iterate, on every example, each strength on its own.

    The adversarial loss is cross-entropy; under the Wasserstein attack, less the transport's price.
    """
    losses, distances = np.zeros((2, *outcome.broken.shape))
    for positions, rows in outcome.subject.blocks():
        outcome.predictions[positions] = outcome.predict(rows.x)
        for level, strength in enumerate(outcome.strengths):
            if name == "pgm":
                radius, gamma = strength, 0.0
                found = attacker.pgm(rows, radius, steps)
            else:
                radius, gamma = np.inf, strength
                found = attacker.wasserstein(rows, gamma, steps, kappa)
            confirmed = outcome.confirm(rows, found.z, "l2", radius)
            outcome.rejected += int(np.sum((found.score < 0) & ~confirmed))
            outcome.record(level, positions, rows, found.z, confirmed | outcome.wrong[positions])
            loss, cost = loss_and_cost(attacker, rows, found.z)
            losses[level, positions] = loss - gamma * cost
            distances[level, positions] = np.sqrt(2 * cost)
            advance(len(positions))
    outcome.measures = {
        "adversarial_loss": losses.mean(axis=1),
        "mean_distance": distances.mean(axis=1),
    }
