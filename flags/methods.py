"""The flags that only some methods take. Each is an argument of the same name to their classes."""

import ast
import dataclasses
from typing import Annotated, Any

from core.errors import InputError
from core.facts import Signature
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
from core.words import NO_TEACHER, OWN_TEACHER, SPREADING, TREES
from flags.data import BEST_BACKBONE, absolute, read_model_name
from flags.options import Option, flags_of, read_number_or_none

_UNUSED: Any = None
_TEACHERS = NO_TEACHER, OWN_TEACHER, SPREADING, TREES
_FOR_UNLABELED_ROWS = "unlabeled_batch_size", "warmup_steps", "weighting", "teacher"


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
class MethodSettings:
    """A flag that the run's method does not take is None."""

    unlabeled_batch_size: Annotated[int, Option("Unlabelled rows in a batch.", POSITIVE_COUNT)] = (
        _UNUSED
    )
    warmup_steps: Annotated[
        int, Option("The first steps, which ignore unlabelled rows.", COUNT)
    ] = _UNUSED
    weighting: Annotated[
        str,
        Option(
            "Weighs the labelled and the unlabelled mean: equal, or by their shares of the data.",
            one_of("equal", "shares"),
        ),
    ] = _UNUSED
    teacher: Annotated[
        str,
        Option(
            "Labels the unlabelled rows first: a finished run, a backbone as in "
            f"{BEST_BACKBONE}, ssdrl to train one, trees or spreading for a table, or none.",
            read=lambda text: text if text in _TEACHERS else read_model_name(text),
        ),
    ] = _UNUSED
    prior_temperature: Annotated[
        float,
        Option(
            "At 1 the softmin weighs each label by the teacher's probability. 0 takes its labels.",
            NOT_NEGATIVE,
        ),
    ] = _UNUSED
    gamma: Annotated[
        float, Option("The penalty on moving an input; smaller is a stronger adversary.", POSITIVE)
    ] = _UNUSED
    target_radius: Annotated[
        float | None,
        Option(
            "Adapts gamma until inputs move by this mean l2 distance; none keeps it fixed.",
            POSITIVE,
            read=read_number_or_none,
        ),
    ] = _UNUSED
    leash: Annotated[float, Option("The largest move, in target radii.", ABOVE_ONE)] = _UNUSED
    proved_phi: Annotated[
        bool, Option("Minimises a certified bound on the adversarial loss, with no ascent.")
    ] = _UNUSED
    kappa: Annotated[float, Option("Scales the ascent's step.", POSITIVE)] = _UNUSED
    ascent_steps: Annotated[int, Option("The steps of the training adversary.", COUNT)] = _UNUSED
    softmin_lambda: Annotated[
        float,
        Option(
            "How the softmin weighs labels: -inf takes the best, 0 the mean, inf the worst.", NUMBER
        ),
    ] = _UNUSED
    steer: Annotated[
        bool,
        Option(
            "Takes a prior over labels from a moving average of the network. --nosteer gives "
            "the paper's objective."
        ),
    ] = _UNUSED
    label_tolerance: Annotated[
        float, Option("Skips labels whose weight is below this; 0 runs them all.", FRACTION)
    ] = _UNUSED
    chunk_size: Annotated[
        int, Option("(Row, label) pairs in one pass. It bounds memory.", POSITIVE_COUNT)
    ] = _UNUSED
    threshold: Annotated[
        float, Option("The least probability at which a pseudo-label counts.", FRACTION)
    ] = _UNUSED
    epsilon: Annotated[float, Option("The radius of the training adversary.", NOT_NEGATIVE)] = (
        _UNUSED
    )
    power_iterations: Annotated[
        int, Option("Rounds of VAT's search for a direction.", POSITIVE_COUNT)
    ] = _UNUSED
    norm: Annotated[str, Option("The training adversary's norm: linf or l2.")] = _UNUSED
    step_size: Annotated[float, Option("The training adversary's step, in radii.", POSITIVE)] = (
        _UNUSED
    )
    ramp_steps: Annotated[
        int, Option("The adversary grows to full strength over these steps.", COUNT)
    ] = _UNUSED
    l1: Annotated[
        float, Option("Weighs the l1 norm of the kernels; for sdp, of the first.", NOT_NEGATIVE)
    ] = _UNUSED
    gap_examples: Annotated[
        int,
        Option(
            "Training and test rows attacked for the robust gap; a linear network takes all.",
            POSITIVE_COUNT,
        ),
    ] = _UNUSED
    beta: Annotated[float, Option("Weighs the divergence under attack.", NOT_NEGATIVE)] = _UNUSED
    teacher_steps: Annotated[
        int, Option("Steps of plain training for the teacher.", POSITIVE_COUNT)
    ] = _UNUSED
    sdp_weight: Annotated[float, Option("Scales the SDP bound in the loss.", POSITIVE)] = _UNUSED
    sdp_loss: Annotated[
        str,
        Option(
            "The loss on the worst-case logits: cross_entropy or hinge.",
            one_of("cross_entropy", "hinge"),
        ),
    ] = _UNUSED
    sdp_rank: Annotated[int, Option("The rank of the SDP's factors.", POSITIVE_COUNT)] = _UNUSED
    bound_share: Annotated[
        float, Option("0 is adversarial training, and 1 pure interval bounds.", FRACTION_TO_ONE)
    ] = _UNUSED
    overshoot: Annotated[float, Option("Trains at this multiple of --epsilon.", POSITIVE)] = _UNUSED
    method_args: Annotated[
        str,
        Option(
            "The constructor's arguments, such as \"beta=2, mode='fast'\".", read=_checked_keywords
        ),
    ] = _UNUSED


METHOD_FLAGS = flags_of(MethodSettings)


def flags_taken(signature: Signature) -> list[str]:
    """Its constructor's arguments, and what says how the run feeds it unlabelled rows."""
    taken = set(signature.defaults) - set(_FOR_UNLABELED_ROWS)
    if signature.uses_unlabeled:
        taken.update(_FOR_UNLABELED_ROWS)
    if "ssdrl" in signature.family:
        taken.add("prior_temperature")
    return [name for name in METHOD_FLAGS if name in taken]


def is_own_method(method: str) -> bool:
    return ":" in method


def read_method(text: str) -> str:
    """A built-in method's name, which the registry checks, or `file.py:Class`."""
    file, _, name = text.rpartition(":")
    if not name.isidentifier() or (file and not file.endswith(".py")):
        raise InputError(
            f"--method={text} must be a name such as ssdrl, or your own as my_file.py:MyMethod."
        )
    return f"{absolute(file)}:{name}" if file else name
