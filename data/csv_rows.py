"""Finds the header of a CSV file and walks its rows."""

import csv
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

from core.errors import InputError
from data.columns import name_key
from data.dataset import check_size
from data.numbers import GAPS

_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_THE_HEADER = 30
_MOST_BYTES = 2 * 2**30
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt"}


@dataclasses.dataclass(frozen=True)
class CsvFile:
    path: Path
    delimiter: str
    header_line: int
    names: list[str]

    @classmethod
    def open(cls, path: Path, known_column: str | None) -> "CsvFile":
        """The header is the first line that has `known_column` among two or more cells."""
        check_size(path, path.stat().st_size, _MOST_BYTES)
        widest: list[str] = []
        for number, line in enumerate(
            itertools.islice(_lines(path), _MOST_LINES_ABOVE_THE_HEADER), 1
        ):
            for delimiter in _DELIMITERS:
                cells = _split(line, delimiter, path)
                named = [name_key(cell) for cell in cells if cell]
                if len(named) > 1 and name_key(known_column or "") in named:
                    if twice := sorted({name for name in named if named.count(name) > 1}):
                        raise InputError(f"{path} has two columns named {twice[0]!r}. Rename one.")
                    return cls(path, delimiter, number, cells)
                widest = max(widest, cells, key=len)
        problem = (
            f"has no column named {known_column!r}" if known_column else "needs --label_column"
        )
        raise InputError(
            f"{path} {problem}. Its columns seem to be: {', '.join(widest[:40]) or 'none'}."
        )

    def index(self, name: str) -> int | None:
        keys = list(map(name_key, self.names))
        return keys.index(name_key(name)) if name_key(name) in keys else None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that holds a value, with its line's number. Cells are stripped."""
        lines = itertools.islice(_lines(self.path), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        width, line, cells = len(self.names), 0, [""]
        try:
            for row in reader:
                if all(cell.strip().lower() in GAPS for cell in row):
                    continue
                line, cells = self.header_line + reader.line_num, [cell.strip() for cell in row]
                if any("\n" in cell and cell.count(self.delimiter) >= width - 1 for cell in cells):
                    raise self.refusal(
                        line, "a cell that ends here has swallowed rows. Is a quote left open"
                    )
                if any(cells[width:]) or any(self.names[len(cells) :]):
                    raise self.refusal(
                        line,
                        f"there are {len(cells)} cells, and the header has {width}. Mend or "
                        "delete that line",
                    )
                if cells[:width] == self.names:
                    raise self.refusal(line, "the header stands again. Delete that line")
                yield line, (cells + [""] * width)[:width]
        except csv.Error as error:
            raise self.refusal(line + 1, f"{error}. Is a quote left open") from None
        if name_key(next(filter(None, cells), "")).rstrip(":") in _TOTALS:
            raise self.refusal(line, "the row looks like a total, not an example. Delete it")

    def refusal(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")


def _split(line: str, delimiter: str, path: Path) -> list[str]:
    try:
        return [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
