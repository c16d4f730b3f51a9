"""The attacks by name, and the two second opinions that every result has to face."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from attacks.attacker import Rows
from attacks.hunt import Hunt
from attacks.linear import is_linear
from attacks.strong import LONGEST_STEPS, exact_linear, strong
from attacks.worst_case import Found
from flags.errors import InputError

DOUBLED, BLACK_BOX = "doubled steps", "black box"

_DEFAULT_STEPS = {"strong": LONGEST_STEPS, "pgd": 40, "apgd": 100, "square": 5000}
_PGD_PATH = 2.5  # Radii that PGD's steps add up to by default (Madry et al., 2018).
_APGD_TARGETS = 9
_SECOND_OPINION_SHARE, _LEAST_SECOND_OPINIONS = 0.02, 32
_QUERIES = 300
_WORTH_GOING_ON = 0.1


@dataclasses.dataclass(frozen=True)
class Attack:
    """An attack within a radius, and its settings. None picks the attack's default."""

    name: str = "strong"
    steps: int | None = None
    restarts: int = 1
    step_size: float | None = None  # PGD's, in radii.
    loss: str | None = None  # APGD's: "cross_entropy" or "dlr"; by default one after the other.
    effort: float = 1.0

    @property
    def length(self) -> int:
        return self.steps or _DEFAULT_STEPS.get(self.name, 1)

    def run(self, hunt: Hunt) -> None:
        attacker, radius = hunt.attacker, hunt.radius
        if self.name == "strong":
            strong(hunt, self.effort)
        elif self.name == "linear":
            if not is_linear(attacker.classifier.network):
                raise InputError("The model is not a linear Keras model. Use --attack=strong.")
            exact_linear(hunt)
        else:
            for _ in range(self.restarts):
                if self.loss != "dlr":
                    hunt.run(self.name, self._kernel(hunt, self.length), np.sort(hunt.standing()))
                if self.name == "apgd" and self.loss != "cross_entropy":
                    hunt.run_on_each_rival(
                        "apgd-dlr",
                        lambda r: attacker.apgd(r, radius, self.length, "dlr"),
                        _APGD_TARGETS,
                    )

    def second_opinions(self, hunt: Hunt) -> None:
        """Gives the examples that came closest twice the steps, and then the Square attack.

        If either breaks many, the first attack was too weak or the gradients mislead, so it
        goes on to more examples for as long as it keeps breaking them.
        """
        count = math.ceil(
            self.effort * max(_SECOND_OPINION_SHARE * len(hunt.rows), _LEAST_SECOND_OPINIONS)
        )
        queries = math.ceil(self.effort * _QUERIES)
        _while_it_pays(
            hunt, DOUBLED, self._kernel(hunt, 2 * max(self.length, 5), again=True), count
        )
        _while_it_pays(
            hunt, BLACK_BOX, lambda rows: hunt.attacker.square(rows, hunt.radius, queries), count
        )

    def describe(self) -> str:
        """A phrase for a paper's account of its evaluation."""
        runs = f"{self.restarts} random start{'s' * (self.restarts > 1)}"
        losses = {"cross_entropy": "cross-entropy", "dlr": "the targeted DLR loss"}
        loss = losses[self.loss] if self.loss else " and then on ".join(losses.values())
        return {
            "strong": "the worst case for each example over an ensemble: targeted margin PGD with "
            "restarts on the (example, class) pairs that came closest in a short first run, then "
            f"APGD on cross-entropy and the gradient-free Square attack, at effort {self.effort:g}",
            "linear": "the exact attack on a linear model",
            "fgsm": "FGSM, a single gradient step",
            "pgd": (
                f"PGD on cross-entropy, with {self.length} steps of {self._size(self.length):.3g} "
                f"radii and {runs}"
            ),
            "apgd": f"APGD on {loss}, with {self.length} steps and {runs}",
            "square": f"the gradient-free Square attack, with {self.length} queries and {runs}",
        }[self.name]

    def _size(self, steps: int) -> float:
        return self.step_size or _PGD_PATH / steps

    def _kernel(self, hunt: Hunt, steps: int, again: bool = False) -> Callable[[Rows], Found]:
        attacker, radius, size = hunt.attacker, hunt.radius, self._size(steps)
        if self.name == "square":
            return lambda rows: attacker.square(rows, radius, steps)
        if self.name == "apgd":
            return lambda rows: attacker.apgd(rows, radius, steps)
        if self.name == "pgd":
            return lambda rows: attacker.pgd(rows, radius, steps, (size, size), "cross_entropy")
        if again:
            return lambda rows: attacker.pgd(rows, radius, steps, (2.0, 0.0))
        return lambda rows: attacker.fgsm(rows, radius)


def _while_it_pays(hunt: Hunt, stage: str, attack: Callable[[Rows], Found], count: int) -> None:
    waiting = hunt.standing()
    while len(waiting):
        examples, waiting = waiting[:count], waiting[count:]
        found = hunt.run(stage, attack, examples, hunt.targets[examples])
        if np.mean(found.score < 0) < _WORTH_GOING_ON:
            return
        count *= 4
