"""The settings of SSDRL and of the baselines in its paper."""

import dataclasses
from typing import Annotated, Any

from core.ranges import (
    ABOVE_ONE,
    FRACTION,
    POSITIVE,
    POSITIVE_COUNT,
)
from flags.method_base import (
    AscentSteps,
    Epsilon,
    Gamma,
    MethodSettings,
    SemiSupervisedSettings,
    Situation,
    SoftminLambda,
    Space,
    WarmupSteps,
)
from flags.options import Option
from flags.ranges import Between, OneOf, Times

# The mean distance to aim for, in evaluation radii. Inputs that the model is sure of barely move,
# so at this mean the doubtful ones already go a whole radius.
_TARGET_SHARE = 0.5
# With a single ascent step: a longer mean, and no input beyond the evaluation radius.
_ONE_STEP_SHARE, _ONE_STEP_LEASH = 0.625, 1.6


@dataclasses.dataclass(frozen=True, kw_only=True)
class DRLSettings(MethodSettings):
    needs_no_clean_pass = True

    gamma: Gamma = 0.8
    target_radius: Annotated[
        float | None,
        Option(
            "Adapts gamma until inputs move by this mean l2 distance. Unless --gamma is given, "
            "it follows --eval_epsilon.",
            POSITIVE,
        ),
    ] = None
    leash: Annotated[float, Option("No input moves by more target radii.", ABOVE_ONE)] = 3.0
    kappa: Annotated[float, Option("Scales the ascent's step.", POSITIVE)] = 1.0
    ascent_steps: AscentSteps = 2

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        asked, usual = situation.asked, _l2_radius(situation)
        share, ascent = _TARGET_SHARE, {}
        if situation.edition > 1:
            share, ascent = _ONE_STEP_SHARE, {"ascent_steps": 1, "leash": _ONE_STEP_LEASH}
        radius = asked.get("target_radius", share * usual)
        gamma = cls.gamma * (_TARGET_SHARE / radius) ** 2
        is_fixed = situation.is_mnist or "gamma" in asked
        return {"gamma": gamma, "target_radius": None if is_fixed else radius} | ascent

    def search_space(self) -> Space:
        if self.target_radius is None:
            return {"gamma": Times(1 / 8, 4)}
        return {"target_radius": Times(1 / 3, 3)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FastSSDRLSettings(DRLSettings, SemiSupervisedSettings):
    softmin_lambda: SoftminLambda = -1.0
    warmup_steps: WarmupSteps = 100
    warp: Annotated[
        float, Option("Guesses on the plain image, and attacks a warp of this strength.", FRACTION)
    ] = 0.0
    steer: Annotated[
        bool, Option("A moving average of the network says which labels and rows count.")
    ] = False

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        defaults = super().defaults_for(situation)
        if situation.edition == 1:
            return defaults
        is_optimistic = situation.asked.get("softmin_lambda", cls.softmin_lambda) < 0
        return defaults | {"steer": is_optimistic, "warmup_steps": situation.steps // 10}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SSDRLSettings(FastSSDRLSettings):
    gamma: Gamma = 0.33
    softmin_lambda: SoftminLambda = -10.0
    label_tolerance: Annotated[
        float, Option("Skips labels whose weight is below this; 0 runs them all.", FRACTION)
    ] = 0.01
    chunk_size: Annotated[
        int, Option("(Row, label) pairs in one pass. It bounds memory.", POSITIVE_COUNT)
    ] = 128

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        """Gamma and lambda come from a search on MNIST, which says nothing about other data."""
        if situation.is_mnist:
            return super().defaults_for(situation)
        lambda_of_the_paper = {"softmin_lambda": FastSSDRLSettings.softmin_lambda}
        defaults = FastSSDRLSettings.defaults_for(situation) | lambda_of_the_paper
        if situation.asked.get("steer", defaults.get("steer")):
            defaults["label_tolerance"] = 0.5
        return defaults

    def search_space(self) -> Space:
        # From 0 up every label needs an ascent, and the paper found that much worse.
        return super().search_space() | {"softmin_lambda": OneOf(("-10", "-3", "-1", "-0.5"))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PseudoLabelSettings(SemiSupervisedSettings):
    threshold: Annotated[
        float, Option("The least probability at which a pseudo-label counts.", FRACTION)
    ] = 0.0

    def search_space(self) -> Space:
        return {"threshold": Between(0, 0.99)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class VATSettings(SemiSupervisedSettings):
    epsilon: Epsilon = 2.0
    power_iterations: Annotated[
        int, Option("Rounds of VAT's search for a direction.", POSITIVE_COUNT)
    ] = 1

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        return {"epsilon": cls.epsilon * _l2_radius(situation)}

    def search_space(self) -> Space:
        return {"epsilon": Times(1 / 3, 3)}


def _l2_radius(situation: Situation) -> float:
    """The one that the run will be judged at. The first edition always took the usual one."""
    asked = situation.asked
    is_l2 = asked.get("eval_norm", "linf" if "threat" in asked else "l2") == "l2"
    return (situation.edition > 1 and is_l2 and asked.get("eval_epsilon")) or situation.radii["l2"]


# From Python the ascent is as long as the paper's; the command's is cut for a quick run.
FULL_SSDRL = SSDRLSettings(gamma=0.5, ascent_steps=5, softmin_lambda=-1.0)
