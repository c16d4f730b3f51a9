"""One dataclass of settings for each method.

A field is a flag, and an argument of the same name to the method's class. The defaults written
here suit MNIST in [0, 1] pixels; `defaults_for` moves them to other data. A class's constructor
takes its defaults from here too.
"""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from core.errors import InputError
from core.ranges import (
    ABOVE_ONE,
    COUNT,
    FRACTION,
    FRACTION_TO_ONE,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    POSITIVE_COUNT,
    one_of,
)
from flags.data import absolute, read_model_name
from flags.options import Option
from flags.ranges import Between, OneOf, Range, Times

# The mean distance to aim for, in evaluation radii. Inputs that the model is sure of barely move,
# so at this mean the doubtful ones already go a whole radius.
_TARGET_SHARE = 0.5
# With a single ascent step: a longer mean, and no input beyond the evaluation radius.
_ONE_STEP_SHARE, _ONE_STEP_LEASH = 0.625, 1.6
_L1_CHOICES = OneOf(("0", "1e-5", "1e-4", "1e-3"))

OWN_TEACHER, NO_TEACHER = "ssdrl", "none"

Epsilon = Annotated[float, Option("The radius of the training adversary.", NOT_NEGATIVE)]
AscentSteps = Annotated[int, Option("The steps of the training adversary.", COUNT)]
WarmupSteps = Annotated[int, Option("The first steps, which ignore unlabelled rows.", COUNT)]
RampSteps = Annotated[int, Option("The adversary grows to full strength over these steps.", COUNT)]
Gamma = Annotated[
    float, Option("The price of moving an input; smaller is a stronger adversary.", POSITIVE)
]
SoftminLambda = Annotated[
    float, Option("-inf trusts the best label, 0 averages, inf fears the worst.", NUMBER)
]
L1 = Annotated[
    float, Option("Weighs the l1 norm of the kernels; for sdp, of the first.", NOT_NEGATIVE)
]

Space = dict[str, Range | Times]


class Situation(NamedTuple):
    """What a method's defaults may depend on."""

    asked: Mapping[str, Any]
    radii: dict[str, float]  # The usual radius of this data and input space, by norm.
    is_mnist: bool  # Only the first edition of the defaults knows a data set by its name.
    edition: int
    steps: int
    rank: int  # Of one input: 1 for a table, 2 for a series, 3 for an image.
    has_unlabeled_rows: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodSettings:
    takes_all_labels: ClassVar[bool] = False  # By default, in place of 1,000.
    of_the_run: ClassVar = {
        "unlabeled_batch_size",
        "weighting",
        "gap_examples",
        "teacher_steps",
        "teacher",
    }

    def arguments(self) -> dict[str, Any]:
        """Those for the class's constructor."""
        values = dataclasses.asdict(self)
        own = read_keywords(values.pop("method_args", ""))
        return {name: values[name] for name in values if name not in self.of_the_run} | own

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        """Defaults for this method's flags, and for any other flag of train.py."""
        return {}

    def search_space(self) -> Space:
        """What tune.py varies, beside the learning rate."""
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SemiSupervisedSettings(MethodSettings):
    unlabeled_batch_size: Annotated[int, Option("Unlabelled rows in a batch.", POSITIVE_COUNT)] = 64
    warmup_steps: WarmupSteps = 0
    weighting: Annotated[
        str,
        Option(
            "Weighs the labelled and the unlabelled mean: equal, or by their shares of the data.",
            one_of("equal", "shares"),
        ),
    ] = "equal"
    teacher: Annotated[
        str | None,
        Option(
            "Labels the unlabelled rows first: a finished run, a backbone as in "
            "hf://timm/resnet18.a1_in1k, ssdrl to train one, or none.",
            read=lambda text: text if text in (OWN_TEACHER, NO_TEACHER) else read_model_name(text),
        ),
    ] = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class DRLSettings(MethodSettings):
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
        asked, usual = situation.asked, situation.radii["l2"]
        share, ascent = _TARGET_SHARE, {}
        if situation.edition > 1:
            is_l2 = asked.get("eval_norm", "linf" if "threat" in asked else "l2") == "l2"
            usual = (is_l2 and asked.get("eval_epsilon")) or usual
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
        return {"epsilon": cls.epsilon * situation.radii["l2"]}

    def search_space(self) -> Space:
        return {"epsilon": Times(1 / 3, 3)}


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
    ] = 0.3
    overshoot: Annotated[float, Option("Trains at this multiple of --epsilon.", POSITIVE)] = 1.25

    @classmethod
    def defaults_for(cls, situation: Situation) -> dict[str, Any]:
        steps = situation.asked.get("steps", 2 * situation.steps)
        training = {
            "network": "relu_cnn" if situation.rank > 1 else "mlp",
            "steps": steps,
            "ramp_steps": steps // 3,
            "warmup_steps": steps // 10,
            "teacher": "ssdrl",
            "batch_size": 16 if situation.has_unlabeled_rows else 112,
            "unlabeled_batch_size": 96,
            "augment": 0.0,
        }
        return _threat_defaults(situation, "linf") | training

    def search_space(self) -> Space:
        return {"bound_share": Times(1 / 6, 3), "overshoot": Between(1, 2), "l1": _L1_CHOICES}


# From Python the ascents are as long as the papers'; the command's are cut for a quick run.
FULL_SSDRL = SSDRLSettings(gamma=0.5, ascent_steps=5, softmin_lambda=-1.0)
FULL_TRADES = TRADESSettings(ascent_steps=10, ramp_steps=0)


def _threat_defaults(situation: Situation, norm: str) -> dict[str, Any]:
    """Validation measures the threat that is trained against, unless told otherwise."""
    epsilon = situation.asked.get("epsilon", situation.radii.get(norm, 0.0))
    is_same = situation.asked.get("eval_norm", norm) == norm and epsilon > 0
    return {"epsilon": epsilon, "eval_norm": norm} | ({"eval_epsilon": epsilon} if is_same else {})


def read_keywords(text: str) -> dict[str, Any]:
    """Reads `beta=2, mode="fast"`. Only literals are allowed: nothing is run."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args and all(k.arg for k in call.keywords):
            return {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"--method_args={text} must look like \"beta=2, mode='fast'\".")


def _checked_keywords(text: str) -> str:
    read_keywords(text)
    return text


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnMethodSettings(SemiSupervisedSettings):
    # For a subclass of the methods that have these flags.
    gap_examples: ClassVar = L1AdversarialSettings.gap_examples
    teacher_steps: ClassVar = RSTSettings.teacher_steps

    method_args: Annotated[
        str,
        Option(
            "The constructor's arguments, such as \"beta=2, mode='fast'\".", read=_checked_keywords
        ),
    ] = ""


METHOD_SETTINGS: dict[str, type[MethodSettings]] = {
    "ssdrl": SSDRLSettings,
    "fast_ssdrl": FastSSDRLSettings,
    "drl": DRLSettings,
    "pseudo_label": PseudoLabelSettings,
    "vat": VATSettings,
    "erm": MethodSettings,
    "l1_adversarial": L1AdversarialSettings,
    "sdp": SDPSettings,
    "ibp": IBPSettings,
    "trades": TRADESSettings,
    "rst": RSTSettings,
}


def settings_class(method: str) -> type[MethodSettings]:
    return METHOD_SETTINGS.get(method, OwnMethodSettings)


def read_method(text: str) -> str:
    if text in METHOD_SETTINGS:
        return text
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(
            f"--method={text} is unknown. Choose from {', '.join(METHOD_SETTINGS)}, "
            "or name your own as my_file.py:MyMethod."
        )
    return f"{absolute(file)}:{name}"
