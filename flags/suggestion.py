"""The flags of suggest.py."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from core.errors import InputError
from core.ranges import SEED, Rule
from core.words import NO_TEACHER
from flags.data import (
    BEST_BACKBONE,
    DataConfig,
    absolute,
    check_paths,
    existing_path,
    is_on_hub,
    read_model_name,
)
from flags.help import describe, full_help, show_help_if_asked, wants_full_help
from flags.options import Option, flags_of, values_for
from flags.parsing import parse

_SUMMARY = """
Says which rows to label, in a CSV file to fill in. For images it also writes a page of thumbnails.

    python suggest.py --dataset=pool/ --count=100 --out=pool/labels.csv

Installed, the command is robustlab suggest.
"""
_COUNT = Rule("from 0 to 2,000", lambda count: 0 <= count <= 2000)


def _backbone(text: str) -> str:
    if text != NO_TEACHER and not is_on_hub(text):
        raise InputError(f"--teacher={text} must be none, or a backbone as in {BEST_BACKBONE}.")
    return text if text == NO_TEACHER else read_model_name(text)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SuggestConfig:
    count: Annotated[int, Option("The rows to label now, those for the test included.", _COUNT)] = (
        100
    )
    out: Annotated[
        str | None,
        Option(
            "The CSV file. One that exists keeps its labels. Default: labels.csv, in the folder "
            "of images if there is one.",
            read=absolute,
        ),
    ] = None
    model: Annotated[
        str | None,
        Option("A finished run. Marks each suspected label error.", read=existing_path),
    ] = None
    teacher: Annotated[
        str | None,
        Option(
            f"The backbone that says which images are alike, or none. Default: {BEST_BACKBONE}, "
            "but none for grey images of up to 32 pixels.",
            read=_backbone,
        ),
    ] = None
    ignore_labels: Annotated[
        bool,
        Option("Treats every training row as unlabelled, as when sub-folders are not classes."),
    ] = False
    seed: Annotated[int, Option("Decides the clusters, and the rows for the test.", SEED)] = 0


_UNUSED = "label_file", "threat", "fixed_columns"
_DATA_FLAGS = {name: flag for name, flag in flags_of(DataConfig).items() if name not in _UNUSED}


def parse_suggest(argv: Sequence[str]) -> tuple[SuggestConfig, DataConfig]:
    dataset = dataclasses.replace(_DATA_FLAGS["dataset"], default=None)
    flags = flags_of(SuggestConfig) | _DATA_FLAGS | {"dataset": dataset}
    common = "dataset", "count", "out", "model", "label_column", "drop_columns"
    show_help_if_asked(argv, _SUMMARY, describe(flags, *common))
    if wants_full_help(argv):
        groups = {"Suggestion": flags_of(SuggestConfig), "Data": _DATA_FLAGS}
        raise full_help(
            _SUMMARY, {title: describe(flags, *names) for title, names in groups.items()}
        )
    check_paths(given := parse(argv, flags).values(flags))
    if "dataset" not in given:
        raise InputError("Pass --dataset: a folder of images, a table, or an .npz or .npy file.")
    if given.get("count") == 0 and "model" not in given:
        raise InputError("--count=0 does nothing without --model.")
    return SuggestConfig(**values_for(SuggestConfig, given)), DataConfig(
        **values_for(DataConfig, given)
    )
