"""Works out what each column of a table holds, and refuses by name what it cannot be sure of."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core.errors import InputError
from data.class_names import refuse_lookalikes
from data.tables.columns import Column, name_key, plain_text
from data.tables.numbers import possible_marks, says_missing, starts_like_a_number
from data.tables.sheets import Sheet, Text, is_missing
from flags.data import DataConfig

MOST_CATEGORIES = 1_000

_FEW_CATEGORIES = 20
_NAMES_AN_ID = re.compile(
    r"(?i:(^|[\W_])(id|key|no|nr|index|idx|row)\W*$|^id[\W_]|^unnamed)|[a-z]I[dD]$"
)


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
        """Whole numbers that never repeat, where a measurement would have."""
        if self.first.keys() != {"whole"} or len(self._sheets[0].rows) <= _FEW_CATEGORIES:
            return False
        cells = self._sheets[0][self.name]  # Another file may start again from 1.
        if not isinstance(cells, Text) and cells.dtype.kind == "f" and not self.missing:
            return False
        numbers = cells.each(_count, float) if isinstance(cells, Text) else cells
        numbers = numbers[np.abs(numbers) < 2**62]
        gaps, steps = np.diff(np.unique(numbers)).astype(np.int64), np.diff(numbers)
        if len(gaps) < _FEW_CATEGORIES or _NAMES_AN_ID.search(self.name):
            return len(gaps) >= max(_FEW_CATEGORIES, len(numbers) / 2)
        # Values that lie so close would by chance have about this many ties.
        ties = len(gaps) / (3 * np.median(gaps // np.gcd.reduce(gaps)))
        slow, fast = sorted(map(np.median, np.array_split(gaps, 2)))
        runs_evenly = abs(np.sign(steps).sum()) == len(steps) and fast < 2 * slow
        return len(gaps) == len(steps) and bool(ties > 3 or runs_evenly)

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
        line = other.sheet.lines[other.sheet.rows[other.row]]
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
    are_few = len(categories) <= min(_FEW_CATEGORIES, survey.rows / 4)
    are_codes = are_few and first.keys() <= {"odd", "text"}
    if not (is_declared or are_codes or first.keys() == {"text"}):
        place = first.get("odd") or first["text"]
        raise place.sheet.refusal(
            place.row,
            f"column {name!r} holds numbers, and {place.cell!r} is not a plain one. Mend the cell, "
            "or name the column in --categorical_columns or --drop_columns",
        )
    most = min(np.inf if is_declared else max(survey.rows / 2, _FEW_CATEGORIES), MOST_CATEGORIES)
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
        if not says_missing(cell):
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
