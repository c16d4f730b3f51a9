"""Reads tables. An empty label marks an unlabelled row."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from core.errors import InputError
from data.class_names import index_names, merge_spellings
from data.copies import Copies
from data.dataset import TRAIN, Dataset, Source, Stacked, digest_of
from data.images.label_list import PURPOSE
from data.markers import without_markers
from data.tables.column_kinds import Survey, column_of, decimal_mark
from data.tables.columns import Column, name_key, plain_text, starts_of
from data.tables.csv_file import NoSuchColumn, looks_like_data, no_such_header
from data.tables.encoding import encode, numbers_in, with_origin
from data.tables.sheets import Sheet, is_missing, read_sheet
from data.tables.threat_file import stated_kinds, with_stated_threat
from flags.data import DataConfig

USUAL_LABEL = "label"

_NO_LABEL = "None", "none", "NONE", "-"


def read_table(
    sources: Sequence[Source],
    config: DataConfig,
    known: Sequence[Column] | None,
    copies: Copies,
    needs_labels: bool = True,
) -> Dataset:
    """`known` are the columns of a trained model: they are found by name and encoded as then.

    One whose `fill` is NaN takes it from the training rows.
    """
    label, notes = config.label_column or USUAL_LABEL, list[str]()
    stated, blanks = ((), ()) if known else stated_kinds(config)
    texts = {
        label,
        *stated,
        *config.drop_columns,
        *config.categorical_columns,
        *text_columns(known),
    }
    try:
        first = read_sheet(sources[0].path, config, [label], texts)
    except NoSuchColumn:
        if needs_labels or config.label_column not in (None, USUAL_LABEL):
            raise
        first = read_sheet(sources[0].path, config, [], texts)
        sources = [sources[0]._replace(is_labeled=False), *sources[1:]]
        notes.append(f"No column is named {label!r}. If one holds labels, pass --label_column.")
    else:
        if label in first.text(label).distinct and looks_like_data(first.names):
            raise no_such_header(first.path, [label], first.names)
        if not config.label_column:
            notes.append(f"The labels are taken from the column {USUAL_LABEL!r}.")
    for name in (*config.drop_columns, *config.fixed_columns, *config.categorical_columns):
        first[name]  # Refuses a name that is not there.
    config = dataclasses.replace(config, categorical_columns=(*config.categorical_columns, *stated))
    left_out = {"", *map(name_key, (*config.drop_columns, label))}
    names = [column.name for column in known] if known else _feature_names(first, left_out)
    if clashes := [name for name in names if name_key(name) in left_out]:
        raise InputError(
            f"The model takes the column {clashes[0]!r} as an input, so that cannot be the label "
            "or be dropped. Train a new model."
        )
    sheets = [first, *(read_sheet(source.path, config, names[:1], texts) for source in sources[1:])]
    if worksheets := [sheet.path for sheet in sheets if PURPOSE in sheet]:
        raise InputError(
            f"{worksheets[0]} is a file from suggest.py. Pass it as --label_file, and the data "
            "that it is about as --dataset."
        )
    labels = [
        sheet.text(label).each(plain_text, object) if source.is_labeled else [""] * len(sheet.rows)
        for source, sheet in zip(sources, sheets, strict=True)
    ]
    notes += [note for sheet in sheets for note in sheet.notes]
    cells = np.concatenate(labels, dtype=object)
    # Beside a single other class, None is a class.
    others = {name.lower() for name in set(cells) - {"", *_NO_LABEL}}
    cells, marked = without_markers(cells, notes, _NO_LABEL * (len(others) > 1), config.keep_labels)
    y, class_names = index_names(merge_spellings(cells.tolist(), notes))
    parts = np.repeat([source.part for source in sources], list(map(len, labels))).astype(np.int8)
    x, columns, _ = features_of(sheets, names, config, known, notes, blanks)
    dataset = Dataset(Stacked([x]), y, parts, class_names, "", marked=marked, copies=copies)
    if not known or any(np.isnan(column.fill) for column in known):
        is_training = parts == TRAIN
        is_training[dataset.test_rows] = False
        columns = _fitted(x, is_training, columns)
    if np.isnan(x).any():  # Once they are filled in, other rows may be equal by chance.
        dataset = dataclasses.replace(dataset)
    columns = finish(x, columns, config, notes)
    digest = digest_of(x, y, parts, class_names)
    return dataset.described(digest=digest, notes=tuple(notes), columns=tuple(columns))


def text_columns(columns: Sequence[Column] | None) -> set[str]:
    return {column.name for column in columns or () if column.categories is not None}


def features_of(
    sheets: list[Sheet],
    names: list[str],
    config: DataConfig,
    known: Sequence[Column] | None,
    notes: list[str],
    may_be_blank: Sequence[str] = (),
) -> tuple[np.ndarray, list[Column], dict[int, str]]:
    """NaN marks a missing value. Also the columns, and the rows with a category that they lack.

    A number that an attacker may empty gets a flag, or its blank would pass for the median.
    """
    surveys = [Survey(name, sheets) for name in names if name not in text_columns(known)]
    columns = list(known or _columns(surveys, config, notes))
    numeric = {column.name for column in columns if column.categories is None}
    decimal = decimal_mark([s for s in surveys if s.name in numeric], sheets[0], config.decimal)
    numbers = {c.name: numbers_in(sheets, c.name, decimal) for c in columns if c.name in numeric}
    if not known:
        columns = [with_origin(c, numbers[c.name]) if c.name in numeric else c for c in columns]
        flagged = {name for name in numeric if name_key(name) in map(name_key, may_be_blank)}
        columns = [
            dataclasses.replace(c, flags_missing=True) if c.name in flagged else c for c in columns
        ]
    x, unknown = encode(sheets, columns, numbers)
    if unknown:
        listed = ", ".join(sorted(set(unknown.values()))[:5])
        notes.append(f"Categories that the model never saw count as missing: {listed}.")
    return x, columns, unknown


def finish(
    x: np.ndarray, columns: list[Column], config: DataConfig, notes: list[str]
) -> list[Column]:
    """Fills in missing values in place, and returns the columns under the threat asked for."""
    missing, start = np.isnan(x), 0
    for column in columns if missing.any() else ():
        x[missing[:, start], start] = column.fill
        x[missing[:, start], start + 1 : start + column.width] = 1
        start += column.width
    if missing.any():
        notes.append(f"{missing.sum():,} missing numbers are filled with their column's median.")
    held = set(map(name_key, config.fixed_columns))
    columns = with_stated_threat(columns, config) if config.threat else columns
    return [
        dataclasses.replace(c, is_fixed=True) if name_key(c.name) in held else c for c in columns
    ]


def _feature_names(sheet: Sheet, left_out: set[str]) -> list[str]:
    # pandas writes its index as a first column without a name.
    for name, cells in zip(sheet.names[1:], sheet.columns[1:], strict=True):
        if not name and not (missing := is_missing(cells)).all():
            problem = "a value stands in a column without a name. Name it, or delete it"
            raise sheet.refusal(int(missing.argmin()), problem)
    names = [name for name in sheet.names if name_key(name) not in left_out]
    if not names:
        raise InputError(f"{sheet.path} has no column left to learn from.")
    return names


def _columns(surveys: list[Survey], config: DataConfig, notes: list[str]) -> list[Column]:
    columns = []
    for survey in surveys:
        if survey.missing == survey.rows:
            notes.append(f"Column {survey.name!r} is empty, and is left out.")
        elif survey.counts_rows:
            notes.append(f"Column {survey.name!r} only numbers the rows, and is left out.")
        else:
            columns.append(column_of(survey, config, notes))
    if not columns:
        raise InputError("The table has no column to learn from.")
    if categorical := [f"{c.name} ({c.width})" for c in columns if c.categories is not None]:
        notes.append(f"Categories, which only a threat file lets change: {', '.join(categorical)}.")
    return columns


def _fitted(x: np.ndarray, is_training: np.ndarray, columns: list[Column]) -> list[Column]:
    """With each number's median and range, and whether the column had a blank."""
    fitted = []
    for column, start in zip(columns, starts_of(columns), strict=True):
        is_blank = blanks_in(x, column, start)
        column = dataclasses.replace(column, was_never_blank=not is_blank[is_training].any())
        if column.categories is None and len(seen := x[:, start][is_training & ~is_blank]):
            ends = [column.origin + float(end) for end in (seen.min(), seen.max())]
            column = dataclasses.replace(column, fill=float(np.median(seen)), seen=ends)
        fitted.append(column)
    return fitted


def blanks_in(x: np.ndarray, column: Column, start: int) -> np.ndarray:
    """Which rows have no value in this column, before `finish` has filled them in."""
    if column.categories is None:
        return np.isnan(x[:, start])
    return np.asarray(x[:, start : start + column.width].sum(axis=1) == 0)
