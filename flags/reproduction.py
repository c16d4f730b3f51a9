"""The flags of reproduce.py."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from core.errors import InputError
from core.ranges import COUNT, POSITIVE_COUNT, Rule, one_of
from flags.data import absolute, check_paths
from flags.methods import read_method
from flags.options import Option, flags_of, values_for
from flags.parsing import parse, show_help_if_asked
from flags.run_request import TRAIN_FLAGS

EXPERIMENTS = (
    "najafi_table",
    *(f"najafi_a{number}" for number in range(1, 8)),
    *(f"yin_figure_{number}" for number in range(1, 4)),
    "yin_theorem_2",
    "compare",
    "few_labels",
    "ablation",
    "certified",
)
SCALES = ("smoke", "cpu", "paper")

_SUMMARY = """
Regenerates a figure or table of either paper, or compares methods on equal terms.

    python reproduce.py                      lists the experiments, and their cost here
    python reproduce.py --experiment=yin_figure_1 --scale=paper

It takes train.py's flags too, such as --dataset and --steps, and gives them to every run.
"""
_OF_ONE_RUN = ("method", "seed", "split_seed", "init_from", "distribute", "report")
_OF_COMPARE = ("methods", "trials")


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
        Option("What compare compares. Each is set against the first.", read=read_method),
    ] = ("ssdrl", "fast_ssdrl", "vat", "drl", "erm")
    trials: Annotated[
        int, Option("Trials of tune.py that compare gives each method; 0 keeps defaults.", COUNT)
    ] = 0
    workers: Annotated[int, Option("Runs side by side on this machine.", POSITIVE_COUNT)] = 1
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


class Request(NamedTuple):
    """`given` holds those flags of train.py that the user gave."""

    config: ReproduceConfig
    given: dict[str, Any]


_OWN = flags_of(ReproduceConfig)


def parse_reproduce(argv: Sequence[str]) -> Request:
    show_help_if_asked(argv, _SUMMARY, {"Experiment": _OWN})
    typed, from_files = parse(argv, TRAIN_FLAGS | _OWN)
    named = from_files | typed
    config = ReproduceConfig(**values_for(ReproduceConfig, named))
    for name in typed:
        if name in _OF_ONE_RUN:
            plural = f" Did you mean --{name}s?" * (f"{name}s" in _OWN)
            raise InputError(f"--{name} is for the experiment to decide.{plural}")
        if name in _OF_COMPARE and config.experiment != "compare":
            raise InputError(f"--{name} is for --experiment=compare.")
    if not config.methods or len(set(config.methods)) < len(config.methods):
        raise InputError("--methods must name one or more methods, each once.")
    given = {name: value for name, value in named.items() if name not in (*_OWN, *_OF_ONE_RUN)}
    for method in config.methods:
        check_paths(given | {"method": method})
    return Request(config, given)
