"""The file to fill in, and its page of thumbnails."""

import base64
import dataclasses
import io
from pathlib import Path

import numpy as np
from PIL import Image

from core.atomic import write_text
from core.errors import InputError
from data.columns import name_key
from data.dataset import TRAIN, Dataset
from data.label_file import CHECK, FILE, LABEL, ROW, LabelFile, names_of
from data.label_list import PURPOSE, cells_of
from data.labels import UNLABELED
from data.sheets import read_sheet
from data.sources import is_table
from evaluation.page import render
from flags.data import DataConfig
from storage.csv_files import write_csv

DOUBT = "doubt"

_OUR_PAGE, _THUMBNAIL, _MOST_THUMBNAILS = "<title>Images to label", 160, 5000


@dataclasses.dataclass
class Worksheet:
    """Each line's cells by their heading, under the row of the data that it is about.

    Attributes:
        label: the heading of the labels.
        naming: that of the images' names, if the file was there before.
    """

    dataset: Dataset
    source: DataConfig
    lines: dict[int, dict[str, str]] = dataclasses.field(default_factory=dict)
    label: str = LABEL
    naming: str | None = None

    def keep(self, file: LabelFile) -> None:
        """Every line and column of a file that exists, under the names that it has."""
        sheet, ours = file.sheet, {name_key(name): name for name in (PURPOSE, DOUBT, file.label)}
        headings = [
            ours.get(name_key(n), n or f"column {i + 1}") for i, n in enumerate(sheet.names)
        ]
        named = dataclasses.replace(sheet, names=headings)
        columns = [cells_of(named, name) for name in headings]
        for row, *cells in zip(file.rows.tolist(), *columns, strict=True):
            self.lines.setdefault(row, dict(zip(headings, cells, strict=True)))
        self.label, self.naming = file.label, file.naming

    def keep_labels(self) -> None:
        """Those that the data itself holds."""
        for row in self.dataset.labeled_rows(TRAIN).tolist():
            self.line(row)

    def line(self, row: int) -> dict[str, str]:
        if row not in self.lines:
            names, label = names_of(self.dataset, row, self.source), self.dataset.y[row]
            names = dict.fromkeys([self.naming], *names.values()) if self.naming else names
            text = "" if label == UNLABELED else self.dataset.class_names[label]
            self.lines[row] = names | {self.label: text, PURPOSE: ""}
        return self.lines[row]

    def name_of(self, row: int) -> str:
        names = names_of(self.dataset, row, self.source)
        return names.get(FILE) or f"row {names[ROW]}"

    def add(self, purposes: dict[int, str]) -> None:
        """At the end, in the data's order."""
        for row in sorted(purposes):
            self.line(row)[PURPOSE] = purposes[row]
            self.lines[row] = self.lines.pop(row)

    def show_cells(self) -> None:
        """A table's rows can only be labelled by their values."""
        if not is_table(self.source.dataset) or self.source.unlabeled_dataset:
            return
        known = [column.name for column in self.dataset.columns or ()]
        sheet = read_sheet(Path(self.source.dataset), self.source, known[:1], None, least=1)
        ours = "", self.source.label_column or LABEL, self.label, PURPOSE, DOUBT, ROW, CHECK
        taken = set(map(name_key, ours))
        for name in (name for name in sheet.names if name_key(name) not in taken):
            text = sheet.text(name)
            for row, line in self.lines.items():
                if row < len(sheet.rows):
                    line.setdefault(name, text.distinct[text.codes[row]])

    def write(self, out: Path) -> None:
        write_csv(out, [line | {PURPOSE: line.get(PURPOSE, "")} for line in self.lines.values()])

    def write_page(self, out: Path) -> None:
        """Of the lines that were suggested, or are in doubt. A spreadsheet numbers them from 2."""
        wanted = [
            (number, row, line)
            for number, (row, line) in enumerate(self.lines.items(), 2)
            if line.get(PURPOSE) or line.get(DOUBT)
        ]
        images = [
            {
                "line": number,
                "name": self.name_of(row),
                "label": line[self.label],
                "doubt": line.get(DOUBT, ""),
                "url": _thumbnail(self.dataset.inputs(np.array([row]))[0]),
            }
            for number, row, line in wanted[-_MOST_THUMBNAILS:]
        ]
        write_text(page_of(out), render("labels.html.j2", file=out.name, images=images))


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
