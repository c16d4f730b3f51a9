"""The settings of the methods that train against a norm ball."""

import dataclasses
from typing import Annotated, Any

from core.ranges import (
    FRACTION_TO_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_COUNT,
    one_of,
)
from flags.method_base import (
    L1,
    AscentSteps,
    Epsilon,
    MethodSettings,
    RampSteps,
    SemiSupervisedSettings,
    Situation,
    Space,
)
from flags.options import Option
from flags.ranges import Between, OneOf, Times

_L1_CHOICES = OneOf(("0", "1e-5", "1e-4", "1e-3"))
_MOST_BOUND_SHARE = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class BallSettings(MethodSettings):
    epsilon: Epsilon = 0.1
    norm: Annotated[str, Option("The training adversary's norm: linf or l2.")] = "linf"
    ascent_steps: AscentSteps = 5
    step_size: Annotated[
        float | None,
        Option(
            "Its step, in radii. Default: 2.5 / steps; with --ascent_steps=1, the fast mode, 1.25.",
            POSITIVE,
        ),
    ] = None
    ramp_steps: RampSteps = 200

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        return _threat_defaults(situation, situation.asked.get("norm", cls.norm))

    def search_space(self) -> Space:
        return {"epsilon": Times(1 / 2, 2.5)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class L1AdversarialSettings(BallSettings):
    needs_no_clean_pass = True

    l1: L1 = 0.0
    gap_examples: Annotated[
        int,
        Option(
            "Training and test rows attacked for the robust gap; a linear network takes all.",
            POSITIVE_COUNT,
        ),
    ] = 1000

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        """Muon's updates are dense, and would undo the penalty's zeros."""
        return super().defaults_for(situation) | {"optimizer": "adam"}

    def search_space(self) -> Space:
        return super().search_space() | {"l1": _L1_CHOICES}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TRADESSettings(BallSettings, SemiSupervisedSettings):
    beta: Annotated[float, Option("Weighs the divergence under attack.", NOT_NEGATIVE)] = 1.0

    def search_space(self) -> Space:
        return super().search_space() | {"beta": Times(1 / 2, 10)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RSTSettings(TRADESSettings):
    teacher_steps: Annotated[
        int, Option("Steps of plain training for the teacher.", POSITIVE_COUNT)
    ] = 1400


@dataclasses.dataclass(frozen=True, kw_only=True)
class SDPSettings(MethodSettings):
    takes_all_labels = True

    epsilon: Epsilon = 0.1
    l1: L1 = 0.0
    ramp_steps: RampSteps = 1000
    sdp_weight: Annotated[float, Option("Scales the SDP bound in the loss.", POSITIVE)] = 1.0
    sdp_loss: Annotated[
        str, Option("cross_entropy or hinge.", one_of("cross_entropy", "hinge"))
    ] = "cross_entropy"
    sdp_rank: Annotated[int, Option("The rank of the SDP's factors.", POSITIVE_COUNT)] = 8

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        training = {
            "network": "one_hidden_layer",
            "shift": 0,
            "batch_size": 256,
            "steps": 6000,
            "learning_rate": 0.002,
            "optimizer": "adam",
            "schedule": "cosine",
            "weight_average": 0.0,
            "flip": False,
            "augment": 0.0,
        }
        return _threat_defaults(situation, "linf") | training

    def search_space(self) -> Space:
        return {"sdp_weight": Between(0.3, 1.2), "l1": _L1_CHOICES}


@dataclasses.dataclass(frozen=True, kw_only=True)
class IBPSettings(SemiSupervisedSettings):
    epsilon: Epsilon = 0.1
    l1: L1 = 1e-5
    ascent_steps: AscentSteps = 1
    ramp_steps: RampSteps = 500
    bound_share: Annotated[
        float, Option("0 is adversarial training, and 1 pure interval bounds.", FRACTION_TO_ONE)
    ] = 0.05
    overshoot: Annotated[float, Option("Trains at this multiple of --epsilon.", POSITIVE)] = 1.5

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        steps = situation.asked.get("steps", 2 * situation.steps)
        training = {
            "network": "relu_cnn" if situation.rank > 1 else "mlp",
            "steps": steps,
            "ramp_steps": steps // 2,
            "warmup_steps": steps // 10,
            "teacher": "ssdrl",
            "batch_size": 16 if situation.has_unlabeled_rows else 112,
            "unlabeled_batch_size": 96,
            "augment": 0.0,
        }
        threat, usual = _threat_defaults(situation, "linf"), situation.radii["linf"]
        # Past the usual radius, a full overshoot would reach other classes, and a loose bound
        # would leave the search too much to do.
        hardness = max(threat["epsilon"] / usual, 1)
        bound = {
            "overshoot": round(1 + (cls.overshoot - 1) / hardness, 2),
            "bound_share": round(min(cls.bound_share * hardness**2, _MOST_BOUND_SHARE), 2),
        }
        return threat | training | bound

    def search_space(self) -> Space:
        return {"bound_share": Between(0.01, 0.5), "overshoot": Between(1, 2), "l1": _L1_CHOICES}


FULL_TRADES = TRADESSettings(ascent_steps=10, ramp_steps=0)


def _threat_defaults(situation: Situation, norm: str) -> dict[str, Any]:
    """Validation measures the threat that is trained against, unless told otherwise."""
    epsilon = situation.asked.get("epsilon", situation.radii.get(norm, 0.0))
    is_same = situation.asked.get("eval_norm", norm) == norm and epsilon > 0
    return {"epsilon": epsilon, "eval_norm": norm} | ({"eval_epsilon": epsilon} if is_same else {})
