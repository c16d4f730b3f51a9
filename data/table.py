"""Reads CSV files. An empty label marks an unlabelled row."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from core.errors import InputError
from data.class_names import index_names, merge_spellings, tidy_name, unlabeled_markers
from data.column_kinds import Survey, column_of, decimal_mark
from data.columns import Column, name_key
from data.csv_rows import CsvFile
from data.dataset import TRAIN, Dataset, Source, Stacked, check_size, digest_of
from data.numbers import GAPS, read_number
from data.splits import rows_for_testing
from flags.data import DataConfig

_LARGEST = float(np.finfo(np.float32).max)


def read_table(
    sources: Sequence[Source], config: DataConfig, known: Sequence[Column] | None
) -> Dataset:
    """`known` are the columns of a trained model: they are found by name and encoded as then."""
    first = CsvFile.open(sources[0].path, config.label_column)
    for name in (*config.drop_columns, *config.fixed_columns, *config.categorical_columns):
        _place(first, name)
    notes: list[str] = []
    names = [column.name for column in known] if known else _feature_names(first, config)
    if clashes := [name for name in names if name_key(name) in _left_out(config)]:
        raise InputError(
            f"The model takes the column {clashes[0]!r} as an input, so that cannot be the label "
            "or be dropped. Train a new model."
        )
    files = [first, *(CsvFile.open(source.path, names[0]) for source in sources[1:])]
    surveys, labels, parts = [Survey(name) for name in names], [], []
    for source, file in zip(sources, files, strict=True):
        places = [_place(file, name) for name in names]
        label = _place(file, config.label_column or "") if source.is_labeled else None
        for line, cells in file.rows():
            for survey, place in zip(surveys, places, strict=True):
                survey.see(cells[place], file, line)
            labels.append("" if label is None else cells[label])
            parts.append(source.part)
    if not labels:
        raise InputError(f"{first.path} has a header and no rows.")

    columns = _with_fixed(known or _columns(surveys, config, notes), config)
    numeric = {column.name for column in columns if column.categories is None}
    decimal = decimal_mark([s for s in surveys if s.name in numeric], first, config.decimal)
    x = _encoded(files, columns, decimal, len(labels), notes)
    y, class_names = index_names(_label_names(labels, notes))
    dataset = Dataset(Stacked([x]), y, np.array(parts, np.int8), class_names, digest="")
    columns = _fill_gaps(x, columns, dataset, refit=known is None, notes=notes)
    digest = digest_of(x, y, dataset.parts, class_names)
    return dataclasses.replace(dataset, digest=digest, notes=tuple(notes), columns=tuple(columns))


def _feature_names(file: CsvFile, config: DataConfig) -> list[str]:
    for line, cells in file.rows():
        # pandas writes its index as a first column without a name.
        if strays := [
            cell for name, cell in zip(file.names[1:], cells[1:], strict=True) if cell and not name
        ]:
            raise file.refusal(
                line, f"{strays[0]!r} stands in a column without a name. Name it, or delete it"
            )
    names = [name for name in file.names if name_key(name) not in _left_out(config)]
    if not names:
        raise InputError(f"{file.path} has no column left to learn from.")
    return names


def _left_out(config: DataConfig) -> set[str]:
    return {"", *map(name_key, (*config.drop_columns, config.label_column or ""))}


def _place(file: CsvFile, name: str) -> int:
    place = file.index(name)
    if place is None:
        raise InputError(
            f"{file.path} has no column named {name!r}. It has "
            f"{', '.join(filter(None, file.names[:40]))}."
        )
    return place


def _columns(surveys: list[Survey], config: DataConfig, notes: list[str]) -> list[Column]:
    columns = []
    for survey in surveys:
        if survey.gaps == survey.rows:
            notes.append(f"Column {survey.name!r} is empty, and is left out.")
        elif survey.counts_rows and survey.rows > 20:
            notes.append(f"Column {survey.name!r} only counts the rows, and is left out.")
        else:
            columns.append(column_of(survey, config))
    if not columns:
        raise InputError("The table has no column to learn from.")
    if categorical := [
        f"{c.name} ({len(c.categories)})" for c in columns if c.categories is not None
    ]:
        notes.append(f"Categories, which the adversary leaves alone: {', '.join(categorical)}.")
    return columns


def _with_fixed(columns: Sequence[Column], config: DataConfig) -> list[Column]:
    named = set(map(name_key, config.fixed_columns))
    return [
        dataclasses.replace(c, is_fixed=c.is_fixed or name_key(c.name) in named) for c in columns
    ]


def _encoded(
    files: list[CsvFile], columns: list[Column], decimal: str, count: int, notes: list[str]
) -> np.ndarray:
    """Numbers, with NaN for a gap; a flag after those that have one; one-hot categories."""
    starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
    check_size(files[0].path, 4 * count * starts[-1])
    x, row, unknown = np.zeros((count, starts[-1]), np.float32), 0, set()
    lookups = [{name: i for i, name in enumerate(column.categories or ())} for column in columns]
    for file in files:
        places = [_place(file, column.name) for column in columns]
        for line, cells in file.rows():
            for column, place, start, lookup in zip(columns, places, starts, lookups, strict=False):
                cell = cells[place]
                if column.categories is None:
                    x[row, start] = _number(cell, decimal, column, file, line)
                elif name_key(cell) in lookup:
                    x[row, start + lookup[name_key(cell)]] = 1
                elif cell.lower() not in GAPS:
                    unknown.add(f"{cell!r} in {column.name}")
            row += 1
    if unknown:
        notes.append(
            "Categories that the model never saw count as missing: "
            f"{', '.join(sorted(unknown)[:5])}."
        )
    return x


def _number(cell: str, decimal: str, column: Column, file: CsvFile, line: int) -> float:
    value = np.nan if cell.lower() in GAPS else read_number(cell, decimal)
    if value is None or abs(value) > _LARGEST:
        raise file.refusal(
            line,
            f"column {column.name!r} must hold numbers, and {cell!r} is not one, or is too large",
        )
    return value


def _fill_gaps(
    x: np.ndarray, columns: list[Column], dataset: Dataset, refit: bool, notes: list[str]
) -> list[Column]:
    """Fills `x` in place. A fill is the median of the training rows."""
    training = np.setdiff1d(np.flatnonzero(dataset.parts == TRAIN), rows_for_testing(dataset))
    filled, start, gaps = [], 0, 0
    for column in columns:
        if column.categories is None:
            is_gap = np.isnan(x[:, start])
            seen = x[training[~is_gap[training]], start]
            if refit and len(seen):
                column = dataclasses.replace(column, fill=float(np.median(seen)))
            x[is_gap, start], gaps = column.fill, gaps + int(is_gap.sum())
            x[is_gap, start + 1 : start + column.width] = 1
        filled.append(column)
        start += column.width
    if gaps:
        notes.append(f"{gaps:,} missing numbers are filled with their column's median.")
    return filled


def _label_names(cells: list[str], notes: list[str]) -> list[str]:
    # A column of whole numbers with blanks comes back from pandas and spreadsheets as 1.0.
    tidy = {cell: re.sub(r"^\+?(-?\d+)([.,]0*)?$", r"\1", tidy_name(cell)) for cell in set(cells)}
    markers = unlabeled_markers(set(tidy.values()), notes)
    return merge_spellings(["" if tidy[cell] in markers else tidy[cell] for cell in cells], notes)
