"""A CSV file as columns of text. pyarrow reads it; this finds its header and checks its rows."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from core.errors import InputError
from data.dataset import check_size
from data.tables.columns import name_key
from data.tables.numbers import possible_marks, says_missing

MOST_LINES_ABOVE_THE_HEADER = 30
_DELIMITERS = ",;\t|"
_MOST_BYTES, _BYTES_AT_ONCE = 2 * 2**30, 2**24
_LINE_END = r"\r\n|\r|\n"
_QUOTE = "Is a quote left open"


class NoSuchColumn(InputError):
    """No row of the file has the name by which its header was to be found."""


class CsvFile(NamedTuple):
    """`header_line` is the line on which the header ends."""

    path: Path
    delimiter: str
    header_line: int
    names: list[str]

    def refusal(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")


def read_csv(
    path: Path, encoding: str | None, known: Sequence[str], least: int
) -> tuple[CsvFile, list[pa.ChunkedArray], np.ndarray]:
    """The header, the columns of text, and the line on which each row ends.

    The header is the first row that has one of `known` among `least` cells or more.
    """
    check_size(path, path.stat().st_size, _MOST_BYTES)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with path.open("rb") as raw:  # --encoding may be meant for another of the command's files.
        says_utf_8 = raw.read(3) == codecs.BOM_UTF8
    codec = "utf-8-sig" if says_utf_8 or encoding in (None, "utf-8") else encoding
    try:
        with opener(path, "rt", encoding=codec, newline="") as text:
            lines = list(itertools.islice(text, MOST_LINES_ABOVE_THE_HEADER))
            file = _with_header(path, lines, known, least)
            body = bytearray("".join(lines[file.header_line :]).encode())
            for piece in iter(lambda: text.read(_BYTES_AT_ONCE), ""):
                body += piece.encode()
                check_size(path, len(body), _MOST_BYTES)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, as in "
            '--encoding=cp1252 or --encoding=utf-16, or save it as "CSV UTF-8".'
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short: {error}.") from None
    if not body:
        raise InputError(f"{path} has a header and no rows.")
    return file, *_rows_of(file, body.replace(b"\0", b" ") if b"\0" in body else body)


def _rows_of(file: CsvFile, body: bytearray) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    table, uneven = _parsed(file, body)
    ends = file.header_line + np.arange(1, len(table) + 1)
    if b'"' in body:
        breaks = [pc.count_substring_regex(cells, _LINE_END).to_numpy() for cells in table.columns]
        ends += np.cumsum(sum(breaks))
        for cells, count in zip(table.columns, breaks, strict=True):
            marks = pc.count_substring(cells, file.delimiter).to_numpy()
            for row in np.flatnonzero((count > 0) & (marks >= len(file.names) - 1))[:1]:
                raise file.refusal(ends[row], f"a cell that ends here has swallowed rows. {_QUOTE}")
        # pyarrow takes a quote after a space for a part of the text.
        bare = (pc.replace_substring_regex(c, r'^ +"([^"]*)" *$', r"\1") for c in table.columns)
        table = pa.table(list(bare), table.column_names)
    for row, cells in uneven.items():
        width = len(file.names)
        is_wrong = any(map(str.strip, cells[width:])) or any(file.names[len(cells) :])
        if is_wrong and not all(says_missing(cell.strip()) for cell in cells):
            problem = f"there are {len(cells)} cells, and the header has {width}"
            raise file.refusal(ends[row], f"{problem}. Mend or delete that line")
    return table.columns, ends


def _parsed(file: CsvFile, body: bytearray) -> tuple[pa.Table, dict[int, list[str]]]:
    """Rows of another width than the header's are cut or filled, and also returned as they were."""
    names, texts = [str(place) for place in range(len(file.names))], dict[int, str]()

    def set_aside(row: Any) -> str:
        texts[row.number - 1] = row.text
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            # Rows have numbers only on one thread.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BYTES_AT_ONCE, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=file.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        uneven = {row: next(_rows(io.StringIO(t, ""), file.delimiter)) for row, t in texts.items()}
    except (pa.ArrowInvalid, csv.Error):
        raise InputError(f"{file.path} has a cell that never ends. {_QUOTE}?") from None
    if not uneven:
        return table, uneven
    padded = (cells + [""] * len(names) for cells in uneven.values())
    filled = pa.Table.from_pylist([dict(zip(names, cells, strict=False)) for cells in padded])
    places = np.delete(np.arange(len(table) + len(uneven)), list(uneven))
    return pa.concat_tables([table, filled]).take(np.argsort([*places, *uneven])), uneven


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
    hint = " Pass --label_column." if known[0] == "label" else ""
    return NoSuchColumn(
        f"{path} has no column named {known[0]!r}. Its columns seem to be: "
        f"{', '.join(widest[:40]) or 'none'}.{hint}"
    )


def _with_header(path: Path, lines: list[str], known: Sequence[str], least: int) -> CsvFile:
    rows: list[CsvFile] = []
    for delimiter in _DELIMITERS:
        reader = _rows(lines, delimiter)
        with contextlib.suppress(csv.Error):
            for cells in reader:
                rows.append(CsvFile(path, delimiter, reader.line_num, [*map(str.strip, cells)]))
    found = [row for row in rows if is_header(row.names, known, least)]
    if not found:
        raise no_such_header(path, known, max([[], *(row.names for row in rows)], key=len))
    return min(found, key=lambda row: (row.header_line, -len(row.names)))


def _rows(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
