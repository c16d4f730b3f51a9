"""Sanity checks on an evaluation: signs that the error found is far below the true one.

They follow Carlini et al. (2019), the warnings of AutoAttack (Croce and Hein, 2020) and the
indicators of attack failure of Pintor et al. (2022).
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.classifier import SMALLEST_PROBABILITY
from attacks.state import AttackState
from attacks.suite import BLACK_BOX, DOUBLED, PAPER_STEPS, Attack, attack_for
from attacks.worst_case import Found
from evaluation.attack_result import AttackResult
from evaluation.scores import beats_a_constant
from evaluation.subjects.adapters import better_pixel_scale
from evaluation.sweep import Sweep
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from threat.box import Box
from threat.threat import Threat

HAS_ROOM = "the adversary has room"
NOT_CONSTANT = "the model is not constant"
PROOFS_HOLD = "no certified point is broken"
_REPEATABLE, _RADIUS_ZERO = "repeated passes agree", "radius 0 gives the clean error"
# The other checks ask only whether the attack missed something, and a proof answers that.
_BEYOND_THE_ATTACK = HAS_ROOM, NOT_CONSTANT, PROOFS_HOLD, _REPEATABLE, _RADIUS_ZERO

_SAMPLE_SIZE = 128
_STEPS = 20
_BLACK_BOX_GAIN, _DOUBLING_GAIN = 0.002, 0.005
_NOISE = 2  # Examples by which two random attacks may differ without meaning anything.
_MASKING = (
    "The gradients mislead the attack, so the true error may be far higher. Remove steps that "
    "have no useful gradient, such as rounding, or write an attack for this defence."
)


@dataclasses.dataclass(frozen=True)
class Check:
    """`status` is "pass", "warn" or "fail". `advice` says what to do unless it passed."""

    name: str
    status: str
    detail: str
    advice: str = ""


def is_about_the_attack(check: Mapping[str, str]) -> bool:
    return check["name"] not in _BEYOND_THE_ATTACK


def overruled(check: Check) -> Check:
    """The check as it stands once every example is either proved or broken."""
    if check.status == "pass" or check.name in _BEYOND_THE_ATTACK:
        return check
    detail = f"{check.detail} That changes no figure: every example is proved or broken."
    return Check(check.name, "pass", detail)


def _check(
    name: str, detail: str, advice: str, *, warn: object = False, fail: object = False
) -> Check:
    status = "fail" if fail else "warn" if warn else "pass"
    return Check(name, status, detail, "" if status == "pass" else advice)


def check_proofs(proved: np.ndarray, broken: np.ndarray) -> Check:
    """Both are by (radius, example)."""
    name, count = PROOFS_HOLD, np.any(proved, axis=0).sum()
    if not count:
        advice = "Nothing bounds the error from above. Train with --network=lipschitz."
        return _check(name, "No point was certified, so nothing was tested.", advice, warn=True)
    clashes = np.any(proved & broken, axis=0).sum()
    return _check(
        name,
        f"{clashes} of the {count} certified examples are broken.",
        "The certificate does not describe this model. Trust neither figure, and report the bug.",
        fail=clashes,
    )


def check_gradients(attacker: Attacker, rows: Rows) -> Check:
    gradients = attacker.gradients(rows).reshape(len(rows), -1)
    useless = ~np.isfinite(gradients).all(axis=1) | ~gradients.any(axis=1)
    detail = f"{useless.sum()} of {len(rows)} examples have a gradient that is zero or not finite."
    return _check(
        "gradients exist", detail, _MASKING, warn=useless.any(), fail=useless.mean() > 0.1
    )


def check_not_constant(result: AttackResult) -> Check:
    subject, recalls, scale = result.subject, 1 - result.by_class(result.wrong), None
    advice = (
        "A model that is no better than a constant answer is robust for nothing. If a class "
        "is rare, train with --class_weights=balanced; else with more labels or a smaller radius."
    )
    if subject.space == "pixel" and not subject.card:
        positions = subject.spread_positions(_SAMPLE_SIZE)
        error = result.wrong[positions].mean()
        scale = better_pixel_scale(subject.classifier, subject.rows(positions), error)
    if scale:
        advice = f"It does far better on another scale. Pass --pixel_scale={scale}."
    return _check(
        NOT_CONSTANT,
        f"Its balanced error is {1 - recalls.mean():.1%}, and a constant answer's is "
        f"{1 - 1 / len(recalls):.1%}.",
        advice,
        warn=scale,
        fail=len(recalls) > 1 and not beats_a_constant(recalls),
    )


def checks_without_gradients(result: AttackResult, attacker: Attacker, sweep: Sweep) -> list[Check]:
    rows = result.subject.spread(_SAMPLE_SIZE)
    room = _check_room(attacker.threat.at(sweep.radii[-1]), rows)
    return [_check_repeatable(attacker, rows), room, _check_valid(result)]


def _check_repeatable(attacker: Attacker, rows: Rows) -> Check:
    first, second = (attacker.logits(rows.x) for _ in range(2))
    scale = np.nanmax(np.abs(first), initial=0)
    differs = ~np.isclose(first, second, rtol=0, atol=1e-5 * scale, equal_nan=True).all(axis=1)
    return _check(
        _REPEATABLE,
        f"The outputs of {differs.sum()} of {len(rows)} examples changed between two passes.",
        "The model is random at inference, and these attacks assume that it is not. Turn the "
        "noise off, or use an attack that averages over it. Do not cite this error.",
        fail=differs.any(),
    )


def _check_room(largest: Threat, rows: Rows) -> Check:
    warning = largest.warning(rows.x)
    detail = warning or "The largest radius is 0, or a thousandth of the inputs' range or more."
    advice = "So weak an adversary says next to nothing about robustness."
    return _check(HAS_ROOM, detail, advice, warn=warning)


def _check_valid(result: AttackResult) -> Check:
    return _check(
        "every counted example is valid",
        f"{result.rejected} of the attack's points failed the final test, and were not counted.",
        "Its points should be finite, in the ball and the box, and misclassified. The model "
        "may be random, or compute in low precision. The true error is likely higher.",
        warn=result.rejected > _NOISE,
    )


class Checks:
    """Runs short attacks of its own on a sample of the examples."""

    def __init__(
        self, result: AttackResult, attacker: Attacker, attack: Attack, sweep: Sweep
    ) -> None:
        self._result, self._attacker, self._attack = result, attacker, attack
        self._radius, self._radii = sweep.threat.radius, sweep.radii
        self._positions = result.subject.spread_positions(_SAMPLE_SIZE)
        self._rows = result.subject.rows(self._positions)
        self._wrong = result.wrong[self._positions]
        self._raw = {radius: self._pgd(radius) for radius in self._radii}
        self._one_step = self._broken(
            attacker.fgsm(self._rows, self._radius, "margin"), self._radius
        )

    def run(self) -> list[Check]:
        return [
            _check_repeatable(self._attacker, self._rows),
            self._logits(),
            check_gradients(self._attacker, self._rows),
            self._many_steps(),
            self._black_box(),
            self._monotone(),
            self._unbounded(),
            self._doubling(),
            self._radius_zero(),
            _check_room(self._attacker.threat.at(self._radii[-1]), self._rows),
            _check_valid(self._result),
        ]

    def _pgd(self, radius: float) -> np.ndarray:
        return self._broken(self._attacker.pgd(self._rows, radius, _STEPS, (2.0, 0.0)), radius)

    def _broken(self, found: Found, radius: float) -> np.ndarray:
        """The strong attack is the worst case of all that was tried, so it gets these finds too."""
        if self._attack.is_ensemble and radius > 0:
            is_valid = self._result.confirm(self._rows, found.z, self._attacker.threat.at(radius))
            self._result.add(radius, self._positions[is_valid], found.z[is_valid])
        return found.score < 0

    def _share(self, flags: np.ndarray) -> str:
        return f"{np.sum(flags)} of {len(flags)}"

    def _logits(self) -> Check:
        outputs = self._attacker.classifier.outputs
        details = {
            "logits": "The model gives logits.",
            "softmax": (
                "The model ends in a softmax or sigmoid; the logits before it were attacked."
            ),
            "probabilities": "The model gives probabilities; their logarithms were attacked.",
        }
        runner_up = np.sort(self._attacker.logits(self._rows.x), axis=1)[:, -2]
        if outputs == "softmax" and (ties := self._ties()).any():
            return _check(
                "outputs are logits",
                f"The model's outputs round to a tie on {self._share(ties)} examples.",
                "The attack follows the logits, and misses wrong answers that come from such "
                "ties. End the model in logits.",
                fail=True,
            )
        is_saturated = np.mean(runner_up <= np.log(2 * SMALLEST_PROBABILITY)) > 0.01
        return _check(
            "outputs are logits",
            details[outputs],
            "Probabilities that round to 0 hide how close an attack came. Export the logits.",
            warn=outputs == "probabilities",
            fail=outputs == "probabilities" and is_saturated,
        )

    def _ties(self) -> np.ndarray:
        """Where its two best outputs are equal, though their logits are not."""
        classifier, x = self._attacker.classifier, self._rows.x
        own, logits = np.sort(classifier.scores(x)), np.sort(self._attacker.logits(x))
        return (np.sum(own == own[:, -1:], axis=1) > 1) & (logits[:, -1] > logits[:, -2])

    def _many_steps(self) -> Check:
        one = self._wrong | self._one_step
        many = self._wrong | self._raw[self._radius]
        detail = f"One step breaks {self._share(one)}, and {_STEPS} steps break {np.sum(many)}."
        return _check("many steps beat one", detail, _MASKING, warn=one.sum() > many.sum() + _NOISE)

    def _black_box(self) -> Check:
        if self._attack.is_black_box:
            found = self._result.broken[self._result.main, self._positions]
            gained, among = int(np.sum(found & ~self._wrong & ~self._raw[self._radius])), len(found)
        else:
            gained, among = self._gained(BLACK_BOX)
        is_high = gained > _BLACK_BOX_GAIN * among
        is_strongest = self._attack.is_ensemble or self._attack.is_black_box
        return _check(
            "black box does not beat gradients",
            f"The Square attack broke {gained} of {among} examples that gradients had not.",
            _MASKING if is_strongest else "This attack is too weak here. Use --attack=strong.",
            warn=is_high,
            fail=is_high and gained > _NOISE,
        )

    def _doubling(self) -> Check:
        gained, among = self._gained(DOUBLED)
        return _check(
            "doubling the steps changes little",
            f"Twice the steps, on the closest examples, broke {gained} more of {among}.",
            "The attack has not converged. Use --attack=strong, with a higher --effort if need be.",
            warn=gained > _DOUBLING_GAIN * among,
        )

    def _gained(self, stage: str) -> tuple[int, int]:
        if self._attack.config.attack in PAPER_ATTACKS:
            return self._sample_tally[stage], len(self._rows)
        return max(tally[stage] for tally in self._result.tallies), len(self._result.predictions)

    @functools.cached_property
    def _sample_tally(self) -> collections.Counter[str]:
        """The paper's attacks ask for no second opinions, so these are asked about PGM here."""
        state = AttackState(self._attacker, self._rows, self._radius)
        state.run(
            "clean", lambda rows: self._attacker.pgm(rows, 0.0, PAPER_STEPS), state.standing()
        )
        state.run(
            "pgm",
            lambda rows: self._attacker.pgm(rows, state.radius, PAPER_STEPS),
            state.standing(),
        )
        attack_for(AttackConfig(attack="pgd", steps=PAPER_STEPS)).second_opinions(state)
        return state.tally

    def _monotone(self) -> Check:
        errors = np.array([np.sum(self._wrong | self._raw[radius]) for radius in self._radii])
        return _check(
            "error grows with the radius",
            f"PGD, run afresh at each radius, breaks {', '.join(map(str, errors))} of "
            f"{len(self._rows)}.",
            _MASKING,
            warn=np.any(np.maximum.accumulate(errors) - errors > _NOISE),
        )

    def _unbounded(self) -> Check:
        attacker, x = self._attacker, self._rows.x
        box = attacker.threat.box
        if box.is_soft or box.fixed.any():  # What holds the adversary would explain any failure.
            free = Box.of(None if box.is_soft else (box.low, box.high))
            attacker = Attacker(attacker.classifier, dataclasses.replace(attacker.threat, box=free))
        width = box.width if box.is_bounded else 10 * max(np.ptp(x), 1)
        radius = float(width) * self._attacker.threat.norm.diagonal(x[0].size)
        left = self._survivors(attacker, radius)
        return _check(
            "an unbounded attack succeeds",
            f"With the whole input range to move in, {self._share(left)} examples are still right.",
            _MASKING,
            warn=left.any(),
            fail=left.mean() > 0.05,
        )

    def _survivors(self, attacker: Attacker, radius: float) -> np.ndarray:
        state = AttackState(attacker, self._rows, radius)
        for size in (0.1, 0.01, 1.0):
            attack = functools.partial(self._from_clean, attacker, radius=radius, size=size)
            state.run_on_each_rival("unbounded", attack, most=3)
        return state.scores >= 0

    def _from_clean(self, attacker: Attacker, rows: Rows, radius: float, size: float) -> Found:
        return attacker.pgd(rows, radius, 2 * _STEPS, (size, size / 10), start=rows.x)

    def _radius_zero(self) -> Check:
        differs = self._pgd(0.0) != self._wrong
        return _check(
            _RADIUS_ZERO,
            "At radius 0 the attack and the plain model disagree on "
            f"{self._share(differs)} examples.",
            "The model's output depends on chance or on the rest of the batch. Make it "
            "deterministic.",
            warn=differs.any(),
            fail=differs.sum() > 1,
        )
