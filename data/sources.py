"""Picks the reader for --dataset."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from core.errors import InputError
from data.catalog import read_catalog
from data.copies import Copies
from data.dataset import TEST, TRAIN, VALIDATION, Dataset, Source
from data.images.cache import ImageFormat
from data.images.folder import read_image_folder
from data.label_file import label_file_of, with_labels_from
from data.markers import refuse_marked_classes
from data.npz import read_npz
from data.tables.columns import Column
from data.tables.sheets import TABLE_ENDINGS
from data.tables.table import read_table
from flags.data import SAMPLE, DataConfig, is_path
from flags.options import flags_of

_SAMPLE_FILE = Path(__file__).parent / SAMPLE / f"{SAMPLE}.npz"
_FOR_ANY_FORMAT = "dataset", "data_dir", "label_file"
_MORE_PATHS = {"unlabeled_dataset", "validation_dataset", "test_dataset"}
_COLUMN_FLAGS = {"label_column", "drop_columns", "fixed_columns", "categorical_columns"}


class Expected(NamedTuple):
    """What a model or a command asks of the data.

    Attributes:
        copies: as in `Dataset`.
        largest_side: image files keep about their own size, up to this.
        needs_labels: False also reads data that has none.
    """

    shape: Sequence[int | None] | None = None
    columns: Sequence[Column] | None = None
    is_series: bool = False
    copies: Copies = Copies.NEAR
    largest_side: int | None = None
    needs_labels: bool = True

    def image_format(self, config: DataConfig) -> ImageFormat:
        shape = self.shape if self.shape and len(self.shape) == 3 else (None,) * 3
        height, width = (config.image_size,) * 2 if config.image_size else shape[:2]
        size = (height, width) if height and width else None
        return ImageFormat(size, shape[2] if shape[2] in (1, 3) else None, self.largest_side)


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
    taken = {*_FOR_ANY_FORMAT, *found.flags, *("encoding", "keep_labels") * bool(config.label_file)}
    for name in sorted(flags_of(DataConfig).keys() - taken):
        if getattr(config, name):
            raise InputError(f"--{name} does nothing for {path.name}, which is {found.words}.")
    if odd := [source.path for source in _sources(config) if _format_of(source.path) != found]:
        raise InputError(f"{odd[0]} must be {found.words}, as --dataset is.")
    expected, label_file = expected or Expected(), label_file_of(config)
    dataset = found.read(config, expected._replace(needs_labels=False) if label_file else expected)
    if label_file:
        dataset = with_labels_from(label_file, dataset, config)
    if label_file and expected.needs_labels and not dataset.class_names:
        raise InputError(f"{label_file} has no labels yet. Fill in its column label.")
    if expected.copies is not Copies.NONE:
        refuse_marked_classes(dataset)
    if dataset.copies is not expected.copies:
        dataset = dataclasses.replace(dataset, copies=expected.copies)
    return dataset


def flags_for(dataset: str) -> set[str]:
    """The data's flags that this format has a use for."""
    return {
        *_FOR_ANY_FORMAT,
        *_format_of(_SAMPLE_FILE if dataset == SAMPLE else Path(dataset)).flags,
    }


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


def cache_of(config: DataConfig) -> Path:
    return data_dir_of(config) / "robustlab"


def _read_images(config: DataConfig, expected: Expected) -> Dataset:
    wanted, cache = expected.image_format(config), cache_of(config)
    return read_image_folder(_sources(config), config, wanted, cache, expected.needs_labels)


def _read_arrays(config: DataConfig, expected: Expected) -> Dataset:
    dataset = read_npz(
        Path(config.dataset), config.keep_labels, expected.shape, expected.needs_labels
    )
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
        lambda path: path.suffix.lower() in (".npz", ".npy"),
        {"series", "keep_labels"},
        _read_arrays,
    ),
    _Format(
        "a table",
        is_table,
        {*_COLUMN_FLAGS, "decimal", "encoding", "threat", "keep_labels", *_MORE_PATHS},
        lambda config, expected: read_table(
            _sources(config), config, expected.columns, expected.copies, expected.needs_labels
        ),
    ),
)
