"""The flags that say where the examples come from. Every command shares them."""

import codecs
import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from core.errors import InputError
from core.ranges import Rule, one_of
from core.words import HUB
from flags.options import Option

SAMPLE = "mnist_sample"
BEST_BACKBONE = f"{HUB}facebook/dinov2-small"
MODEL_ENDINGS = ".keras", ".h5", ".hdf5"

_FILE_ENDINGS = (".npz", ".npy", ".csv", ".tsv", ".txt", ".xlsx", ".xls", ".zip", ".gz", ".parquet")
_OTHER_INPUTS = "method", "network", "teacher", "threat", "label_file"
_IMAGE_SIZE = Rule("from 4 to 1024", lambda size: 4 <= size <= 1024)


def absolute(text: str) -> str:
    """A run records absolute paths, so that it can be opened from any folder."""
    path = os.path.abspath(os.path.expanduser(text)) if text else text
    check_names([path])
    return path


def check_names(paths: Iterable[str | Path]) -> None:
    """For paths that will be written down. Archives from Windows often unpack to a code page."""
    for path in paths:
        try:
            str(path).encode()
        except UnicodeError:
            shown = os.fsencode(path).decode(errors="backslashreplace")
            raise InputError(
                f"The name {shown} is not UTF-8. Rename it, or unpack its archive again with the "
                "names' encoding, as in unzip -O cp437."
            ) from None


def existing_path(text: str) -> str:
    if not os.path.exists(absolute(text)):
        raise InputError(f"{text!r} does not exist. Paths count from {Path.cwd()}.")
    return absolute(text)


def split_paths(text: str) -> list[str]:
    """At each comma, but not within the name of something that exists."""
    pieces = text.split(",")
    for end in range(len(pieces), 0, -1):
        if end == 1 or os.path.exists(absolute(",".join(pieces[:end]))):
            return [
                ",".join(pieces[:end]),
                *(split_paths(",".join(pieces[end:])) if pieces[end:] else []),
            ]
    return []


def is_path(dataset: str) -> bool:
    return os.path.isabs(dataset)


def is_on_hub(name: str) -> bool:
    return name.startswith(HUB)


def read_model_name(text: str) -> str:
    if is_on_hub(text) and not re.fullmatch(rf"{HUB}\w[\w.-]*/\w[\w.-]*(@\w+)?", text):
        raise InputError(f"{text} must look like {BEST_BACKBONE}.")
    return text if is_on_hub(text) else absolute(text)


def check_paths(given: Mapping[str, Any]) -> None:
    """Not part of parsing: a run's stored flags must still open when its files have moved."""
    for name, value in given.items():
        path = str(value).rpartition(":")[0] if name == "method" else str(value)
        names_input = name.endswith("dataset") or name in _OTHER_INPUTS
        if names_input and is_path(path) and not os.path.exists(path):
            raise InputError(f"--{name}: {path} does not exist.")


def _encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except LookupError:
        raise InputError(f"--encoding={text} is unknown. Try cp1252 or utf-16.") from None


def _dataset(text: str) -> str:
    if text == SAMPLE:
        return text
    looks_like_path = text.startswith((".", "/", "~")) or text.lower().endswith(_FILE_ENDINGS)
    return absolute(text) if looks_like_path or os.path.exists(text) else text


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    dataset: Annotated[
        str,
        Option(
            "A folder of images, a table, an .npz file or a tensorflow-datasets name.",
            read=_dataset,
        ),
    ] = SAMPLE
    unlabeled_dataset: Annotated[
        str | None, Option("A second folder or CSV file, of unlabelled examples.", read=absolute)
    ] = None
    validation_dataset: Annotated[
        str | None, Option("A folder or CSV file for validation. Default: held out.", read=absolute)
    ] = None
    test_dataset: Annotated[
        str | None, Option("A folder or CSV file for the test. Default: held out.", read=absolute)
    ] = None
    label_file: Annotated[
        str | None,
        Option(
            "The file from suggest.py, filled in. Default: a folder's labels.csv.", read=absolute
        ),
    ] = None
    data_dir: Annotated[
        str | None,
        Option(
            "Holds downloads and caches. Default: $TFDS_DATA_DIR or ~/tensorflow_datasets.",
            read=absolute,
        ),
    ] = None
    image_size: Annotated[
        int | None,
        Option(
            "Resizes images to this height and width. Default: the network's input size. "
            "Otherwise 32, unless all files share one size of at most 48.",
            _IMAGE_SIZE,
        ),
    ] = None
    series: Annotated[
        bool,
        Option("An .npz holds (rows, time, channels), not grey images."),
    ] = False
    label_column: Annotated[
        str | None, Option("A table's column of labels, if not named label.")
    ] = None
    drop_columns: Annotated[tuple[str, ...], Option("Columns to leave out, such as IDs.")] = ()
    fixed_columns: Annotated[
        tuple[str, ...], Option("Columns of numbers that the adversary may not move.")
    ] = ()
    categorical_columns: Annotated[
        tuple[str, ...], Option("Columns that hold categories although they look like numbers.")
    ] = ()
    threat: Annotated[
        str | None,
        Option(
            "A CSV file that says how each column may move; see docs/guides/tables.md.",
            read=absolute,
        ),
    ] = None
    keep_labels: Annotated[
        tuple[str, ...], Option("Labels such as None or - that are classes, and not missing.")
    ] = ()
    encoding: Annotated[
        str | None, Option("A CSV file's encoding, if not UTF-8, such as cp1252.", read=_encoding)
    ] = None
    decimal: Annotated[
        str | None,
        Option(
            "A table's decimal mark, point or comma, where it is unclear.", one_of("point", "comma")
        ),
    ] = None
