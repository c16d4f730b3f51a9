"""The flags of tune.py."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from core.facts import Signature
from core.ranges import POSITIVE, POSITIVE_COUNT, one_of
from flags.data import absolute, check_paths
from flags.help import HelpWanted, describe, full_help, show_help_if_asked
from flags.options import Option, as_text, flags_of
from flags.parsing import Arguments, parse, parse_keywords
from flags.training import RUN_FLAGS, setting_groups

_SUMMARY = """
Searches for good settings with Keras Tuner, on validation data, and leaves the best run.

    python tune.py --method=ssdrl          (installed: robustlab tune --method=ssdrl)

It takes train.py's flags too. One that you give is held fixed.
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneConfig:
    search: Annotated[
        str,
        Option(
            "bayesian, random, hyperband or grid.",
            one_of("bayesian", "random", "hyperband", "grid"),
        ),
    ] = "bayesian"
    trials: Annotated[int, Option("The most trials to run.", POSITIVE_COUNT)] = 20
    range: Annotated[
        tuple[str, ...],
        Option("A setting's values: NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=A,B,C. Repeatable."),
    ] = ()
    objective: Annotated[
        str | None,
        Option(
            "The validation error to minimise: robust (under the strong attack), clean or "
            "certified. Default: certified for a model that is trained for proofs, else robust.",
            one_of("robust", "clean", "certified"),
        ),
    ] = None
    balanced: Annotated[
        bool | None,
        Option("Every class weighs the same in the score. Default: on if a class is rare."),
    ] = None
    workers: Annotated[int, Option("Trials side by side on this machine.", POSITIVE_COUNT)] = 1
    worker_timeout: Annotated[
        float, Option("Seconds after which a silent chief or worker counts as lost.", POSITIVE)
    ] = 120.0
    out: Annotated[
        str | None,
        Option(
            "The search's folder. Default: runs/tune-METHOD, with a suffix for other flags.",
            read=absolute,
        ),
    ] = None


TUNE_FLAGS = RUN_FLAGS | flags_of(TuneConfig)


def parse_tune(argv: Sequence[str]) -> Arguments:
    common = "search", "trials", "range", "objective", "workers", "out"
    show_help_if_asked(argv, _SUMMARY, describe(TUNE_FLAGS, *common))
    arguments = parse([word for word in argv if word != "--helpfull"], TUNE_FLAGS)
    check_paths(arguments.typed)
    return arguments


def tune_help(methods: Mapping[str, Signature]) -> HelpWanted:
    search = describe(TUNE_FLAGS, *flags_of(TuneConfig), "recipe", "init_from")
    return full_help(_SUMMARY, {"Search": search, **setting_groups(methods)})


def parse_tune_keywords(keywords: Mapping[str, Any]) -> Arguments:
    """`range` may also be a dict, such as `{"gamma": "0.1:10:log"}`."""
    if isinstance(ranges := keywords.get("range"), Mapping):
        keywords = {**keywords, "range": [f"{name}={text}" for name, text in ranges.items()]}
    if ranges is not None:  # Ranges hold commas of their own.
        keywords = {**keywords, "range": as_text(keywords["range"])}
    return parse_keywords(keywords, TUNE_FLAGS)
