"""Reads the labels.csv of a folder of images."""

import collections
import dataclasses
import functools
import os
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from core.errors import InputError
from data.class_names import tidy_name
from data.tables.columns import name_key, plain_text
from data.tables.sheets import Sheet, read_sheet
from flags.data import DataConfig

LABEL_NAMES = "label", "class", "category", "target"
FILE_NAME, PURPOSE = "labels.csv", "suggested_for"

_PURPOSE_AS_TYPED = re.compile(r"suggested[-_ ]?for", re.IGNORECASE)
_HAS_AN_ENDING = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|webp|tiff?|heic|avif)($|\?)", re.IGNORECASE)
_NAMES_FILES = re.compile("file|image|img|path|photo|picture", re.IGNORECASE)
_UPLOADED = re.compile(r"/[0-9a-f]{8}-")  # Label Studio puts this before an upload's name.


def label_list_in(folder: Path) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.lower() == FILE_NAME), None)


def suggested_list_in(folder: Path) -> Path | None:
    listing = label_list_in(folder)
    return listing if listing and is_suggested(listing) else None


def is_suggested(listing: Path) -> bool:
    """Whether suggest.py has written to it. The NULs are those of UTF-16."""
    text = listing.read_text("latin-1").replace("\0", "")
    return bool(_PURPOSE_AS_TYPED.search(text)) or purposes_beside(listing).exists()


def purposes_beside(listing: Path) -> Path:
    """Says what each row was suggested for, where a person's own list has no column for that."""
    return listing.with_suffix(".suggested.csv")


def with_purpose_column(sheet: Sheet) -> Sheet:
    """Under its own name, also if its heading has been tidied to "Suggested For"."""
    names = [PURPOSE if _PURPOSE_AS_TYPED.fullmatch(name) else name for name in sheet.names]
    return dataclasses.replace(sheet, names=names)


def cells_of(sheet: Sheet, name: str) -> list[str]:
    """Without the quote mark that keeps a spreadsheet from taking text for a formula."""
    return sheet.text(name).each(lambda cell: re.sub(r"^'(?=[-+=@])", "", cell), object).tolist()


def labels_by_file(
    listing: Path, files: list[Path], config: DataConfig, notes: list[str]
) -> dict[Path, str]:
    known = [config.label_column] if config.label_column else LABEL_NAMES
    sheet = read_sheet(listing, config, known, None)
    label = next(name for name in known if name in sheet)
    found = dict[Path, str]()
    named = zip(
        files_named(sheet, label, listing.parent, files)[1], cells_of(sheet, label), strict=True
    )
    for row, (file, text) in enumerate(named):
        found[file] = found.get(file) or plain_text(text)
        if plain_text(text) not in ("", found[file]):
            raise sheet.refusal(row, f"{file.name!r} has two different labels")
    if missing := len(files) - len(found):
        notes.append(f"{missing:,} images are not in {listing.name}, and are unlabelled.")
    return found


def files_named(
    sheet: Sheet, label: str, folder: Path, files: Sequence[Path]
) -> tuple[str, list[Path]]:
    """The column that names them, and each row's file."""
    index = _FileIndex(folder, files)
    naming, found = _naming_column(sheet, label, index), list[Path]()
    for row, name in enumerate(cells_of(sheet, naming)):
        meant = index.meant_by(name)
        if len(meant) != 1:
            problem = f"{len(meant) or 'no'} images in the folder are named {name!r}"
            raise sheet.refusal(row, problem)
        found += meant
    return naming, found


def name_in(folder: Path, file: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()


class _FileIndex:
    """Finds a file by its path, its name, or that without its ending."""

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        self._exact = {name_in(folder, file): file for file in files}
        self._by_path = collections.defaultdict[str, set[Path]](set)
        self._by_name = collections.defaultdict[str, set[Path]](set)
        for inside, file in self._exact.items():
            for name in (inside, inside.removesuffix(file.suffix)):
                self._by_path[_key(name)].add(file)
            for name in (file.name, file.stem):
                self._by_name[_key(name)].add(file)

    def meant_by(self, cell: str) -> set[Path]:
        """A labelling tool may give a path on another machine, or an address."""
        if cell in self._exact:
            return {self._exact[cell]}
        if _key(cell) in self._by_name:
            return self._by_name[_key(cell)] | self._by_path.get(_key(cell), set())
        address = urllib.parse.unquote(cell)
        for spelling in (cell, address, address.partition("?")[0], _UPLOADED.sub("/", address)):
            parts = re.split("[/=]", _key(spelling))
            for tail in (_key(spelling), *("/".join(parts[i:]) for i in range(len(parts)))):
                if tail in self._by_path:
                    return self._by_path[tail]
        return set()


def _naming_column(sheet: Sheet, label: str, index: _FileIndex) -> str:
    """A column that counts the rows may match files such as 1.png too, so matches come last."""
    others = "", name_key(label), PURPOSE
    cells = {n: sheet.text(n).distinct for n in sheet.names if name_key(n) not in others}
    if not cells:
        raise InputError(f"{sheet.path} has no column that names the images. Add one, named file.")

    def has_endings(name: str) -> bool:
        return 2 * sum(bool(_HAS_AN_ENDING.search(cell)) for cell in cells[name]) > len(cells[name])

    @functools.cache
    def matches(name: str) -> int:
        return sum(bool(index.meant_by(cell)) for cell in cells[name])

    likely = [*filter(has_endings, cells)] or [*filter(_NAMES_FILES.search, cells)] or [*cells]
    best, *rest = sorted(likely, key=matches, reverse=True)
    for other in (name for name in rest if 2 * matches(name) > matches(best)):
        columns = (map(index.meant_by, cells_of(sheet, name)) for name in (best, other))
        if any(one and two and not one & two for one, two in zip(*columns, strict=True)):
            raise InputError(
                f"In {sheet.path}, both {best!r} and {other!r} may name the images. Delete one."
            )
    return best


def _key(name: str) -> str:
    return tidy_name(name).replace("\\", "/").removeprefix("./").lower()
