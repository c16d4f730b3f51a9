"""The attacks by name, and the two second opinions that every result has to face."""

import functools
import math
from collections.abc import Callable

import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.state import AttackState
from attacks.strong import LONGEST_STEPS, QUERIES, exact_linear, opening, polish, strong
from attacks.worst_case import Found
from core.errors import InputError
from flags.evaluation import ATTACKS, AttackConfig
from graph.reading import is_linear

DOUBLED, BLACK_BOX = "doubled steps", "black box"
PAPER_STEPS = 15  # Of either attack of Najafi et al., in evaluation.
PAPER_GAMMAS = (20.0, 10.0, 5.0, 2.0, 1.0, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)

_PGD_PATH = 2.5  # Radii that PGD's steps add up to by default (Madry et al., 2018).
_APGD_TARGETS = 9
_SECOND_OPINION_SHARE, _LEAST_SECOND_OPINIONS = 0.02, 32
_WORTH_GOING_ON = 0.1


class Attack:
    """An attack with its settings. Each reads only those that are meant for it."""

    words: str
    usual_steps = 1
    is_ensemble = False  # Whatever the second opinions and the checks break counts too.
    is_black_box = False
    is_penalized = False  # Its strength is a gamma, and no radius.

    def __init__(self, config: AttackConfig) -> None:
        self.config, self.steps = config, config.steps or self.usual_steps

    def once(self, attacker: Attacker, rows: Rows, strength: float, steps: int) -> Found:
        """One run. For an attack that has no steps, the one that checks it with more."""
        return attacker.pgd(rows, strength, steps, (2.0, 0.0))

    def run(self, state: AttackState) -> None:
        for _ in range(self.config.restarts):
            self._from_one_start(state)

    def finish(self, state: AttackState, withstood: np.ndarray) -> None:
        """After `run` at every radius. `withstood` marks those that stood at a larger one."""

    def second_opinions(self, state: AttackState) -> None:
        """Gives the examples that came closest twice the steps, and then the Square attack.

        If either breaks many, the first attack was too weak or the gradients mislead, so it
        goes on to more examples for as long as it keeps breaking them.
        """
        count, queries = self._closest_count(state), math.ceil(self.config.effort * QUERIES)
        square = functools.partial(state.attacker.square, radius=state.radius, queries=queries)
        _while_it_pays(state, DOUBLED, self._on(state, 2 * max(self.steps, 5)), count)
        _while_it_pays(state, BLACK_BOX, square, count)

    def describe(self) -> str:
        """A phrase for a paper's account of its evaluation."""
        return self.words.format(self=self)

    @property
    def starts(self) -> str:
        return f"{self.config.restarts} random start{'s' * (self.config.restarts > 1)}"

    def _closest_count(self, state: AttackState) -> int:
        share = max(_SECOND_OPINION_SHARE * len(state.rows), _LEAST_SECOND_OPINIONS)
        return math.ceil(self.config.effort * share)

    def _from_one_start(self, state: AttackState) -> None:
        state.run(self.config.attack, self._on(state, self.steps), np.sort(state.standing()))

    def _on(self, state: AttackState, steps: int) -> Callable[[Rows], Found]:
        return lambda rows: self.once(state.attacker, rows, state.radius, steps)


class _Strong(Attack):
    usual_steps, is_ensemble = LONGEST_STEPS, True
    words = (
        "the worst case for each example over an ensemble: targeted margin PGD with restarts on "
        "the (example, class) pairs that came closest in a short first run, then APGD on "
        "cross-entropy and the gradient-free Square attack, at effort {self.config.effort:g}"
    )

    def run(self, state: AttackState) -> None:
        opening(state)

    def finish(self, state: AttackState, withstood: np.ndarray) -> None:
        """What withstood all stages at a larger radius is spared, but for the closest examples.

        If one of those breaks here, the larger radius proved nothing, and none is spared.
        """
        standing = state.standing()
        tried, others = np.split(standing[withstood[standing]], [self._closest_count(state)])
        state.spared[others] = True
        self._all_stages(state)
        state.spared[others] = False
        if len(others) and np.any(state.scores[tried] < 0):
            self._all_stages(state)

    def _all_stages(self, state: AttackState) -> None:
        strong(state, self.config.effort)
        self.second_opinions(state)
        polish(state, self.config.effort)


class _Linear(Attack):
    words = "the exact attack on a linear model"

    def run(self, state: AttackState) -> None:
        if not is_linear(state.attacker.classifier.network, state.rows.x.shape[1:]):
            raise InputError("The model is not a linear Keras model. Use --attack=strong.")
        exact_linear(state)


class _Fgsm(Attack):
    words = "FGSM, a single gradient step"

    def run(self, state: AttackState) -> None:
        state.run("fgsm", lambda rows: state.attacker.fgsm(rows, state.radius), state.standing())


class _Pgd(Attack):
    usual_steps = 40

    def once(self, attacker: Attacker, rows: Rows, strength: float, steps: int) -> Found:
        size = self.config.step_size or _PGD_PATH / steps
        return attacker.pgd(rows, strength, steps, (size, size), "cross_entropy")

    def describe(self) -> str:
        size = self.config.step_size or _PGD_PATH / self.steps
        steps = f"{self.steps} steps of {size:.3g} radii"
        return f"PGD on cross-entropy, with {steps} and {self.starts}"


class _Apgd(Attack):
    usual_steps = 100

    def once(self, attacker: Attacker, rows: Rows, strength: float, steps: int) -> Found:
        return attacker.apgd(rows, strength, steps)

    def _from_one_start(self, state: AttackState) -> None:
        if self.config.loss != "dlr":
            super()._from_one_start(state)
        if self.config.loss != "cross_entropy":
            dlr = functools.partial(
                state.attacker.apgd, radius=state.radius, steps=self.steps, loss="dlr"
            )
            state.run_on_each_rival("apgd-dlr", dlr, _APGD_TARGETS)

    def describe(self) -> str:
        losses = {"cross_entropy": "cross-entropy", "dlr": "the targeted DLR loss"}
        loss = losses.get(self.config.loss or "", " and then on ".join(losses.values()))
        return f"APGD on {loss}, with {self.steps} steps and {self.starts}"


class _Square(Attack):
    usual_steps, is_black_box = 5000, True
    words = "the gradient-free Square attack, with {self.steps} queries and {self.starts}"

    def once(self, attacker: Attacker, rows: Rows, strength: float, steps: int) -> Found:
        return attacker.square(rows, strength, steps)


class _Pgm(Attack):
    usual_steps = PAPER_STEPS
    words = "the projected gradient method of Najafi et al. (2019), with {self.steps} steps"

    def once(self, attacker: Attacker, rows: Rows, strength: float, steps: int) -> Found:
        return attacker.pgm(rows, strength, steps)


class _Wasserstein(Attack):
    usual_steps, is_penalized = PAPER_STEPS, True
    words = (
        "the Wasserstein ascent of Najafi et al. (2019), with {self.steps} steps and kappa "
        "{self.config.kappa:g}"
    )

    def once(self, attacker: Attacker, rows: Rows, strength: float, steps: int) -> Found:
        return attacker.wasserstein(rows, strength, steps, self.config.kappa or 1.0)


_KINDS = _Strong, _Fgsm, _Pgd, _Apgd, _Square, _Linear, _Pgm, _Wasserstein
_ATTACKS = dict(zip(ATTACKS, _KINDS, strict=True))


def attack_for(config: AttackConfig) -> Attack:
    return _ATTACKS[config.attack](config)


def _while_it_pays(
    state: AttackState, stage: str, attack: Callable[[Rows], Found], count: int
) -> None:
    waiting = state.standing()
    while len(waiting):
        examples, waiting = waiting[:count], waiting[count:]
        found = state.run(stage, attack, examples, state.targets[examples])
        if np.mean(found.score < 0) < _WORTH_GOING_ON:
            return
        count *= 4
