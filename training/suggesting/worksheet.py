"""The file to fill in, and its page of thumbnails."""

import base64
import dataclasses
import io
from pathlib import Path

import numpy as np
from PIL import Image

from core.atomic import write_text
from core.errors import InputError
from data.dataset import Dataset
from data.images.label_list import PURPOSE, cells_of, purposes_beside
from data.label_file import CHECK, FILE, LABEL, ROW, LabelFile, names_of
from data.labels import UNLABELED
from data.sources import is_table
from data.tables.columns import name_key
from data.tables.sheets import Text, read_sheet
from evaluation.report.page import render
from flags.data import DataConfig
from storage.csv_files import write_csv
from training.suggesting.doubts import is_a_doubt
from training.suggesting.typed_file import TypedFile

DOUBT = "doubt"

_OUR_PAGE, _THUMBNAIL, _MOST_THUMBNAILS = "<title>Images to label", 160, 5000


@dataclasses.dataclass
class Line:
    """What the file says of one row of the data."""

    record: int
    label: str
    purpose: str = ""
    doubt: str = ""


class Worksheet:
    """The labels' file as it was, and what suggest.py adds to it.

    Attributes:
        label: the heading of the labels.
        lines: by the row of the data, in the file's order.
    """

    def __init__(self, dataset: Dataset, source: DataConfig, file: LabelFile | None = None) -> None:
        self.dataset, self.source, self.lines = dataset, source, dict[int, Line]()
        self.label, self._naming = (file.label, file.naming) if file else (LABEL, None)
        self._cells = _cells_of_the_table(dataset, source, self.label)
        headings = [*names_of(dataset, 0, source), self.label, PURPOSE, *self._cells]
        self._file = TypedFile(file.sheet if file else None, headings, source.encoding)
        if file:
            self._read(file)

    def add_line(self, row: int, label: str | None = None) -> Line:
        """Unless it has one. By default it shows the label that the data itself holds."""
        if row in self.lines:
            return self.lines[row]
        if label is None:
            own = self.dataset.y[row]
            label = "" if own == UNLABELED else self.dataset.class_names[own]
        names = names_of(self.dataset, row, self.source)
        if self._naming:
            names = {self._naming: names[FILE]}
        cells = {
            name: text.distinct[text.codes[row]]
            for name, text in self._cells.items()
            if row < len(text.codes)
        }
        self.lines[row] = Line(self._file.append(cells | names | {self.label: label}), label)
        return self.lines[row]

    def suggest(self, purposes: dict[int, str]) -> None:
        """New lines come at the end, in the data's order."""
        for row in sorted(purposes):
            line = self.add_line(row)
            line.purpose = purposes[row]
            if PURPOSE in self._file:
                self._file.set_cell(line.record, PURPOSE, line.purpose)

    def mark_doubts(self, doubts: dict[int, str]) -> None:
        """They replace those of an earlier model, but not what a person wrote in that column."""
        for row in sorted({*self.lines, *doubts}):
            line = self.add_line(row)
            if not line.doubt or is_a_doubt(line.doubt):
                line.doubt = doubts.get(row, "")
                self._file.set_cell(line.record, DOUBT, line.doubt)

    def name_of(self, row: int) -> str:
        names = names_of(self.dataset, row, self.source)
        return names.get(FILE) or f"row {names[ROW]}"

    def write(self, out: Path) -> None:
        purposes = [
            names_of(self.dataset, row, self.source) | {PURPOSE: line.purpose}
            for row, line in self.lines.items()
            if line.purpose
        ]
        beside = purposes_beside(out)
        is_the_first_time = not beside.exists()
        if PURPOSE not in self._file and purposes:  # First, so that no line lacks its purpose.
            write_csv(beside, purposes)
        try:
            self._file.write(out)
        except (InputError, OSError):
            if is_the_first_time:  # It would say that the list already holds the data's labels.
                beside.unlink(missing_ok=True)
            raise

    def write_page(self, out: Path) -> None:
        """Of the lines that were suggested, or are in doubt."""
        wanted = [(row, line) for row, line in self.lines.items() if line.purpose or line.doubt]
        images = [
            {
                "line": self._file.row_in_a_spreadsheet(line.record),
                "name": self.name_of(row),
                "label": line.label,
                "doubt": line.doubt,
                "url": _thumbnail(self.dataset.inputs(np.array([row]))[0]),
            }
            for row, line in wanted[-_MOST_THUMBNAILS:]
        ]
        write_text(page_of(out), render("labels.html.j2", file=out.name, images=images))

    def _read(self, file: LabelFile) -> None:
        sheet = file.sheet
        doubts = cells_of(sheet, DOUBT) if DOUBT in sheet else [""] * len(file.rows)
        columns = sheet.rows.tolist(), cells_of(sheet, file.label), file.purposes, doubts
        for row, line in zip(file.rows.tolist(), map(Line, *columns), strict=True):
            self.lines.setdefault(row, line)


def _cells_of_the_table(dataset: Dataset, source: DataConfig, label: str) -> dict[str, Text]:
    """A table's rows can only be labelled by their values."""
    if not is_table(source.dataset) or source.unlabeled_dataset:
        return {}
    known = [column.name for column in dataset.columns or ()]
    sheet = read_sheet(Path(source.dataset), source, known[:1], None, least=1)
    ours = "", source.label_column or LABEL, label, PURPOSE, DOUBT, ROW, CHECK
    taken = set(map(name_key, ours))
    return {name: sheet.text(name) for name in sheet.names if name_key(name) not in taken}


def page_of(out: Path) -> Path:
    return out.with_suffix(".html")


def check_page(out: Path) -> None:
    if (page := page_of(out)).exists() and _OUR_PAGE.encode() not in page.read_bytes():
        raise InputError(f"{page} is not robustlab's. Move it, or pass another --out.")


def _thumbnail(pixels: np.ndarray) -> str:
    levels = np.round(255 * pixels.clip(0, 1)).astype(np.uint8)
    image, jpeg = Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0]), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(jpeg, "jpeg", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
