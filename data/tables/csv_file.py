"""A CSV file, read once: its header, and then its rows in checked pieces."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from core.errors import InputError
from core.progress import progress_bar
from data.dataset import check_size
from data.tables.columns import name_key
from data.tables.numbers import MISSING, possible_marks, says_missing

MOST_LINES_ABOVE_THE_HEADER = 30

_DELIMITERS = ",;\t|"
_MOST_BYTES, _BYTES_AT_ONCE = 2 * 2**30, 2**22
_MISSING_SPELLINGS = [f(w) for w in MISSING for f in (str.lower, str.upper, str.title)] + ["NaN"]
_AS_IT_IS = dict.fromkeys(("keep_default_na", "skip_blank_lines", "index_col", "low_memory"), False)
_AS_IT_IS["skipinitialspace"] = True
_QUOTE = "Is a quote left open"


class NoSuchColumn(InputError):
    """No row of the file has the name by which its header was to be found."""


class CsvFile(NamedTuple):
    """`header_line` is the line on which the header ends."""

    path: Path
    delimiter: str
    header_line: int
    names: list[str]

    def pieces(self, text: str, file: TextIO) -> Iterator[tuple[bytes, np.ndarray]]:
        """Whole rows, and the line on which each ends. `text` was read from `file` already."""
        done, size, raw = self.header_line, 0, getattr(file.buffer, "fileobj", file.buffer)
        # pandas takes the number of columns from the first row, and ends a cell at a NUL.
        first = f"{self.delimiter.join('0' * len(self.names))}\n".encode()
        with progress_bar(f"Reading {self.path.name}", self.path.stat().st_size, "B") as bar:
            while text := text + file.read(_BYTES_AT_ONCE) + file.readline():
                if not len(ends := self._even_ends(piece := text.encode())):
                    ends = self._row_ends(lines := list(io.StringIO(text, newline="")), file, done)
                    piece = "".join(lines).encode()
                check_size(self.path, size := size + len(piece), _MOST_BYTES)
                bar.update(raw.tell() - bar.n)
                yield first + piece.replace(b"\0", b" "), done + ends
                done, text = done + ends[-1], ""

    def parse(self, piece: bytes, texts: set[int], decimal: str, most: int = 2**31) -> pd.DataFrame:
        """By place. A column outside `texts` is numeric if pandas can read it so."""
        places = range(len(self.names))
        missing = dict.fromkeys(set(places) - texts, _MISSING_SPELLINGS)
        columns = {"names": places, "usecols": places, "dtype": dict.fromkeys(texts, object)}
        cells = {"sep": self.delimiter, "decimal": decimal, "na_values": missing}
        return pd.read_csv(io.BytesIO(piece), nrows=most + 1, **columns, **cells, **_AS_IT_IS)[1:]

    def _even_ends(self, piece: bytes) -> np.ndarray:
        """None unless each line is plainly a full row. That is ten times as quick to tell."""
        others = bytes(set(range(256)) - set(f'{self.delimiter}"\r\n'.encode()))
        plain = piece.replace(b"\r\n", b"\n") if b"\r" in piece else piece
        marks = re.sub(rb'"[^"\r\n]*"', b"", plain.translate(None, others))
        row, count = f"{self.delimiter * (len(self.names) - 1)}\n".encode(), marks.count(b"\n")
        return np.arange(1, count + 1 if marks == row * count and piece.endswith(b"\n") else 1)

    def _row_ends(self, lines: list[str], file: TextIO, done: int) -> np.ndarray:
        """pandas fills a short row without a word. Adds the lines that a last quoted cell needs."""
        width, delimiter = len(self.names), self.delimiter
        reader, ends = _rows(_going_on(lines, file), delimiter), [0]
        try:
            while ends[-1] < len(lines):
                cells, line = next(reader), done + reader.line_num
                if any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in cells):
                    raise self._refusal(line, f"a cell that ends here has swallowed rows. {_QUOTE}")
                is_uneven = any(map(str.strip, cells[width:])) or any(self.names[len(cells) :])
                if is_uneven and not all(says_missing(cell.strip()) for cell in cells):
                    problem = f"there are {len(cells)} cells, and the header has {width}"
                    raise self._refusal(line, f"{problem}. Mend or delete that line")
                ends.append(reader.line_num)
        except csv.Error as error:
            raise self._refusal(done + ends[-1] + 1, f"{error}. {_QUOTE}") from None
        return np.array(ends[1:])

    def _refusal(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")


@contextlib.contextmanager
def opened(
    path: Path, encoding: str | None, known: Sequence[str], least: int
) -> Iterator[tuple[CsvFile, Iterator[tuple[bytes, np.ndarray]]]]:
    """The header is the first row that has one of `known` among `least` cells or more."""
    check_size(path, path.stat().st_size, _MOST_BYTES)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with path.open("rb") as raw:  # --encoding may be meant for another of the command's files.
        says_utf_8 = raw.read(3) == codecs.BOM_UTF8
    codec = "utf-8-sig" if says_utf_8 or encoding in (None, "utf-8") else encoding
    try:
        with opener(path, "rt", encoding=codec, newline="") as file:
            lines = list(itertools.islice(file, MOST_LINES_ABOVE_THE_HEADER))
            table = _with_header(path, lines, known, least)
            yield table, table.pieces("".join(lines[table.header_line :]), file)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, as in "
            '--encoding=cp1252 or --encoding=utf-16, or save it as "CSV UTF-8".'
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error, pd.errors.ParserError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}.") from None


def is_header(cells: list[str], known: Sequence[str], least: int) -> bool:
    """With no `known` name, any row of names will do."""
    named = [name_key(cell) for cell in cells if cell]
    is_known = (
        any(name_key(name) in named for name in known) if known else not looks_like_data(cells)
    )
    return len(named) >= least and is_known


def looks_like_data(cells: Any) -> bool:
    """Mostly numbers, and not pandas' own 0, 1, 2."""
    numbers = [cell for cell in cells if possible_marks(cell)]
    return 2 * len(numbers) >= len(cells) > 0 and numbers != list(map(str, range(len(numbers))))


def no_such_header(path: Path, known: Sequence[str], widest: list[str]) -> InputError:
    if not known or looks_like_data(widest):
        return InputError(
            f"{path} seems to have no header. Add a first row that names the columns."
        )
    return NoSuchColumn(
        f"{path} has no column named {known[0]!r}. Its columns seem to be: "
        f"{', '.join(widest[:40]) or 'none'}.{' Pass --label_column.' * (known[0] == 'label')}"
    )


def _with_header(path: Path, lines: list[str], known: Sequence[str], least: int) -> CsvFile:
    rows: list[CsvFile] = []
    for delimiter in _DELIMITERS:
        reader = _rows(lines, delimiter)
        with contextlib.suppress(csv.Error):
            for cells in reader:
                rows.append(CsvFile(path, delimiter, reader.line_num, [*map(str.strip, cells)]))
    if not (found := [row for row in rows if is_header(row.names, known, least)]):
        raise no_such_header(path, known, max([[], *(row.names for row in rows)], key=len))
    return min(found, key=lambda row: (row.header_line, -len(row.names)))


def _going_on(lines: list[str], file: TextIO) -> Iterator[str]:
    yield from lines.copy()
    for line in file:
        lines.append(line)
        yield line


def _rows(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
