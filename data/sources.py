"""Picks the reader for --dataset."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data.catalog import read_catalog
from data.columns import Column
from data.dataset import TEST, TRAIN, VALIDATION, Dataset, Source
from data.image_folder import read_image_folder
from data.npz import read_npz
from data.table import read_table
from flags.data import SAMPLE, DataConfig, is_path
from flags.errors import InputError

_SAMPLE_FILE = Path(__file__).parent / SAMPLE / f"{SAMPLE}.npz"
_MORE_PATHS = {"unlabeled_dataset", "validation_dataset", "test_dataset"}
_FLAGS_OF = {
    "an image folder": {"image_size", *_MORE_PATHS},
    "a CSV file": {
        "label_column",
        "drop_columns",
        "fixed_columns",
        "categorical_columns",
        "decimal",
        *_MORE_PATHS,
    },
    "an .npz file": set(),
    "a tensorflow-datasets name": {"image_size"},
}


class Expected(NamedTuple):
    """What a model that exists already asks of the data."""

    shape: Sequence[int | None] | None = None
    columns: Sequence[Column] | None = None


def load_dataset(config: DataConfig, expected: Expected | None = None) -> Dataset:
    shape, columns = expected or Expected()
    path = _SAMPLE_FILE if config.dataset == SAMPLE else Path(config.dataset)
    data_dir = Path(
        config.data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")
    ).expanduser()
    kind = _kind(path)
    for field in dataclasses.fields(DataConfig):
        if getattr(config, field.name) and field.name not in {
            "dataset",
            "data_dir",
            *_FLAGS_OF[kind],
        }:
            raise InputError(f"--{field.name} does nothing for {path.name}, which is {kind}.")
    if kind == "an .npz file":
        return read_npz(path)
    if kind == "a tensorflow-datasets name":
        return read_catalog(config.dataset, data_dir, config.image_size)
    more = (
        (config.unlabeled_dataset, TRAIN, False),
        (config.validation_dataset, VALIDATION, True),
        (config.test_dataset, TEST, True),
    )
    sources = [
        Source(path, TRAIN),
        *(Source(Path(other), part, labeled) for other, part, labeled in more if other),
    ]
    if odd := [source.path for source in sources if _kind(source.path) != kind]:
        raise InputError(f"{odd[0]} must be {kind}, as --dataset is.")
    if kind == "a CSV file":
        return read_table(sources, config, columns)
    height, width, channels = shape if shape and len(shape) == 3 else (None, None, None)
    size = (
        (config.image_size,) * 2
        if config.image_size
        else (height, width)
        if height and width
        else None
    )
    return read_image_folder(
        sources, size, channels if channels in (1, 3) else None, data_dir / "robustlab"
    )


def _kind(path: Path) -> str:
    if not is_path(str(path)):
        return "a tensorflow-datasets name"
    if not path.exists():
        raise InputError(f"The data {path} does not exist. Name it with --dataset.")
    if path.is_dir():
        return "an image folder"
    if path.suffix.lower() not in (".npz", ".csv", ".tsv", ".txt"):
        raise InputError(
            f"{path} is not an .npz file, a CSV file or a folder. Save a spreadsheet as CSV "
            "UTF-8, and unpack an archive."
        )
    return "an .npz file" if path.suffix.lower() == ".npz" else "a CSV file"
