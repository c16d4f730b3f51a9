"""Tables for spreadsheets."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from core.atomic import write_text


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for every key of any row. No text can become a formula."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = io.StringIO()
    lines: list[Sequence[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(table, lineterminator="\n").writerows(map(_inert, cells) for cells in lines)
    write_text(path, table.getvalue())


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
