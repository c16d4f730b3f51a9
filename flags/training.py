"""The command line of train.py."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from core.facts import Signature
from core.ranges import one_of
from flags.data import BEST_BACKBONE, DataConfig, absolute, check_paths
from flags.help import (
    Groups,
    HelpWanted,
    describe,
    describe_setting,
    full_help,
    show_help_if_asked,
)
from flags.methods import METHOD_FLAGS, flags_taken
from flags.options import Option, flags_of
from flags.parsing import Arguments, parse
from flags.resolving import GENERAL_FLAGS
from flags.settings import Settings

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.cfg"))}

_SUMMARY = """
Trains a classifier that stays right under attack, and writes a run folder.

    python train.py --method=ssdrl          (installed: robustlab train --method=ssdrl)
"""
_COMMON = (
    "method",
    "dataset",
    "label_column",
    "labels",
    "teacher",
    "threat",
    "target",
    "eval_epsilon",
    "steps",
)
_IN_BRIEF = {
    "teacher": f"Labels the unlabelled rows first. For photos, try {BEST_BACKBONE}.",
    "steps": "The number of training steps. The data chooses the default, which --dry_run shows.",
}


@dataclasses.dataclass(frozen=True)
class _CommandFlags:
    recipe: Annotated[
        str | None, Option(f"A shipped flagfile: {', '.join(RECIPES)}.", one_of(*RECIPES))
    ] = None
    init_from: Annotated[
        str | None,
        Option("Starts from a finished run's weights, and keeps its flags.", read=absolute),
    ] = None
    out: Annotated[
        str | None,
        Option(
            "The run folder. Default: runs/METHOD, with a suffix for other settings.", read=absolute
        ),
    ] = None


@dataclasses.dataclass(frozen=True)
class _OfTrainAlone:
    dry_run: Annotated[
        bool, Option("Prints each setting and where it came from, and writes nothing.")
    ] = False


RUN_FLAGS = flags_of(_CommandFlags, Settings)
"""What describes a run, for every command that trains."""

TRAIN_FLAGS = RUN_FLAGS | flags_of(_OfTrainAlone)


def parse_train(argv: Sequence[str]) -> Arguments:
    common = {name: describe_setting(RUN_FLAGS[name]) for name in _COMMON} | _IN_BRIEF
    show_help_if_asked(argv, _SUMMARY, common | describe(TRAIN_FLAGS, "recipe", "out", "dry_run"))
    arguments = parse([word for word in argv if word != "--helpfull"], TRAIN_FLAGS)
    check_paths(arguments.typed)
    return arguments


def train_help(methods: Mapping[str, Signature]) -> HelpWanted:
    command = describe(flags_of(_CommandFlags, _OfTrainAlone))
    return full_help(_SUMMARY, {"Command": command, **setting_groups(methods)})


def setting_groups(methods: Mapping[str, Signature]) -> Groups:
    groups: dict[str, dict[str, str]] = {"Training": {}, "Data": {}}
    for name, flag in (GENERAL_FLAGS | METHOD_FLAGS).items():
        title = "Data" if name in flags_of(DataConfig) else "Training"
        title = f"For {users_of(name, methods)}" if name in METHOD_FLAGS else title
        stated = {method: one.defaults.get(name) for method, one in methods.items()}
        groups.setdefault(title, {})[name] = describe_setting(flag, stated)
    groups["Training"]["method"] += f" Built in: {', '.join(filter(str.isidentifier, methods))}."
    return groups


def users_of(flag: str, methods: Mapping[str, Signature]) -> str:
    return ", ".join(name for name, signature in methods.items() if flag in flags_taken(signature))
