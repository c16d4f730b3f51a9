"""The flags of reproduce.py."""

import dataclasses
import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from core.errors import InputError
from core.ranges import COUNT, POSITIVE_COUNT, Rule, one_of
from flags.data import absolute, check_paths
from flags.help import describe, full_help, show_help_if_asked, wants_full_help
from flags.methods import read_method
from flags.options import Option, flags_of
from flags.parsing import Arguments, parse, parse_words
from flags.training import RUN_FLAGS

EXPERIMENTS = (
    "najafi_table",
    *(f"najafi_a{number}" for number in range(1, 8)),
    *(f"yin_figure_{number}" for number in range(1, 4)),
    "yin_theorem_2",
    "compare",
    "few_labels",
    "ablation",
    "certified",
    "lipschitz",
    "photos",
    "tables",
)
SCALES = ("smoke", "cpu", "paper")

_SUMMARY = """
Regenerates a figure or table of either paper, or compares methods on equal terms.

    python reproduce.py                      lists the experiments, and their cost here
    python reproduce.py --experiment=yin_figure_1 --scale=paper

It takes train.py's flags too, such as --dataset and --steps, and gives them to every run.
"""
OF_ONE_RUN = ("method", "seed", "split_seed", "init_from", "distribute", "report")


class Variant(NamedTuple):
    """A method, with flags that it alone gets."""

    method: str
    flags: dict[str, Any]
    name: str

    @classmethod
    def of(cls, text: str) -> "Variant":
        method, dashes, rest = text.partition(" --")
        try:
            words = shlex.split(dashes + rest)
        except ValueError as error:
            raise InputError(f"--methods: {text} cannot be read: {error}.") from None
        method, flags = read_method(method.strip()), parse_words(words, RUN_FLAGS)
        check_paths(flags | {"method": method})
        shown = (re.sub("(^|=)[^= ]*/(?=[^\\d])", r"\1", word) for word in words)
        return cls(method, flags, " ".join([method.rpartition("/")[2], *shown]))


def _checked_variant(text: str) -> str:
    Variant.of(text)
    return text


def _split_variants(text: str) -> list[str]:
    """At each comma outside quotes."""
    return re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", text)


def _is_shard(text: str) -> bool:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    return bool(match and 1 <= int(match[1]) <= int(match[2]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReproduceConfig:
    experiment: Annotated[
        str | None, Option(f"{', '.join(EXPERIMENTS)}.", one_of(*EXPERIMENTS))
    ] = None
    scale: Annotated[
        str,
        Option("smoke (seconds), cpu (two cores) or paper (the full protocol).", one_of(*SCALES)),
    ] = "cpu"
    seeds: Annotated[
        int | None, Option("Splits or repeats. Default: the paper's, or 3.", POSITIVE_COUNT)
    ] = None
    examples: Annotated[
        int | None, Option("Test examples under attack. Default: by scale.", POSITIVE_COUNT)
    ] = None
    methods: Annotated[
        tuple[str, ...],
        Option(
            "The methods for compare; the first is the baseline. Flags may follow a name.",
            read=_checked_variant,
            split=_split_variants,
        ),
    ] = ("ssdrl", "fast_ssdrl", "vat", "drl", "erm")
    trials: Annotated[
        int, Option("Trials of tune.py that compare gives each method; 0 keeps defaults.", COUNT)
    ] = 0
    workers: Annotated[int, Option("Runs side by side on this machine.", POSITIVE_COUNT)] = 1
    scheduler: Annotated[
        str | None,
        Option("A Dask scheduler's address, as in tcp://head:8786. Its workers run the jobs."),
    ] = None
    shard: Annotated[
        str,
        Option("Does only this part of the grid, as in 2/3.", Rule("like 2/3", _is_shard)),
    ] = "1/1"
    grid_dir: Annotated[str, Option("Holds the runs that experiments share.", read=absolute)] = (
        "runs/grid"
    )
    out: Annotated[
        str | None, Option("The results' folder. Default: under reports/.", read=absolute)
    ] = None


REPRODUCE_FLAGS = RUN_FLAGS | flags_of(ReproduceConfig)


def parse_reproduce(argv: Sequence[str]) -> Arguments:
    own = flags_of(ReproduceConfig)
    common = describe(own, "experiment", "scale", "seeds", "methods", "workers", "out")
    show_help_if_asked(argv, _SUMMARY, common)
    if wants_full_help(argv):
        raise full_help(_SUMMARY, {"Experiment": describe(own)})
    arguments = parse(argv, REPRODUCE_FLAGS)
    for name in sorted(arguments.typed.keys() & OF_ONE_RUN):
        plural = f" Did you mean --{name}s?" if f"{name}s" in own else ""
        raise InputError(f"--{name} is for the experiment to decide.{plural}")
    if {"scheduler", "workers"} <= arguments.typed.keys():
        raise InputError("--workers does nothing with --scheduler, whose own workers run the jobs.")
    return arguments
