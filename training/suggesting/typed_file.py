"""A CSV file that a person types in. What is added leaves every other byte as it is."""

import codecs
import csv
import io
import itertools
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from core.atomic import replacing, rewrite
from core.errors import InputError
from data.tables.columns import name_key
from data.tables.sheets import Sheet
from storage.csv_files import inert

# Under these names a codec keeps the mark as a letter, and so writes it back.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class TypedFile:
    """Its records are numbered from 0, below the header. One may span several lines."""

    def __init__(self, sheet: Sheet | None, headings: Sequence[str], encoding: str | None) -> None:
        """From the file that `sheet` was read from, or else a new one with these headings."""
        self._former, self._codec = sheet.path if sheet else None, encoding or "utf-8"
        self._delimiter = sheet.delimiter if sheet else ","
        self._headings = list(sheet.names if sheet else headings)
        if sheet is None:
            self._title: list[str] = []
            self._header, self._records = self._joined(headings) + "\n", list[str]()
        else:
            contents = sheet.path.read_bytes()
            marked = (codec for mark, codec in _MARKS.items() if contents.startswith(mark))
            self._codec = next(marked, self._codec)
            lines = list(io.StringIO(contents.decode(self._codec), newline=""))
            top = lines[: sheet.header_line]
            reader = csv.reader(top, delimiter=self._delimiter, skipinitialspace=True)
            start = [0, *(reader.line_num for _ in reader)][-2]  # A heading may span lines too.
            self._title, self._header = top[:start], "".join(top[start:])
            spans = itertools.pairwise([sheet.header_line, *sheet.lines])
            self._records = ["".join(lines[start:end]) for start, end in spans]
        self._line_end = _split_end(self._header)[1]

    def __contains__(self, heading: str) -> bool:
        return name_key(heading) in map(name_key, self._headings)

    def row_in_a_spreadsheet(self, record: int) -> int:
        return len(self._title) + record + 2

    def append(self, cells: Mapping[str, str]) -> int:
        """Adds a record with those of the cells that have a column, and returns its number."""
        if self._records and not _split_end(self._records[-1])[1]:
            self._records[-1] += self._line_end
        by_key = {name_key(heading): cell for heading, cell in cells.items()}
        texts = [by_key.get(name_key(heading), "") for heading in self._headings]
        self._records.append(self._joined(texts) + self._line_end)
        return len(self._records) - 1

    def set_cell(self, record: int, heading: str, text: str) -> None:
        """A new heading becomes the last column."""
        if heading not in self:
            place = len(self._headings)
            self._headings.append(heading)
            self._header = self._with_cell(self._header, place, heading)
            self._records = [self._with_cell(one, place, "") for one in self._records]
        place = list(map(name_key, self._headings)).index(name_key(heading))
        self._records[record] = self._with_cell(self._records[record], place, text)

    def write(self, out: Path) -> None:
        text = "".join([*self._title, self._header, *self._records])
        is_plain_utf_8 = self._codec == "utf-8" and not self._former
        if is_plain_utf_8 and not text.isascii():
            text = f"\ufeff{text}"  # Excel needs the mark.
        try:
            contents = text.encode(self._codec)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{out.name} is in {self._codec}, which has no letter {text[error.start]!r} for a "
                'new line. Save your files as "CSV UTF-8", and drop --encoding.'
            ) from None
        if out.exists():
            rewrite(out, contents)
            return
        with replacing(out) as file:
            file.write(contents)
        if self._former:
            shutil.copymode(self._former, out)

    def _joined(self, texts: Sequence[str]) -> str:
        return self._delimiter.join(map(self._quoted, texts))

    def _quoted(self, text: str) -> str:
        text = inert(text)
        needs_quotes = any(letter in text for letter in f'{self._delimiter}"\r\n')
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    def _with_cell(self, record: str, place: int, text: str) -> str:
        body, end = _split_end(record)
        if not body.strip():
            return record
        mark = re.escape(self._delimiter)
        cells = re.findall(
            rf'((?:\ufeff? *"(?:[^"]|"")*")?[^{mark}]*){mark}', body + self._delimiter
        )
        cells += [""] * (place + 1 - len(cells))
        cells[place] = self._quoted(text)
        return self._delimiter.join(cells) + end


def _split_end(record: str) -> tuple[str, str]:
    body = record.rstrip("\r\n")
    return body, record[len(body) :]
