"""Reads inputs that have no labels, each with a name by which its user knows it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from core.errors import InputError
from data.dataset import Dataset, Stacked
from data.images.cache import cached_images
from data.images.folder import images_in
from data.labels import UNLABELED
from data.npz import as_inputs, read_inputs
from data.sources import Expected, cache_of, is_table
from data.tables.columns import Column, feature_ranges, name_key, starts_of
from data.tables.sheets import Text, read_sheet
from data.tables.table import USUAL_LABEL, blanks_in, features_of, finish, text_columns
from flags.data import DataConfig, check_names, is_path


class NewInputs(NamedTuple):
    """Attributes:
    names: by heading, what tells the rows apart: a file name, a table's IDs, or a row's number.
    warnings: by row, what the model has never seen.
    """

    dataset: Dataset
    names: dict[str, list[str] | range]
    warnings: dict[int, str]


def read_new_inputs(config: DataConfig, expected: Expected) -> NewInputs:
    path = Path(config.dataset)
    if not is_path(config.dataset):
        raise InputError(f"--dataset={config.dataset} is not a file or a folder.")
    if is_table(path) and not path.is_dir():
        return _from_table(path, config, expected)
    if config.threat:
        raise InputError(f"--threat is for a table, and {path.name} is none.")
    if path.suffix.lower() not in (".npz", ".npy"):
        return _from_images(path, config, expected)
    return _from_array(*read_inputs(path, expected.shape), expected)


def new_inputs(x: ArrayLike | pd.DataFrame, config: DataConfig, expected: Expected) -> NewInputs:
    """The same for data in memory."""
    if isinstance(x, pd.DataFrame) and (expected.columns or config.threat):
        return _from_table(x, config, expected)
    if config.threat:
        raise InputError("A threat file names columns, so pass x as a DataFrame.")
    return _from_array(*as_inputs(x, expected.shape), expected)


def _from_array(x: np.ndarray, notes: list[str], expected: Expected) -> NewInputs:
    dataset = _unlabeled(x, notes)
    return NewInputs(
        dataset.as_series() if expected.is_series else dataset, {"row": range(1, len(x) + 1)}, {}
    )


def _from_images(path: Path, config: DataConfig, expected: Expected) -> NewInputs:
    files, folder = (list(images_in(path)), path) if path.is_dir() else ([path], path.parent)
    if not files:
        raise InputError(f"{path} holds no images.")
    check_names(files)
    images = cached_images(files, expected.image_format(config), cache_of(config))
    dataset = dataclasses.replace(_unlabeled(images.pixels, []), file_shapes=images.file_shapes)
    return NewInputs(dataset, {"file": [f.relative_to(folder).as_posix() for f in files]}, {})


def _from_table(table: Path | pd.DataFrame, config: DataConfig, expected: Expected) -> NewInputs:
    if not (known := expected.columns):
        raise InputError(
            "This model was not trained by robustlab, so it does not know a table's columns by "
            "name. Save its inputs as x in an .npz file."
        )
    names = [column.name for column in known]
    notes = list[str]()
    used = {name_key(c.name) for c in known}
    sheet = read_sheet(table, config, names[:1], text_columns(known), min(len(names), 2), only=used)
    notes += sheet.notes
    x, columns, warnings = features_of([sheet], names, config, known, notes)
    warnings = _first_blanks(x, known) | warnings
    columns = finish(x, columns, config, notes)
    ids: dict[str, list[str] | range] = {"row": list(map(str, sheet.rows + 1))}
    if blank := sheet.rows[-1] + 1 - len(x):
        notes.append(
            f"{blank:,} rows hold nothing and get no answer. The others keep their numbers."
        )
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        is_spare = name_key(name) not in {*used, name_key(config.label_column or USUAL_LABEL)}
        if is_spare and isinstance(cells, Text):
            heading = "input_row" if name == "row" else name or "index"  # Ours gives the place.
            ids[heading] = cells.each(str, object).tolist()
    return NewInputs(
        _unlabeled(x, notes, tuple(columns)), ids, _out_of_range(x, list(known)) | warnings
    )


def _first_blanks(x: np.ndarray, columns: Sequence[Column]) -> dict[int, str]:
    found: dict[int, str] = {}
    for column, start in zip(columns, starts_of(columns), strict=True):
        if column.was_never_blank:
            rows = np.flatnonzero(blanks_in(x, column, start)).tolist()
            found |= dict.fromkeys(rows, f"{column.name} is blank, which it never was in training")
    return found


def _out_of_range(x: np.ndarray, columns: list[Column]) -> dict[int, str]:
    low, high = feature_ranges(columns)
    is_outside = (x < low) | (x > high)
    names = np.repeat([c.name for c in columns], [c.width for c in columns])
    rows = np.flatnonzero(is_outside.any(axis=1)).tolist()
    return {row: f"{names[is_outside[row].argmax()]} is out of range" for row in rows}


def _unlabeled(
    x: np.ndarray, notes: list[str], columns: tuple[Column, ...] | None = None
) -> Dataset:
    if not len(x):
        raise InputError("There are no inputs in --dataset.")
    y, parts = np.full(len(x), UNLABELED), np.zeros(len(x), np.int8)
    return Dataset(Stacked([x]), y, parts, (), "", tuple(notes), columns)
