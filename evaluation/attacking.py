"""Attacks a subject at each strength. Reports, predictions and validation all come here."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.columns import STARTS, search_columns
from attacks.state import AttackState
from attacks.suite import PAPER_GAMMAS, Attack, attack_for
from core.errors import InputError
from core.progress import progress_bar
from evaluation.attack_result import AttackResult
from evaluation.checks import Check, Checks, check_not_constant, checks_without_gradients
from evaluation.scores import margins_of
from evaluation.subjects.subject import Subject
from evaluation.sweep import Sweep
from evaluation.targeting import aimed, on_all_rows
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from models.networks.ramps.network import ramps_of
from theory.wasserstein import loss_and_cost
from threat.norms import L2
from threat.threat import Threat

_STEPS_FOR_THE_AUC = 20
_ROWS_TO_CHECK_TRACES = 4

Advance = Callable[[int], object]
"""Told each time that some examples are done at one strength."""


class Attacked(NamedTuple):
    result: AttackResult
    checks: list[Check]


def attack_subject(
    subject: Subject, sweep: Sweep, config: AttackConfig, is_checked: bool = False
) -> Attacked:
    """The sweep gives the norm and the radii. The subject has its own box and target."""
    if subject.target is None:
        result, checks = _attack(subject, sweep, config, is_checked, False)
    else:
        rows = np.flatnonzero(subject.labels != subject.target)
        part, checks = _attack(
            aimed(subject, rows, subject.target), sweep, config, is_checked, True
        )
        result = on_all_rows(subject, rows, part)
    return Attacked(result, [*checks, check_not_constant(result)] if is_checked else [])


def searches_columns(subject: Subject, config: AttackConfig) -> bool:
    """Gradients cannot take whole steps or change a category, and on flat ramps they vanish."""
    if not subject.box.is_plain and config.attack != "strong":
        raise InputError(
            f"--attack={config.attack} cannot keep to the steps, categories and blanks of this "
            "threat. Drop it."
        )
    classifier = subject.classifier.source or subject.classifier
    has_ramps = ramps_of(classifier.network) is not None
    return config.attack == "strong" and (has_ramps or not subject.box.is_plain)


def _attack(
    subject: Subject, sweep: Sweep, config: AttackConfig, is_checked: bool, has_a_target: bool
) -> Attacked:
    attack, sweep = attack_for(config), Sweep(subject.under(sweep.threat), sweep.radii)
    strengths, main = sweep.radii, sweep.radii.index(sweep.threat.radius)
    if attack.is_penalized:
        strengths = sorted(set(config.gamma or PAPER_GAMMAS), reverse=True)
        main = len(strengths) // 2
    result = AttackResult.empty(subject, strengths, main, config.save_adversarial)
    if not len(subject.labels):
        return Attacked(result, [])
    attacker = attacker_for(subject, config, sweep.threat)
    if not is_checked:  # As in a loop over batches, where tracing would take most of the time.
        attacker.reuse_traces(subject.spread(_ROWS_TO_CHECK_TRACES).x)
    by_columns = searches_columns(subject, config)
    with progress_bar(f"Attacking {subject.name}", result.broken.size, "example") as bar:
        if by_columns:
            _column_curve(result, attacker, config.effort, bar.update)
        elif config.attack in PAPER_ATTACKS:
            paper_curve(result, attacker, attack, bar.update)
        else:
            _radius_curve(result, attacker, attack, bar.update, is_checked)
    if not is_checked:
        return Attacked(result, [])
    if by_columns:
        return Attacked(result, checks_without_gradients(result, attacker, sweep))
    checks = Checks(result, attacker, attack, sweep).run()
    if has_a_target and attack.is_ensemble and subject.classifier.classes == 2:
        _add_least_margins(result, attacker)
    return Attacked(result, checks)


def attacker_for(subject: Subject, config: AttackConfig, threat: Threat | None = None) -> Attacker:
    """By default it works in l2, as the theory does."""
    # Much larger batches fall out of a CPU's cache, and smaller ones pay for Python.
    most = 8192 if threat and searches_columns(subject, config) else 1024
    batch_size = config.batch_size or int(np.clip(2**18 // math.prod(subject.input_shape), 8, most))
    threat = threat or Threat(L2, math.inf, subject.box)
    return Attacker(subject.classifier, threat, batch_size, config.seed)


def _column_curve(
    result: AttackResult, attacker: Attacker, effort: float, advance: Advance
) -> None:
    """With two classes it goes on below a margin of 0, since the AUC needs the worst scores."""
    subject, levels = result.subject, len(result.strengths)
    ranks_rows, starts = subject.classifier.classes == 2, math.ceil(effort * STARTS)
    all_margins = np.zeros(result.broken.shape)
    for positions, rows in subject.blocks():
        result.predictions[positions] = result.predict(rows.x)
        z, broken = rows.x.copy(), result.wrong[positions]
        margins = _margins(attacker, rows, rows.x, np.arange(len(rows)))
        for level in range(levels):
            threat = attacker.threat.at(result.strengths[level])
            tried = np.flatnonzero(ranks_rows | ~broken)
            score = functools.partial(_margins, attacker, rows[tried])
            # Only the main radius gets every start.
            count = starts if level == result.main else math.ceil(starts / STARTS)
            found = search_columns(score, rows.x[tried], threat, attacker.random, count)
            is_valid = threat.allows(rows.x[tried], found.z)
            result.rejected += int(np.sum(~is_valid))
            is_worse = is_valid & (found.score < margins[tried])
            worse = tried[is_worse]
            z[worse], margins[worse] = found.z[is_worse], found.score[is_worse]
            broken[worse] |= result.confirm(rows[worse], z[worse], threat)
            result.record(level, positions, rows, z, broken)
            all_margins[level, positions] = margins
            advance(len(positions))
    result.margins = all_margins if ranks_rows else None


def _margins(attacker: Attacker, rows: Rows, z: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return margins_of(attacker.logits(z), rows.labels[numbers]) if len(z) else np.zeros(0)


def _add_least_margins(result: AttackResult, attacker: Attacker) -> None:
    """An attack stops once an example is broken, and the AUC needs its worst score."""
    result.margins = np.zeros(result.broken.shape)
    for positions, rows in result.subject.blocks():
        least = _margins(attacker, rows, rows.x, np.arange(len(rows)))
        for level, radius in enumerate(result.strengths):
            z = attacker.pgd(rows, radius, _STEPS_FOR_THE_AUC, (1.0, 0.1), start=rows.x).z
            is_found = result.confirm(rows, z, attacker.threat.at(radius))
            result.add(radius, positions[is_found], z[is_found])
            least = np.minimum(least, _margins(attacker, rows, z, np.arange(len(rows))))
            least = np.where(result.broken[level, positions], np.minimum(least, -1e-9), least)
            result.margins[level, positions] = least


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
