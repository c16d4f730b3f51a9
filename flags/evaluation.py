"""The flags of eval.py."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from core.errors import InputError
from core.ranges import NOT_NEGATIVE, PIXEL_SCALE, POSITIVE, POSITIVE_COUNT, SEED, Rule, one_of
from flags.data import DataConfig, absolute, check_paths, existing_path, split_paths
from flags.help import describe, full_help, show_help_if_asked, wants_full_help
from flags.options import Option, flags_of, values_for
from flags.parsing import parse, parse_keywords

ATTACKS = ("strong", "fgsm", "pgd", "apgd", "square", "linear", "pgm", "wasserstein")
PAPER_ATTACKS = ("pgm", "wasserstein")
CERTIFICATES = ("ramps", "lipschitz", "linear", "sdp", "lemma_1", "crown", "beta_crown")

_SUMMARY = """
Attacks a model, checks the result, and writes report.html and report.json.

    python eval.py --model=runs/ssdrl          (installed: robustlab eval --model=runs/ssdrl)
"""
_COMMON = (
    *("model", "dataset", "norm", "epsilon", "examples", "certify"),
    *("target", "max_certified_error", "min_certified_recall", "out"),
)
_SHARE = Rule("a fraction from 0 to 1, as in 0.05 for 5%", lambda share: 0 <= share <= 1)
_USED_BY = {
    "epsilon": tuple(name for name in ATTACKS if name != "wasserstein"),
    "certify": tuple(name for name in ATTACKS if name != "wasserstein"),
    "effort": ("strong",),
    "steps": ("pgd", "apgd", "square", *PAPER_ATTACKS),
    "restarts": ("pgd", "apgd", "square"),
    "step_size": ("pgd",),
    "loss": ("apgd",),
    "gamma": ("wasserstein",),
    "kappa": ("wasserstein",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackConfig:
    """How to attack. These are also the keyword arguments of `robustlab.evaluate`."""

    attack: Annotated[str, Option(f"{', '.join(ATTACKS)}.", one_of(*ATTACKS))] = "strong"
    norm: Annotated[
        str | None, Option("linf or l2. Default: the run's --eval_norm, else linf.")
    ] = None
    epsilon: Annotated[
        tuple[float, ...],
        Option(
            "Radii, such as 0.1,8/255. Default: a range around the run's --eval_epsilon.",
            NOT_NEGATIVE,
        ),
    ] = ()
    certify: Annotated[bool, Option("Adds the certified error, and both papers' bounds.")] = False
    certify_seconds: Annotated[
        float | None,
        Option(
            "The verifier's time for each example. Default: half a minute, shared among them.",
            NOT_NEGATIVE,
        ),
    ] = None
    certificate: Annotated[
        str | None,
        Option(
            f"Uses only this verifier: {', '.join(CERTIFICATES)}. Default: the best that apply.",
            one_of(*CERTIFICATES),
        ),
    ] = None
    target: Annotated[
        str | None, Option("The class that the attacker wants. Default: the run's. Empty: any.")
    ] = None
    class_names: Annotated[
        tuple[str, ...],
        Option("The classes of your own model's outputs, in order. Default: sorted."),
    ] = ()
    effort: Annotated[float, Option("Multiplies the strong attack's budget.", POSITIVE)] = 1.0
    steps: Annotated[
        int | None,
        Option(
            "The attack's steps. Default: pgd 40, apgd 100, square 5000, pgm and wasserstein 15.",
            POSITIVE_COUNT,
        ),
    ] = None
    restarts: Annotated[int, Option("Random starts of pgd, apgd or square.", POSITIVE_COUNT)] = 1
    step_size: Annotated[
        float | None, Option("pgd's step, in radii. Default: 2.5 / steps.", POSITIVE)
    ] = None
    loss: Annotated[
        str | None,
        Option("apgd's loss: cross_entropy or dlr. Default: both.", one_of("cross_entropy", "dlr")),
    ] = None
    gamma: Annotated[
        tuple[float, ...],
        Option("The Wasserstein attack's penalties. Default: 20 down to 0.01.", POSITIVE),
    ] = ()
    kappa: Annotated[
        float | None,
        Option("Scales the Wasserstein attack's step. Default: the run's, else 1.", POSITIVE),
    ] = None
    input_space: Annotated[
        str | None,
        Option("pixel attacks a signed or zca run in [0, 1] pixels instead.", one_of("pixel")),
    ] = None
    pixel_scale: Annotated[
        str,
        Option("What the model expects: unit, signed, bytes, torch or caffe.", PIXEL_SCALE),
    ] = "unit"
    examples: Annotated[
        int | None, Option("How many test examples to attack. Default: all.", POSITIVE_COUNT)
    ] = None
    first: Annotated[
        bool, Option("Takes the first --examples, even if the data's order is not random.")
    ] = False
    batch_size: Annotated[
        int | None, Option("Rows in one pass. Default: suits the inputs' size.", POSITIVE_COUNT)
    ] = None
    seed: Annotated[int, Option("Decides the random starts and the sample.", SEED)] = 0
    save_adversarial: Annotated[
        bool, Option("Keeps the attacked inputs, as floats, for adversarial.npz.")
    ] = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandFlags:
    model: Annotated[
        tuple[str, ...],
        Option(
            "A run folder, a .keras, .h5 or .onnx file, or a SavedModel. Several are compared.",
            read=existing_path,
            split=split_paths,
        ),
    ] = ()
    bounds: Annotated[
        tuple[float, ...],
        Option("low,high of the inputs, or -inf,inf. Default: the model's own, or 0,1 for images."),
    ] = ()
    max_robust_error: Annotated[
        float | None,
        Option(
            "Ends with status 3 unless the attacked error is below this, with 95% confidence.",
            _SHARE,
        ),
    ] = None
    max_certified_error: Annotated[
        float | None,
        Option(
            "Ends with status 3 unless the certified error is below this. It implies --certify.",
            _SHARE,
        ),
    ] = None
    min_robust_recall: Annotated[
        float | None,
        Option("Ends with status 3 unless each attacked class's recall is above this.", _SHARE),
    ] = None
    min_certified_recall: Annotated[
        float | None,
        Option(
            "Ends with status 3 unless the certified recall is above this. It implies --certify.",
            _SHARE,
        ),
    ] = None
    out: Annotated[
        str | None,
        Option(
            "The report's folder. Default: in the run folder, or under reports/.", read=absolute
        ),
    ] = None

    @property
    def limits(self) -> dict[str, float]:
        """The gate's, by the figure that they limit."""
        limits = {
            "robust_error": self.max_robust_error,
            "certified_error": self.max_certified_error,
            "robust_recall": self.min_robust_recall,
            "certified_recall": self.min_certified_recall,
        }
        return {key: limit for key, limit in limits.items() if limit is not None}


EVAL_FLAGS = flags_of(CommandFlags, AttackConfig, DataConfig)


class EvalRequest(NamedTuple):
    """`data` holds those of the data's flags that were given. A run supplies the others."""

    command: CommandFlags
    config: AttackConfig
    data: dict[str, Any]


def parse_eval(argv: Sequence[str]) -> EvalRequest:
    dataset = dataclasses.replace(EVAL_FLAGS["dataset"], default="the run's, else mnist_sample")
    shown = EVAL_FLAGS | {"dataset": dataset}
    show_help_if_asked(argv, _SUMMARY, describe(shown, *_COMMON))
    if wants_full_help(argv):
        groups = {"Model": CommandFlags, "Attack": AttackConfig, "Data": DataConfig}
        raise full_help(_SUMMARY, {t: describe(shown, *flags_of(g)) for t, g in groups.items()})
    arguments = parse(argv, EVAL_FLAGS)
    typed, given = arguments.typed, arguments.values(EVAL_FLAGS)
    if not given.get("model"):
        raise InputError(
            "Pass --model: a run folder, a .keras or .onnx file, or a SavedModel folder."
        )
    if len(given.get("bounds", (0, 1))) != 2:
        raise InputError("--bounds takes two numbers, such as --bounds=0,1.")
    check_paths(given)
    command = CommandFlags(**values_for(CommandFlags, given))
    if any("certified" in name for name in command.limits):
        given["certify"] = True
    if command.limits and given.get("first"):
        raise InputError("A gate needs a fair sample of the examples. Drop --first.")
    if command.limits and given.get("attack") == "wasserstein":
        raise InputError("A gate needs a radius. Drop --attack=wasserstein.")
    return EvalRequest(command, _attack_config(given, typed), values_for(DataConfig, given))


def attack_config(**keywords: Any) -> AttackConfig:
    given = parse_keywords(keywords, flags_of(AttackConfig)).values(flags_of(AttackConfig))
    return _attack_config(given, given)


def _attack_config(given: Mapping[str, Any], typed: Mapping[str, Any]) -> AttackConfig:
    """A flagfile's settings for another attack are dropped, so that they cannot weaken this one."""
    attack = given.get("attack", AttackConfig.attack)
    for name, attacks in _USED_BY.items():
        if name in typed and attack not in attacks:
            raise InputError(
                f"--{name} does nothing for --attack={attack}. It is for {', '.join(attacks)}."
            )
    for name in ("certificate", "certify_seconds"):
        if name in typed and not given.get("certify"):
            raise InputError(f"--{name} does nothing without --certify.")
    if typed.get("first") and "examples" not in given:
        raise InputError("--first does nothing without --examples.")
    if attack in PAPER_ATTACKS and given.get("norm", "l2") != "l2":
        raise InputError(f"--attack={attack} works in l2 only. Drop --norm={given['norm']}.")
    used = {name: given[name] for name in given if attack in _USED_BY.get(name, ATTACKS)}
    return AttackConfig(**values_for(AttackConfig, used))
