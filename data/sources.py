"""Picks the reader for --dataset."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from core.errors import InputError
from data.catalog import read_catalog
from data.columns import Column
from data.dataset import TEST, TRAIN, VALIDATION, Dataset, Source
from data.image_folder import read_image_folder
from data.markers import refuse_marked_classes
from data.npz import read_npz
from data.sheets import TABLE_ENDINGS
from data.table import read_table
from flags.data import SAMPLE, DataConfig, is_path
from flags.options import flags_of

_SAMPLE_FILE = Path(__file__).parent / SAMPLE / f"{SAMPLE}.npz"
_MORE_PATHS = {"unlabeled_dataset", "validation_dataset", "test_dataset"}
_COLUMN_FLAGS = {"label_column", "drop_columns", "fixed_columns", "categorical_columns"}


class Expected(NamedTuple):
    """What a model that exists already asks of the data. `has_copies` is as in `Dataset`."""

    shape: Sequence[int | None] | None = None
    columns: Sequence[Column] | None = None
    is_series: bool = False
    has_copies: bool = True

    def image_format(self, config: DataConfig) -> tuple[tuple[int, int] | None, int | None]:
        """The size and the channels to read image files at, as far as they are known."""
        shape = self.shape if self.shape and len(self.shape) == 3 else (None,) * 3
        height, width = (config.image_size,) * 2 if config.image_size else shape[:2]
        size = (height, width) if height and width else None
        return size, shape[2] if shape[2] in (1, 3) else None


class _Format(NamedTuple):
    words: str
    fits: Callable[[Path], bool]
    flags: set[str]
    read: Callable[[DataConfig, Expected], Dataset]


def load_dataset(config: DataConfig, expected: Expected | None = None) -> Dataset:
    if config.dataset == SAMPLE:
        config = dataclasses.replace(config, dataset=str(_SAMPLE_FILE))
    path = Path(config.dataset)
    found = _format_of(path)
    for name in sorted(flags_of(DataConfig).keys() - {"dataset", "data_dir", *found.flags}):
        if getattr(config, name):
            raise InputError(f"--{name} does nothing for {path.name}, which is {found.words}.")
    if odd := [source.path for source in _sources(config) if _format_of(source.path) != found]:
        raise InputError(f"{odd[0]} must be {found.words}, as --dataset is.")
    dataset = found.read(config, expected := expected or Expected())
    if expected.has_copies:
        refuse_marked_classes(dataset)
        return dataset
    return dataclasses.replace(dataset, has_copies=False)


def is_table(path: Path | str) -> bool:
    return str(path).lower().endswith(TABLE_ENDINGS)


def _format_of(path: Path) -> _Format:
    if is_path(str(path)) and not path.exists():
        raise InputError(f"The data {path} does not exist. Name it with --dataset.")
    if found := next((one for one in _FORMATS if one.fits(path)), None):
        return found
    raise InputError(
        f"{path} is not an .npz file, a folder or a table ({', '.join(TABLE_ENDINGS)}). "
        "Save another spreadsheet as CSV UTF-8, and unpack an archive."
    )


def _sources(config: DataConfig) -> list[Source]:
    named = (
        (config.dataset, TRAIN, True),
        (config.unlabeled_dataset, TRAIN, False),
        (config.validation_dataset, VALIDATION, True),
        (config.test_dataset, TEST, True),
    )
    return [Source(Path(path), part, is_labeled) for path, part, is_labeled in named if path]


def data_dir_of(config: DataConfig) -> Path:
    usual = os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")
    return Path(config.data_dir or usual).expanduser()


def _read_images(config: DataConfig, expected: Expected) -> Dataset:
    cache = data_dir_of(config) / "robustlab"
    return read_image_folder(_sources(config), config, *expected.image_format(config), cache)


def _read_arrays(config: DataConfig, expected: Expected) -> Dataset:
    dataset = read_npz(Path(config.dataset), config.keep_labels, expected.shape)
    return dataset.as_series() if config.series or expected.is_series else dataset


_FORMATS = (
    _Format(
        "a tensorflow-datasets name",
        lambda path: not is_path(str(path)),
        {"image_size"},
        lambda config, _: read_catalog(config.dataset, data_dir_of(config), config.image_size),
    ),
    _Format(
        "an image folder",
        Path.is_dir,
        {"image_size", "label_column", "encoding", "keep_labels", *_MORE_PATHS},
        _read_images,
    ),
    _Format(
        "an .npz file",
        lambda path: path.suffix.lower() == ".npz",
        {"series", "keep_labels"},
        _read_arrays,
    ),
    _Format(
        "a table",
        is_table,
        {*_COLUMN_FLAGS, "decimal", "encoding", "threat", "keep_labels", *_MORE_PATHS},
        lambda config, expected: read_table(
            _sources(config), config, expected.columns, expected.has_copies
        ),
    ),
)
