"""An .xlsx file's cells. pandas would read hidden sheets too, and #DIV/0! as a missing value."""

from pathlib import Path

import pandas as pd

_STALE = "has formulas without values, as in {}. Open it in a spreadsheet program, and save it"


def visible_sheets(path: Path) -> list[tuple[str, pd.DataFrame, str]]:
    """Each one's name, its stored values, and why those cannot be used, if that is so."""
    from openpyxl import load_workbook

    found = []
    with path.open("rb") as file:
        books = [load_workbook(file, True, data_only=only).worksheets for only in (False, True)]
        for written, stored in zip(*books, strict=True):
            if stored.sheet_state == "visible":
                written.reset_dimensions()  # Some programs misstate them.
                stored.reset_dimensions()
                values = pd.DataFrame([dict(enumerate(row)) for row in stored.values], dtype=object)
                formulas = [cell for row in written.rows for cell in row if cell.data_type == "f"]
                # A program that works no formula out stores nothing, or 0.
                stale = formulas * (not any(values.iat[c.row - 1, c.column - 1] for c in formulas))
                complaint = _STALE.format(stale[0].coordinate) if stale else ""
                found.append((stored.title, values, complaint))
    return found
