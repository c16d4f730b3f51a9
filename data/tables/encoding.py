"""From a table's cells to the features that a network takes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from data.class_names import tidy_name
from data.dataset import check_size
from data.tables.columns import Column, plain_text
from data.tables.numbers import read_number, says_missing
from data.tables.sheets import Sheet, Text

_LARGEST = float(np.finfo(np.float32).max)
_FAR_FROM_ZERO = 1e4  # Standard deviations. From here float32 keeps under three digits of them.
_MISSING, _UNKNOWN = -1, -2
_ROWS_AT_ONCE = 2**12


def numbers_in(sheets: Sequence[Sheet], name: str, decimal: str) -> np.ndarray:
    """In float64, with NaN for a missing value."""

    def number(cell: str) -> float:
        value = np.nan if says_missing(cell) else read_number(cell, decimal)
        return np.inf if value is None else value

    found = []
    for sheet in sheets:
        cells = sheet[name]
        found.append(
            cells.each(number, float) if isinstance(cells, Text) else np.asarray(cells, float)
        )
        if (is_bad := np.abs(found[-1]) > _LARGEST).any():
            text, row = sheet.text(name), int(is_bad.argmax())
            cell = text.distinct[text.codes[row]]
            raise sheet.refusal(
                row, f"column {name!r} must hold numbers, and {cell!r} is not one, or is too large"
            )
    return np.concatenate(found)


def with_origin(column: Column, numbers: np.ndarray) -> Column:
    seen = numbers[~np.isnan(numbers)]
    is_far = len(seen) and 0 < seen.std() * _FAR_FROM_ZERO < abs(seen.mean())
    return dataclasses.replace(column, origin=float(np.round(seen.mean()))) if is_far else column


def encode(
    sheets: Sequence[Sheet], columns: Sequence[Column], numbers: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[int, str]]:
    """Numbers (NaN if missing) and one-hot categories; and by row, one that no column knows."""
    count = sum(len(sheet.rows) for sheet in sheets)
    starts = np.cumsum([0, *(c.width for c in columns)])
    check_size(sheets[0].path, 4 * count * int(starts[-1]))
    x, unknown = np.zeros((count, starts[-1]), np.float32), dict[int, str]()
    placed = list(zip(columns, starts, strict=False))
    for top in range(0, count, _ROWS_AT_ONCE):  # So many stay in the processor's cache.
        for column, start in (pair for pair in placed if pair[0].categories is None):
            block = slice(top, top + _ROWS_AT_ONCE)
            x[block, start] = numbers[column.name][block] - column.origin
    for column, start in (pair for pair in placed if pair[0].categories is not None):
        texts = [sheet.text(column.name) for sheet in sheets]
        places = np.concatenate([_places(text, column) for text in texts])
        x[np.flatnonzero(places >= 0), start + places[places >= 0]] = 1
        if np.any(places == _UNKNOWN):
            words = np.concatenate([text.each(repr, object) for text in texts])
            rows = np.flatnonzero(places == _UNKNOWN).tolist()
            unknown |= {row: f"{words[row]} in {column.name}" for row in rows}
    return x, unknown


def _places(text: Text, column: Column) -> np.ndarray:
    spellings = column.spellings()

    def place(cell: str) -> int:
        tidy, plain = tidy_name(cell), plain_text(cell)
        forms = (form for form in (tidy, tidy.lower(), plain, plain.lower()) if form in spellings)
        otherwise = _MISSING if says_missing(plain) else _UNKNOWN
        return next(map(spellings.__getitem__, forms), otherwise)

    return text.each(place, int)
