"""Error against the attack's strength."""

from collections.abc import Callable

import numpy as np

from attacks.attacker import Attacker
from attacks.state import AttackState
from attacks.suite import Attack
from evaluation.attack_result import AttackResult
from theory.wasserstein import loss_and_cost

Advance = Callable[[int], object]
"""Told each time that some examples are done at one strength."""


def radius_curve(
    result: AttackResult, attacker: Attacker, attack: Attack, advance: Advance, is_checked: bool
) -> None:
    """Attacks at each radius in turn. What is broken at one stays broken at the larger ones.

    The second opinions count toward the strong attack. For any other they only feed the checks.
    """
    for positions, rows in result.subject.blocks():
        result.predictions[positions] = result.predict(rows.x)
        z, broken = rows.x.copy(), result.wrong[positions]
        for level, radius in enumerate(result.strengths):
            standing = np.flatnonzero(~broken)
            if len(standing) and radius > 0:
                state = AttackState(attacker, rows[standing], radius)
                attack.run(state)
                claimed = np.flatnonzero(state.scores < 0)
                confirmed = result.confirm(
                    state.rows[claimed], state.z[claimed], attacker.threat.at(radius)
                )
                z[standing], broken[standing[claimed[confirmed]]] = state.z, True
                z[standing[claimed[~confirmed]]] = state.rows.x[claimed[~confirmed]]
                result.rejected += int(np.sum(~confirmed))
                if not attack.is_ensemble and is_checked and level == result.main:
                    attack.second_opinions(state)
                result.tallies[level] += state.tally
            result.record(level, positions, rows, z, broken)
            advance(len(positions))


def paper_curve(result: AttackResult, attacker: Attacker, attack: Attack, advance: Advance) -> None:
    """The attacks of Najafi et al.: the last iterate, on every example, each strength on its own.

    The adversarial loss is cross-entropy; under the Wasserstein attack, less the penalty.
    """
    losses, distances = np.zeros((2, *result.broken.shape))
    for positions, rows in result.subject.blocks():
        result.predictions[positions] = result.predict(rows.x)
        for level, strength in enumerate(result.strengths):
            radius, gamma = (np.inf, strength) if attack.is_penalized else (strength, 0.0)
            found = attack.once(attacker, rows, strength, attack.steps)
            confirmed = result.confirm(rows, found.z, attacker.threat.at(radius))
            result.rejected += int(np.sum((found.score < 0) & ~confirmed))
            result.record(level, positions, rows, found.z, confirmed | result.wrong[positions])
            loss, cost = loss_and_cost(attacker, rows, found.z)
            losses[level, positions] = loss - gamma * cost
            distances[level, positions] = np.sqrt(2 * cost)
            advance(len(positions))
    result.measures = {
        "adversarial_loss": losses.mean(axis=1),
        "mean_distance": distances.mean(axis=1),
    }
