"""Works out what each column of a table holds, and refuses by name what it cannot be sure of."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core.errors import InputError
from data.class_names import refuse_lookalikes
from data.columns import Column, name_key, plain_text
from data.numbers import MISSING, possible_marks, starts_like_a_number
from data.sheets import Sheet, Text, is_missing
from flags.data import DataConfig

MOST_CATEGORIES = 1_000

_FEW_CATEGORIES = 20


class Place(NamedTuple):
    sheet: Sheet
    row: int
    cell: str


class Survey:
    """What a column holds, over all sheets. `first` has the first cell of each kind."""

    def __init__(self, name: str, sheets: Sequence[Sheet]) -> None:
        self.name, self._sheets, self.first = name, sheets, dict[str, Place]()
        self.rows = sum(len(sheet.rows) for sheet in sheets)
        self.missing = sum(int(is_missing(sheet[name]).sum()) for sheet in sheets)
        for sheet in sheets:
            for kind, place in _first_of_each_kind(sheet, name).items():
                self.first.setdefault(kind, place)

    @property
    def counts_rows(self) -> bool:
        if self.missing or self.first.keys() != {"whole"} or self.rows <= _FEW_CATEGORIES:
            return False
        parts = [sheet[self.name] for sheet in self._sheets]
        if any(not isinstance(part, Text) and part.dtype.kind == "f" for part in parts):
            return False
        numbers = (p.each(_count, float) if isinstance(p, Text) else p for p in parts)
        return bool(np.all(np.diff(np.concatenate(list(numbers))) == 1))

    def categories(self) -> set[str]:
        cells = {cell for sheet in self._sheets for cell in sheet.text(self.name).distinct}
        return set(map(plain_text, cells)) - {""}


def decimal_mark(surveys: Sequence[Survey], sheet: Sheet, given: str | None) -> str:
    """The mark that the file's own numbers prove. 1,234 alone proves nothing."""
    if given:
        return {"point": ".", "comma": ","}[given]
    proofs = {mark: s.first[mark] for s in reversed(surveys) for mark in ".," if mark in s.first}
    if len(proofs) == 2:
        one, other = proofs.values()
        line = other.sheet.line_of(int(other.sheet.rows[other.row]))
        raise one.sheet.refusal(
            one.row,
            f"{one.cell} and, on line {line}, {other.cell} use different decimal marks. "
            "Make them the same",
        )
    if proofs:
        return next(iter(proofs))
    for place in (survey.first["unclear"] for survey in surveys if "unclear" in survey.first):
        if "," in place.cell or sheet.delimiter == ";":
            raise place.sheet.refusal(
                place.row,
                f"the mark in {place.cell} may be decimal or may group thousands. Pass "
                "--decimal=point or --decimal=comma",
            )
    return "."


def column_of(survey: Survey, config: DataConfig, notes: list[str]) -> Column:
    name, first = survey.name, survey.first
    is_declared = name_key(name) in map(name_key, config.categorical_columns)
    if not is_declared and "text" not in first and "odd" not in first:
        return Column(name, flags_missing=survey.missing > 0)
    categories = survey.categories()
    # Such as 3G and 4G, or 18-25 and over 25. Amounts with units would be many.
    are_codes = first.keys() <= {"odd", "text"} and len(categories) <= min(
        _FEW_CATEGORIES, survey.rows / 4
    )
    if not (is_declared or are_codes or first.keys() == {"text"}):
        place = first.get("odd") or first["text"]
        raise place.sheet.refusal(
            place.row,
            f"column {name!r} holds numbers, and {place.cell!r} is not a plain one. Mend the cell, "
            "or name the column in --categorical_columns or --drop_columns",
        )
    most = (
        MOST_CATEGORIES
        if is_declared
        else np.clip(survey.rows / 2, _FEW_CATEGORIES, MOST_CATEGORIES)
    )
    if len(categories) > most:
        raise InputError(
            f"Column {name!r} has a different text in most rows, or over {MOST_CATEGORIES:,} in "
            f"all, like an ID or a remark. Leave it out with --drop_columns={name!r}."
        )
    refuse_lookalikes(categories, f"Column {name!r}")
    cases = collections.Counter(category.lower() for category in categories)
    if alike := sorted(category for category in categories if cases[category.lower()] > 1):
        notes.append(
            f"In column {name!r}, {', '.join(alike[:6])} differ only in case and are kept apart. "
            "If those are slips, mend them."
        )
    return Column(name, sorted(categories))


def _first_of_each_kind(sheet: Sheet, name: str) -> dict[str, Place]:
    cells = sheet[name]
    if not isinstance(cells, Text):
        has_fraction = (cells != np.round(cells)) & ~np.isnan(cells)
        kind = sheet.decimal if has_fraction.any() else "whole"
        row = int(has_fraction.argmax())
        return {kind: Place(sheet, row, str(cells[row]).replace(".", sheet.decimal))}
    codes: dict[str, int] = {}
    for code, cell in enumerate(cells.distinct):
        if cell.lower() not in MISSING:
            codes.setdefault(_kind(cell), code)
    return {
        kind: Place(sheet, int(np.argmax(cells.codes == code)), cells.distinct[code])
        for kind, code in codes.items()
    }


def _kind(cell: str) -> str:
    kind = possible_marks(cell) or ("odd" if starts_like_a_number(cell) else "text")
    if kind != ".,":
        return kind
    return "unclear" if "." in cell or "," in cell else "whole"


def _count(cell: str) -> float:
    return float(cell) if cell.isdecimal() else np.nan
