"""The flags of tune.py."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from core.errors import InputError
from core.ranges import POSITIVE, POSITIVE_COUNT, one_of
from flags.data import absolute
from flags.options import Option, as_text, flags_of, values_for
from flags.parsing import checked_keywords, parse, show_help_if_asked
from flags.run_request import TRAIN_FLAGS, RunRequest, help_groups, merged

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
            "certified. Default: certified for ibp, else robust.",
            one_of("robust", "clean", "certified"),
        ),
    ] = None
    balanced: Annotated[
        bool | None,
        Option("Every class weighs the same in it. Default: if one has thrice another's labels."),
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


class Search(NamedTuple):
    """The flags of `run` that are in `fixed` came from the user, not from a recipe."""

    config: TuneConfig
    run: RunRequest
    fixed: frozenset[str]


_OWN = flags_of(TuneConfig)
_FLAGS = TRAIN_FLAGS | _OWN


def parse_tune(argv: Sequence[str]) -> Search:
    inherited = {
        title: {name: flag for name, flag in flags.items() if name not in _OWN}
        for title, flags in help_groups().items()
    }
    show_help_if_asked(argv, _SUMMARY, {"Search": _OWN} | inherited)
    return _search(*parse(argv, _FLAGS))


def parse_tune_keywords(keywords: Mapping[str, Any]) -> Search:
    """`range` may also be a dict, such as `{"gamma": "0.1:10:log"}`."""
    if isinstance(ranges := keywords.get("range"), Mapping):
        keywords = {**keywords, "range": [f"{name}={text}" for name, text in ranges.items()]}
    if ranges is not None:  # Ranges hold commas of their own.
        keywords = {**keywords, "range": as_text(keywords["range"])}
    return _search(checked_keywords(keywords, _FLAGS), {})


def _search(typed: dict[str, Any], from_files: dict[str, Any]) -> Search:
    named, run = from_files | typed, dataclasses.replace(merged(typed, from_files), validates=True)
    if run.config().distribute == "multi_worker":
        raise InputError("A trial runs on one machine. Drop --distribute=multi_worker.")
    return Search(TuneConfig(**values_for(TuneConfig, named)), run, frozenset(named))
