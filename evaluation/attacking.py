"""Attacks a subject at each strength. Reports, predictions and validation all come here."""

import math
from collections.abc import Callable

import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.state import AttackState
from attacks.suite import PAPER_GAMMAS, Attack, attack_for
from core.progress import progress_bar
from evaluation.attack_result import AttackResult
from evaluation.subjects.subject import Subject
from evaluation.sweep import Sweep
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from theory.wasserstein import loss_and_cost
from threat.norms import L2
from threat.threat import Threat

Advance = Callable[[int], object]
"""Told each time that some examples are done at one strength."""


def attack_subject(
    subject: Subject, sweep: Sweep, config: AttackConfig, is_checked: bool = True
) -> tuple[AttackResult, Attacker]:
    attack, attacker = attack_for(config), attacker_for(subject, config, sweep.threat)
    strengths, main = sweep.radii, sweep.radii.index(sweep.threat.radius)
    if attack.is_penalized:
        strengths = sorted(set(config.gamma or PAPER_GAMMAS), reverse=True)
        main = len(strengths) // 2
    result = AttackResult.empty(subject, strengths, main, config.save_adversarial)
    with progress_bar(f"Attacking {subject.name}", result.broken.size, "example") as bar:
        if config.attack in PAPER_ATTACKS:
            paper_curve(result, attacker, attack, bar.update)
        else:
            _radius_curve(result, attacker, attack, bar.update, is_checked)
    return result, attacker


def attacker_for(subject: Subject, config: AttackConfig, threat: Threat | None = None) -> Attacker:
    """By default it works in l2, as the theory does."""
    # Much larger batches fall out of a CPU's cache, and smaller ones pay for Python.
    batch_size = config.batch_size or int(np.clip(2**18 // math.prod(subject.input_shape), 8, 1024))
    threat = threat or Threat(L2, math.inf, subject.box)
    return Attacker(subject.classifier, threat, batch_size, config.seed)


def _radius_curve(
    result: AttackResult, attacker: Attacker, attack: Attack, advance: Advance, is_checked: bool
) -> None:
    """Runs the attack up the radii, and finishes it on the way down.

    What is broken at one radius stays broken at the larger ones, and what stands there needs
    little work at the smaller ones.
    """
    going_up, going_down = not attack.is_ensemble, attack.is_ensemble  # Where the time goes.
    for positions, rows in result.subject.blocks():
        result.predictions[positions] = result.predict(rows.x)
        curve = _Curve(result, rows, result.wrong[positions])
        attacked = []
        for level, radius in enumerate(result.strengths):
            standing = np.flatnonzero(~curve.broken[level])
            if radius > 0 and len(standing):
                state = AttackState(attacker, rows[standing], radius)
                attack.run(state)
                curve.count(level, standing, state)
                attacked.append((level, standing, state))
            advance(len(positions) * going_up)
        withstood = np.zeros(len(rows), bool)
        for level, standing, state in reversed(attacked):
            attack.finish(state, withstood[standing])
            result.rejected += curve.count(level, standing, state)
            withstood[standing] = state.scores >= 0
            # The strong attack has had its second opinions. For others they only feed the checks.
            if not attack.is_ensemble and is_checked and level == result.main:
                attack.second_opinions(state)
            result.tallies[level] += state.tally
            advance(len(positions) * going_down)
        advance(len(positions) * going_down * (len(result.strengths) - len(attacked)))
        for level, (z, broken) in enumerate(zip(curve.z, curve.broken, strict=True)):
            result.record(level, positions, rows, z, broken)


class _Curve:
    """One block's worst points, and which of them are confirmed, by radius and example."""

    def __init__(self, result: AttackResult, rows: Rows, wrong: np.ndarray) -> None:
        self._result, levels = result, len(result.strengths)
        self.z, self.broken = np.stack([rows.x] * levels), np.stack([wrong] * levels)

    def count(self, level: int, examples: np.ndarray, state: AttackState) -> int:
        """Takes the state's points. Returns how many of its claims failed the check."""
        is_open = ~self.broken[level, examples]
        stands = is_open & (state.scores >= 0)
        self.z[level, examples[stands]] = state.z[stands]
        claimed = np.flatnonzero(is_open & (state.scores < 0))
        threat = state.attacker.threat.at(state.radius)
        found = claimed[self._result.confirm(state.rows[claimed], state.z[claimed], threat)]
        for z, broken in zip(self.z[level:], self.broken[level:], strict=True):
            new = found[~broken[examples[found]]]
            z[examples[new]], broken[examples[new]] = state.z[new], True
        return len(claimed) - len(found)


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
