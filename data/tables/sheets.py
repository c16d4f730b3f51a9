"""Any table as columns of cells: text, or numbers where they were plainly that."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from core.errors import InputError
from core.extras import import_extra
from data.dataset import check_size
from data.tables.columns import name_key
from data.tables.csv_file import MOST_LINES_ABOVE_THE_HEADER, is_header, no_such_header, read_csv
from data.tables.numbers import MISSING, possible_marks, says_missing
from data.tables.workbook import visible_sheets
from flags.data import DataConfig

TABLE_ENDINGS = ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet"

_ROWS_READ_AS_TEXT, _CELLS_READ_AS_TEXT = 2000, 200_000
_MOST_PACKED_BYTES = 2**30
_MISSING_SPELLINGS = pa.array(
    ["NaN", *(case(word) for word in MISSING for case in (str.lower, str.upper, str.title))]
)
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt"}
_ERRORS = {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}

IsText = Callable[[str], bool]


class Text(NamedTuple):
    """Row i holds `distinct[codes[i]]`, so each different cell is looked at once."""

    codes: np.ndarray
    distinct: list[str]

    @classmethod
    def of(cls, cells: Any) -> "Text":
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        return cls(codes, [_as_text(cell) for cell in distinct.tolist()])

    def each(self, function: Callable[[str], Any], dtype: Any = bool) -> np.ndarray:
        return np.array([function(cell) for cell in self.distinct], dtype)[self.codes]


Cells = Text | np.ndarray
"""Numbers are int64, or float64 with NaN for a missing value."""


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Attributes:
    rows: the place of each row below the header. Blank ones are left out.
    lines: the line of the file for each place.
    decimal: the mark that its columns of numbers were read with.
    """

    path: Path
    names: list[str]
    columns: list[Cells]
    rows: np.ndarray
    lines: np.ndarray
    delimiter: str = ""
    decimal: str = "."
    notes: tuple[str, ...] = ()
    header_line: int = 1

    def __getitem__(self, name: str) -> Cells:
        if name not in self:
            listed = ", ".join(filter(None, self.names[:40]))
            raise InputError(f"{self.path} has no column named {name!r}. It has {listed}.")
        return self.columns[list(map(name_key, self.names)).index(name_key(name))]

    def __contains__(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.names)

    def text(self, name: str) -> Text:
        cells = self[name]
        return cells if isinstance(cells, Text) else Text.of(cells)

    def refusal(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[self.rows[row]]}: {problem}.")


def read_sheet(
    source: Path | pd.DataFrame,
    config: DataConfig,
    known: Sequence[str],
    texts: set[str] | None,
    least: int = 2,
    only: set[str] | None = None,
) -> Sheet:
    """The header is found by one of the `known` columns.

    The columns in `texts`, or all for None, are never read as numbers, nor are any outside `only`.
    """
    kept = set(map(name_key, texts or ()))

    def is_used(name: str) -> bool:
        is_dropped = name_key(name) in map(name_key, config.drop_columns)
        return not is_dropped and (only is None or name_key(name) in only)

    def is_text(name: str) -> bool:
        return texts is None or name_key(name) in kept or not is_used(name)

    readers = {".xlsx": _read_xlsx, ".parquet": _read_parquet}
    if isinstance(source, pd.DataFrame):
        sheet = _from_frame(Path("the DataFrame"), source, known, is_text, least)
    else:
        sheet = readers.get(source.suffix.lower(), _read_csv)(source, config, known, is_text, least)
    keys = [name_key(name) for name in sheet.names if name]
    if len(set(keys)) < len(keys):
        twice = min(key for key in keys if keys.count(key) > 1)
        raise InputError(f"{sheet.path} has two columns named {twice!r}. Rename one.")
    return _checked(_without_blank_rows(sheet), is_used)


def is_missing(cells: Cells) -> np.ndarray:
    return cells.each(says_missing) if isinstance(cells, Text) else np.isnan(cells)


def _read_csv(path: Path, config: DataConfig, known: Any, is_text: IsText, least: int) -> Sheet:
    """In a long file, the first rows say which columns pyarrow may read as numbers."""
    file, texts, ends = read_csv(path, config.encoding, known, least)
    is_long = len(ends) >= _ROWS_READ_AS_TEXT or len(ends) * len(texts) > _CELLS_READ_AS_TEXT
    marks = {}
    for place, name in enumerate(file.names if is_long else ()):
        head = _text(texts[place][:_ROWS_READ_AS_TEXT]).distinct
        seen = {possible_marks(cell) for cell in head if not says_missing(cell)}
        if not is_text(name) and "" not in seen:
            marks[place] = seen
    proved = set().union(*marks.values())
    is_comma = config.decimal == "comma" or (not config.decimal and "," in proved)
    decimal = "," if is_comma else "."
    is_sure = bool(config.decimal) or decimal in proved or file.delimiter != ";"

    def column(place: int, cells: pa.ChunkedArray) -> Cells:
        return _numbers(cells, decimal if is_sure else None) if place in marks else _text(cells)

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        columns = list(threads.map(column, range(len(texts)), texts))
    rows = np.arange(len(ends))
    return Sheet(
        path, file.names, columns, rows, ends, file.delimiter, decimal, (), file.header_line
    )


def _text(cells: pa.ChunkedArray) -> Text:
    encoded = pc.dictionary_encode(cells).combine_chunks()
    return Text(encoded.indices.to_numpy(), list(map(str.strip, encoded.dictionary.to_pylist())))


def _numbers(cells: pa.ChunkedArray, decimal: str | None) -> Cells:
    """Text unless every cell is a plain number. With no sure `decimal`, a whole one."""
    plain = pc.ascii_trim_whitespace(cells)
    is_blank = pc.is_in(plain, _MISSING_SPELLINGS)
    if pc.any(is_blank).as_py():
        plain = pc.if_else(is_blank, None, plain)
    if decimal == ",":  # A point is then no part of a plain number.
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
    for kind in (pa.int64(), pa.float64()) if decimal else (pa.int64(),):
        with contextlib.suppress(pa.ArrowInvalid):
            plain[:_ROWS_READ_AS_TEXT].cast(kind)  # A cast that fails is slow to do so.
            return plain.cast(kind).to_numpy()
    return _text(cells)


def _read_xlsx(path: Path, config: DataConfig, known: Any, is_text: IsText, least: int) -> Sheet:
    import_extra("openpyxl", "tables", "An .xlsx file")
    widest: list[str] = []
    for title, frame, complaint in _unpacked(path, visible_sheets):
        for above, row in enumerate(frame[:MOST_LINES_ABOVE_THE_HEADER].to_numpy(), 1):
            widest = max(widest, names := list(map(_as_text, row)), key=len)
            if is_header(names, known, least):
                if complaint:
                    raise InputError(f"{path} {complaint}.")
                columns: list[Cells] = [Text.of(frame[i][above:]) for i in frame]
                rows, note = np.arange(len(frame) - above), f"The sheet {title!r} is read."
                return Sheet(path, names, columns, rows, rows + above + 1, notes=(note,))
    raise no_such_header(path, known, widest)


def _read_parquet(path: Path, config: DataConfig, known: Any, is_text: IsText, least: int) -> Sheet:
    return _from_frame(path, _unpacked(path, pd.read_parquet), known, is_text, least)


def _from_frame(path: Path, frame: pd.DataFrame, known: Any, is_text: IsText, least: int) -> Sheet:
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    if not is_header(names := [str(name).strip() for name in frame], known, least):
        raise no_such_header(path, known, names)
    columns = []
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if column.dtype == object:  # It may hold lists.
            column = column.map(str, na_action="ignore")
        columns.append((Text.of if is_text(name) else _cells)(column))
    return Sheet(path, names, columns, np.arange(len(frame)), np.arange(len(frame)) + 2)


def _unpacked(path: Path, read: Callable[[Path], Any]) -> Any:
    check_size(path, path.stat().st_size, _MOST_PACKED_BYTES)
    try:
        return read(path)
    except Exception as error:  # Each engine has kinds of its own.
        raise InputError(f"{path} is damaged, or is no {path.suffix} file: {error}") from None


def _cells(column: pd.Series) -> Cells:
    if column.dtype == np.int64:
        return column.to_numpy()
    is_numeric = column.dtype.kind in "iuf"
    return column.to_numpy(np.float64, na_value=np.nan) if is_numeric else Text.of(column)


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell is pd.NA or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _without_blank_rows(sheet: Sheet) -> Sheet:
    is_blank = np.ones(len(sheet.rows), bool)
    for cells in sheet.columns:
        is_blank = is_blank & is_missing(cells) if is_blank.any() else is_blank
    if not is_blank.any():
        return sheet

    def kept(cells: Cells) -> Cells:
        if not isinstance(cells, Text):
            return cells[~is_blank]
        codes, used = pd.factorize(cells.codes[~is_blank])
        return Text(codes, [cells.distinct[code] for code in used])

    return dataclasses.replace(
        sheet, columns=list(map(kept, sheet.columns)), rows=sheet.rows[~is_blank]
    )


def _checked(sheet: Sheet, is_used: IsText) -> Sheet:
    if not len(sheet.rows):
        raise InputError(f"{sheet.path} has a header and no rows.")
    pairs = list(zip(sheet.names, sheet.columns, strict=True))
    for name, cells in pairs:
        if isinstance(cells, Text) and is_used(name) and not _ERRORS.isdisjoint(cells.distinct):
            error = cells.distinct[
                cells.codes[row := int(cells.each(_ERRORS.__contains__).argmax())]
            ]
            raise sheet.refusal(row, f"column {name!r} holds the error {error}. Mend or empty it")
    if all(isinstance(cells, Text) and name in cells.distinct for name, cells in pairs):
        again = np.all([sheet.text(name).each(name.__eq__) for name in sheet.names if name], axis=0)
        if again.any():
            raise sheet.refusal(again.argmax(), "the header stands again. Delete that line")
    for cells in sheet.columns:
        if not isinstance(cells, Text) or (last := cells.distinct[cells.codes[-1]]):
            is_alone = isinstance(cells, Text) and np.sum(cells.codes == cells.codes[-1]) == 1
            if is_alone and name_key(last).rstrip(":") in _TOTALS:
                raise sheet.refusal(-1, "the row looks like a total, not an example. Delete it")
            break
    return sheet
