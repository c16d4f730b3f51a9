"""Finds a setting's value: what was given, else the table of defaults, else a signature."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from core.defaults import CASES, DEFAULTS, ELSE, Formula


class Facts(NamedTuple):
    """What defaults may know of the data and the network. Unless told, they assume MNIST.

    Attributes:
        fixed: how many features no adversary may move.
        available_labels: the labelled rows that training and validation may share.
        validation_part: the labelled rows that the data itself sets aside for validation.
        labeled, unlabeled: the training rows, after the split.
        radii: the data's usual radius in the input space, by norm.
        network: "new", "trained" or "backbone".
        known_classes: those of a network that robustlab trained.
        is_single_step: the caller makes the batches and runs the loop.
    """

    shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    fixed: int = 0
    is_pixels: bool = True
    is_own_data: bool = False
    has_threat_file: bool = False
    available_labels: int = 60_000
    validation_part: int = 0
    labeled: int = 1000
    unlabeled: int = 59_000
    radii: Mapping[str, float] = {"l2": 1.0, "linf": 0.1}
    mirrors_look_alike: bool = False
    network: str = "new"
    has_convolutions: bool = True
    has_relus: bool = False
    is_lipschitz: bool = False
    looks_inputs_up: bool = False
    fits_classes: bool = True
    known_classes: tuple[str, ...] = ()
    is_searched: bool = False
    is_single_step: bool = False

    @property
    def kind(self) -> str:
        if len(self.shape) < 3:
            return "series" if len(self.shape) == 2 else "table"
        return "grey" if self.shape[-1] == 1 else "colour"


class Signature(NamedTuple):
    """What a method's class says of itself.

    Attributes:
        family: its name and those of its base classes, as in ("rst", "trades", "method").
        defaults: of its constructor's arguments. None leaves one to the table.
        ball_norm: if it trains against a norm ball, that norm unless it is given another.
    """

    family: tuple[str, ...]
    defaults: Mapping[str, Any]
    uses_unlabeled: bool = True
    ball_norm: str | None = None


class Resolver:
    """Has each setting as an attribute, which is worked out when it is first asked for.

    Attributes:
        reasons: for each default that was asked for, the case and the formula behind it.
    """

    def __init__(self, given: Mapping[str, Any], facts: Facts, signature: Signature) -> None:
        self.given, self.facts, self.signature = given, facts, signature
        self.reasons: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        value = self.given[name] if name in self.given else self._default(name)
        setattr(self, name, value)
        return value

    @property
    def ball_norm(self) -> str | None:
        return self.signature.ball_norm and self.given.get("norm", self.signature.ball_norm)

    def _default(self, name: str) -> Any:
        for case, value in DEFAULTS.get(name, {}).items():
            if CASES[case](self) if case in CASES else case in (ELSE, *self.signature.family):
                words = f": {value.words}" if isinstance(value, Formula) else ""
                self.reasons[name] = f"default{f' with {case}' * bool(case)}{words}"
                return value.value(self) if isinstance(value, Formula) else value
        self.reasons[name] = "default"
        return self.signature.defaults[name]
