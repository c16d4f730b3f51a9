"""What the settings of all methods share.

A field is a flag, and an argument of the same name to the method's class. The defaults written
there suit MNIST in [0, 1] pixels; `defaults_for` moves them to other data. A class's constructor
takes its defaults from there too.
"""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from core.errors import InputError
from core.ranges import (
    COUNT,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    POSITIVE_COUNT,
    one_of,
)
from flags.data import read_model_name
from flags.options import Option
from flags.ranges import Range, Times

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
    # Whether its loss looks at attacked inputs alone. Passes that are set against each other
    # must share the statistics of batch norm.
    needs_no_clean_pass: ClassVar[bool] = False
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


def read_keywords(text: str) -> dict[str, Any]:
    """Reads `beta=2, mode="fast"`. Only literals are allowed: nothing is run."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args and all(k.arg for k in call.keywords):
            return {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"--method_args={text} must look like \"beta=2, mode='fast'\".")
