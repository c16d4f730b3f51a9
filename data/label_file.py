"""The file that suggest.py writes and its user fills in: the labels of a folder, array or table."""

import dataclasses
import string
from pathlib import Path
from typing import NamedTuple

import numpy as np

from core.errors import InputError
from data.class_names import index_names, merge_spellings
from data.dataset import TRAIN, Dataset, digest_of
from data.images.label_list import (
    LABEL_NAMES,
    PURPOSE,
    cells_of,
    files_named,
    name_in,
    purposes_beside,
    suggested_list_in,
    with_purpose_column,
)
from data.markers import without_markers
from data.tables.columns import plain_text
from data.tables.sheets import Sheet, read_sheet
from flags.data import DataConfig

FILE, ROW, CHECK, LABEL = "file", "row", "check", "label"
FOR_TRAINING, FOR_THE_TEST = "training", "test"

_CHECK_LETTERS = 4


class LabelFile(NamedTuple):
    """Attributes:
    label: the column of labels.
    rows: the data's row for each line.
    purposes: what each line was suggested for, if it was.
    naming: the column that names a folder's files.
    """

    sheet: Sheet
    label: str
    rows: np.ndarray
    purposes: np.ndarray
    naming: str | None = None


def label_file_of(config: DataConfig) -> Path | None:
    if config.label_file:
        return Path(config.label_file)
    return suggested_list_in(folder) if (folder := Path(config.dataset)).is_dir() else None


def read_label_file(path: Path, dataset: Dataset, config: DataConfig) -> LabelFile:
    known = [*filter(None, [config.label_column] * bool(dataset.files)), *LABEL_NAMES]
    sheet = read_sheet(path, config, known, None)
    sheet = with_purpose_column(sheet)
    label = next(name for name in known if name in sheet)
    naming = None
    if dataset.files:
        places = {file: row for row, file in enumerate(dataset.files)}
        naming, files = files_named(sheet, label, Path(config.dataset), dataset.files)
        rows = np.array([places[file] for file in files])
    else:
        rows = _numbered_rows(sheet, dataset)
    if PURPOSE in sheet:
        purposes = _purposes(sheet, label)
    else:
        purposes = _purposes_beside(path, [names_of(dataset, row, config) for row in rows])
    return LabelFile(sheet, label, rows, np.array(purposes), naming)


def _purposes(sheet: Sheet, label: str) -> list[str]:
    cells = cells_of(sheet, PURPOSE)
    for line, cell in enumerate(cells):
        if cell.lower() not in ("", FOR_TRAINING, FOR_THE_TEST):
            problem = f"{PURPOSE} is {cell!r}. A label belongs in the column {label}"
            raise sheet.refusal(line, problem)
    return [cell.lower() for cell in cells]


def _purposes_beside(path: Path, names: list[dict[str, str]]) -> list[str]:
    if not purposes_beside(path).exists():
        return [""] * len(names)
    sheet = read_sheet(purposes_beside(path), DataConfig(), [PURPOSE], None)
    naming = FILE if FILE in names[0] else ROW
    stated = dict(zip(cells_of(sheet, naming), _purposes(sheet, LABEL), strict=True))
    return [stated.get(line[naming], "") for line in names]


def with_labels_from(path: Path, dataset: Dataset, config: DataConfig) -> Dataset:
    """A training row that the file leaves out is unlabelled."""
    file, notes = read_label_file(path, dataset, config), list(dataset.notes)
    own = np.array([*dataset.class_names, ""], object)[dataset.y]
    labels, stated = np.where(dataset.parts == TRAIN, "", own), dict[int, str]()
    texts = map(plain_text, cells_of(file.sheet, file.label))
    for line, (row, text) in enumerate(zip(file.rows, texts, strict=True)):
        labels[row] = stated[row] = stated.get(row) or text
        if text not in ("", stated[row]):
            raise file.sheet.refusal(line, "an earlier line gives this example another label")
    if hidden := np.sum((own != "") & (labels == "")):
        notes.append(
            f"{hidden:,} examples have a label in the data, and none in {path.name}: unlabelled."
        )
    labels, marked = without_markers(
        labels, notes, kept=[*config.keep_labels, *dataset.class_names]
    )
    y, class_names = index_names(merge_spellings(labels.tolist(), notes))
    suggested, drawn = (
        np.unique(file.rows[file.purposes == p]) for p in (FOR_TRAINING, FOR_THE_TEST)
    )
    parts = dataset.parts.copy()
    parts[file.rows[file.purposes != ""]] = TRAIN  # Also if the image lies in a folder test/.
    return dataclasses.replace(
        dataset,
        y=y,
        parts=parts,
        class_names=class_names,
        digest=digest_of(dataset.digest, y, class_names, suggested, drawn),
        notes=tuple(dict.fromkeys(notes)),
        marked=marked,
        suggested=suggested,
        drawn=drawn,
    )


def names_of(dataset: Dataset, row: int, config: DataConfig) -> dict[str, str]:
    """The cells by which the file knows this row."""
    if dataset.files:
        return {FILE: name_in(Path(config.dataset), dataset.files[row])}
    return {ROW: str(row + 1), CHECK: _check_of(dataset, row)}


def _numbered_rows(sheet: Sheet, dataset: Dataset) -> np.ndarray:
    rows, checks = [], cells_of(sheet, CHECK) if CHECK in sheet else None
    for line, cell in enumerate(map(plain_text, cells_of(sheet, ROW))):
        if not (cell.isdecimal() and 1 <= int(cell) <= len(dataset.y)):
            raise sheet.refusal(line, f"{cell!r} is no row from 1 to {len(dataset.y):,}")
        rows.append(int(cell) - 1)
        if checks and checks[line] not in ("", _check_of(dataset, rows[-1])):
            raise InputError(
                f"Row {cell} of the data is not the one that {sheet.path} was made for. Use the "
                "data in its former order, with the same flags for its columns. If the rows are "
                f"still in their places, delete the column {CHECK}."
            )
    return np.array(rows)


def _check_of(dataset: Dataset, row: int) -> str:
    """Letters from its values. No spreadsheet takes them for a number or a date."""
    digits = int(dataset.fingerprints[row]).to_bytes(8)[:_CHECK_LETTERS]
    return "x" + "".join(string.ascii_lowercase[digit % 26] for digit in digits)
