"""Any table as columns of cells: text, or numbers where they were plainly that."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from core.errors import InputError
from core.extras import import_extra
from data.columns import name_key
from data.csv_file import MOST_LINES_ABOVE_THE_HEADER, CsvFile, is_header, no_such_header
from data.dataset import check_size
from data.numbers import MISSING, possible_marks
from flags.data import DataConfig

TABLE_ENDINGS = ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet"

_ROWS_READ_AS_TEXT = 2000
_MOST_PACKED_BYTES = 2**30
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt"}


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
    decimal: the mark that its columns of numbers were read with.
    """

    path: Path
    names: list[str]
    columns: list[Cells]
    rows: np.ndarray
    line_of: Callable[[int], int]
    delimiter: str = ""
    decimal: str = "."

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
        return InputError(f"{self.path}, line {self.line_of(int(self.rows[row]))}: {problem}.")


def read_sheet(
    path: Path,
    config: DataConfig,
    known_column: str,
    texts: set[str],
    least: int = 2,
    only: set[str] | None = None,
) -> Sheet:
    """The header is found by `known_column`.

    The columns in `texts` are never read as numbers, nor are any outside `only`.
    """
    kept = set(map(name_key, texts))

    def is_text(name: str) -> bool:
        return name_key(name) in kept or (only is not None and name_key(name) not in only)

    reader = {".xlsx": _read_workbook, ".parquet": _read_parquet}.get(
        path.suffix.lower(), _read_csv
    )
    sheet = reader(path, config, known_column, is_text, least)
    keys = [name_key(name) for name in sheet.names if name]
    if len(set(keys)) < len(keys):
        twice = min(key for key in keys if keys.count(key) > 1)
        raise InputError(f"{path} has two columns named {twice!r}. Rename one.")
    return _checked(_without_blank_rows(sheet))


def is_missing(cells: Cells) -> np.ndarray:
    return (
        cells.each(lambda cell: cell.lower() in MISSING)
        if isinstance(cells, Text)
        else np.isnan(cells)
    )


def _read_csv(path: Path, config: DataConfig, known: str, is_text: IsText, least: int) -> Sheet:
    """The first rows, read as text, say which columns pandas may read as numbers."""
    file = CsvFile(path, config.encoding).with_header(known, least)
    file.check_rows()
    places = list(range(len(file.names)))
    frame, decimal = file.read(places, set(places), ".", _ROWS_READ_AS_TEXT), "."
    if len(frame) == _ROWS_READ_AS_TEXT:
        marks = {
            i: {
                possible_marks(cell)
                for cell in Text.of(frame[i]).distinct
                if cell.lower() not in MISSING
            }
            for i in places
            if not is_text(file.names[i])
        }
        proved = set().union(*(found for found in marks.values() if "" not in found))
        decimal = (
            "," if config.decimal == "comma" or (not config.decimal and "," in proved) else "."
        )
        as_text = {i for i in places if "" in marks.get(i, {""})}
        frame = file.read(places, as_text, decimal)
        is_clear = config.decimal or decimal in proved or file.delimiter != ";"
        kinds = "iuf" if is_clear else "iu"
        if odd := [i for i in places if i not in as_text and frame[i].dtype.kind not in kinds]:
            frame[odd] = file.read(odd, set(odd), decimal)
    columns = [_cells(frame[i]) for i in places]
    return Sheet(
        path,
        list(file.names),
        columns,
        np.arange(len(frame)),
        file.line_of,
        file.delimiter,
        decimal,
    )


def _read_workbook(
    path: Path, config: DataConfig, known: str, is_text: IsText, least: int
) -> Sheet:
    """The first sheet that has the known column."""
    import_extra("openpyxl", "tables", "An .xlsx file")
    widest: list[str] = []
    for frame in _unpacked(
        path, pd.read_excel, sheet_name=None, header=None, dtype=object, na_filter=False
    ).values():
        for above, row in enumerate(frame.to_numpy()[:MOST_LINES_ABOVE_THE_HEADER], 1):
            widest = max(widest, names := list(map(_as_text, row)), key=len)
            if is_header(names, known, least):
                columns: list[Cells] = [Text.of(frame[i][above:]) for i in frame]
                return Sheet(
                    path, names, columns, np.arange(len(frame) - above), (above + 1).__add__
                )
    raise no_such_header(path, known, widest)


def _read_parquet(path: Path, config: DataConfig, known: str, is_text: IsText, least: int) -> Sheet:
    import_extra("pyarrow", "tables", "A .parquet file")
    frame = _unpacked(path, pd.read_parquet)
    frame = frame.reset_index() if any(frame.index.names) else frame
    names = [str(name).strip() for name in frame]
    for name in frame.columns[frame.dtypes == np.dtype(object)]:  # It may hold lists.
        frame[name] = frame[name].map(str, na_action="ignore")
    if not is_header(names, known, least):
        raise no_such_header(path, known, names)
    columns = [
        Text.of(frame.iloc[:, i]) if is_text(name) else _cells(frame.iloc[:, i])
        for i, name in enumerate(names)
    ]
    return Sheet(path, names, columns, np.arange(len(frame)), (2).__add__)


def _unpacked(path: Path, read: Callable[..., Any], **options: Any) -> Any:
    check_size(path, path.stat().st_size, _MOST_PACKED_BYTES)
    try:
        return read(path, **options)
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


def _checked(sheet: Sheet) -> Sheet:
    if not len(sheet.rows):
        raise InputError(f"{sheet.path} has a header and no rows.")
    pairs = list(zip(sheet.names, sheet.columns, strict=True))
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
