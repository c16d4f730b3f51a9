"""A CSV file: its header, the shape of its rows, and its cells through pandas."""

import collections
import contextlib
import csv
import dataclasses
import gzip
import itertools
import operator
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from core.errors import InputError
from core.progress import progress_bar
from data.columns import name_key
from data.dataset import check_size
from data.numbers import MISSING, possible_marks

MOST_LINES_ABOVE_THE_HEADER = 30

_DELIMITERS = ",;\t|"
_MOST_BYTES = 2 * 2**30
_CELLS_AT_ONCE = 2**21
_MISSING_SPELLINGS = [
    *{f(word) for word in MISSING for f in (str.lower, str.upper, str.title)},
    "NaN",
]


@dataclasses.dataclass(frozen=True)
class CsvFile:
    """`header_line` is the line on which the header ends."""

    path: Path
    encoding: str | None
    delimiter: str = ","
    header_line: int = 0
    names: tuple[str, ...] = ()

    def with_header(self, known_column: str, least: int) -> "CsvFile":
        """The header is the first row that has `known_column` among `least` cells or more."""
        with self._opened() as file:
            self._check_size(file)
            lines = list(itertools.islice(file, MOST_LINES_ABOVE_THE_HEADER))
        found, widest = [], list[str]()
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            with contextlib.suppress(csv.Error):
                for row in reader:
                    widest = max(widest, cells := [cell.strip() for cell in row], key=len)
                    if is_header(cells, known_column, least):
                        found.append((reader.line_num, -len(cells), delimiter, tuple(cells)))
                        break
        if not found:
            raise no_such_header(self.path, known_column, widest)
        line, _, delimiter, names = min(found, key=lambda one: one[:2])
        return CsvFile(self.path, self.encoding, delimiter, line, names)

    def read(
        self, places: list[int], as_text: set[int], decimal: str, most: int | None = None
    ) -> pd.DataFrame:
        """Those columns, by place, with a row for each that `rows` gives.

        A column outside `as_text` is numeric if pandas can read it so.
        """
        options: dict[str, Any] = {
            "sep": self.delimiter,
            "names": range(len(self.names)),
            "usecols": places,
            "dtype": dict.fromkeys(as_text, object),
            "na_values": dict.fromkeys(set(places) - as_text, _MISSING_SPELLINGS),
            "chunksize": max(_CELLS_AT_ONCE // len(self.names), 1),
            "decimal": decimal,
            "nrows": most and most + 1,
        }
        plain = {"keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
        size, pieces = self.path.stat().st_size, []
        with self._body() as file, progress_bar(f"Reading {self.path.name}", size, "B") as bar:
            raw = getattr(file.buffer, "fileobj", file.buffer)
            for piece in pd.read_csv(
                _Guarded(file, self), index_col=False, low_memory=False, **options, **plain
            ):
                pieces.append(piece)
                bar.update(raw.tell() - bar.n)
        return pd.concat(pieces, ignore_index=True).iloc[1:].reset_index(drop=True)

    def check_rows(self) -> None:
        """pandas fills a short row without a word, so the widths are counted first."""
        if self._is_plainly_even():
            return
        with self._body() as file, contextlib.suppress(csv.Error):
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True)
            widths = collections.Counter(map(len, reader))
            if widths.keys() <= {0, len(self.names)} and widths.total() == reader.line_num:
                return
        width, line = len(self.names), self.header_line
        try:
            for line, cells in self.rows():
                if any("\n" in cell and cell.count(self.delimiter) >= width - 1 for cell in cells):
                    raise self._refusal(
                        line, "a cell that ends here has swallowed rows. Is a quote left open"
                    )
                is_blank = all(cell.strip().lower() in MISSING for cell in cells)
                if not is_blank and (
                    any(map(str.strip, cells[width:])) or any(self.names[len(cells) :])
                ):
                    raise self._refusal(
                        line,
                        f"there are {len(cells)} cells, and the header has {width}. "
                        "Mend or delete that line",
                    )
        except csv.Error as error:
            raise self._refusal(line + 1, f"{error}. Is a quote left open") from None

    def line_of(self, row: int) -> int:
        return next(itertools.islice(self.rows(), row, None))[0]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        with self._body() as file:
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True)
            yield from ((self.header_line + reader.line_num, cells) for cells in reader)

    def _is_plainly_even(self) -> bool:
        """Without quotes, counting the delimiters is enough, and ten times as quick."""
        count, whole = operator.methodcaller("count", self.delimiter), {len(self.names) - 1}
        with self._body() as file:
            blocks = iter(lambda: file.readlines(2**20), [])
            return all('"' not in "".join(b) and set(map(count, b)) == whole for b in blocks)

    def _refusal(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")

    def _check_size(self, file: TextIO) -> None:
        size = 0 if self.path.suffix.lower() == ".gz" else self.path.stat().st_size
        while (
            self.path.suffix.lower() == ".gz"
            and size <= _MOST_BYTES
            and (more := file.buffer.read(2**24))
        ):
            size += len(more)
        check_size(self.path, size, _MOST_BYTES)
        file.seek(0)

    @contextlib.contextmanager
    def _body(self) -> Iterator[Any]:
        with self._opened() as file:
            for _ in range(self.header_line):
                file.readline()
            yield file

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        encoding = "utf-8-sig" if self.encoding in (None, "utf-8") else self.encoding
        try:
            with opener(self.path, "rt", encoding=encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text. Name its encoding, as in "
                '--encoding=cp1252 or --encoding=utf-16, or save it as "CSV UTF-8".'
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error, pd.errors.ParserError) as error:
            raise InputError(f"{self.path} is damaged or cut short: {error}.") from None


class _Guarded:
    """pandas ends a cell at a NUL, and takes the number of columns from the first row."""

    def __init__(self, file: TextIO, table: CsvFile) -> None:
        self._file, self._first = file, table.delimiter.join("0" * len(table.names)) + "\n"

    def read(self, size: int) -> str:
        first, self._first = self._first, ""
        return first + self._file.read(size).replace("\0", " ")

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)


def is_header(cells: list[str], known_column: str, least: int) -> bool:
    named = [name_key(cell) for cell in cells if cell]
    return len(named) >= least and name_key(known_column) in named


def looks_like_data(cells: Any) -> bool:
    """Mostly numbers, and not pandas' own 0, 1, 2."""
    numbers = [cell for cell in cells if possible_marks(cell)]
    return 2 * len(numbers) >= len(cells) > 0 and numbers != list(map(str, range(len(numbers))))


def no_such_header(path: Path, column: str, widest: list[str]) -> InputError:
    if looks_like_data(widest):
        return InputError(
            f"{path} seems to have no header. Add a first row that names the columns."
        )
    return InputError(
        f"{path} has no column named {column!r}. Its columns seem to be: "
        f"{', '.join(widest[:40]) or 'none'}.{' Pass --label_column.' * (column == 'label')}"
    )
