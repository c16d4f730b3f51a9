"""Tables for spreadsheets. No text in them can become a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from core.atomic import write_text

_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for every key of any row."""
    names = dict.fromkeys(name for row in rows for name in row)
    write_columns(path, {name: [row.get(name) for row in rows] for name in names})


def write_columns(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    table, lines = io.StringIO(), [columns, *zip(*columns.values(), strict=True)]
    csv.writer(table, lineterminator="\n").writerows(map(inert, cells) for cells in lines)
    text = table.getvalue()
    write_text(path, text if text.isascii() else f"\ufeff{text}")  # Excel needs the mark.


def inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula and not _SIGNED_NUMBER.fullmatch(cell) else cell
