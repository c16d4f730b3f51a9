"""Reads the labels.csv of a folder of images."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from core.errors import InputError
from data.class_names import tidy_name
from data.columns import name_key, plain_text
from data.sheets import Sheet, read_sheet
from flags.data import DataConfig

LABEL_NAMES = "label", "class", "category", "target"
FILE_NAME, PURPOSE = "labels.csv", "suggested_for"

_PURPOSE_AS_TYPED = re.compile(r"suggested[-_ ]?for", re.IGNORECASE)


def label_list_in(folder: Path) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.lower() == FILE_NAME), None)


def suggested_list_in(folder: Path) -> Path | None:
    """Its labels.csv, if suggest.py has written that. The NULs are those of UTF-16."""
    listing = label_list_in(folder)
    text = listing.read_text("latin-1").replace("\0", "") if listing else ""
    return listing if _PURPOSE_AS_TYPED.search(text) else None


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
        if found.setdefault(file, plain_text(text)) != plain_text(text):
            raise sheet.refusal(row, f"{file.name!r} has two different labels")
    if missing := len(files) - len(found):
        notes.append(f"{missing:,} images are not in {listing.name}, and are unlabelled.")
    return found


def files_named(
    sheet: Sheet, label: str, folder: Path, files: Sequence[Path]
) -> tuple[str, list[Path]]:
    """The column that names them, and each row's: by its path, its name, or that without ending."""
    label_key = name_key(label)
    lookup, exact = _lookup(folder, files), {name_in(folder, file): {file} for file in files}
    others = "", label_key, PURPOSE
    texts = {name: sheet.text(name) for name in sheet.names if name_key(name) not in others}
    if not texts:
        raise InputError(f"{sheet.path} has no column that names the images. Add one, named file.")
    # A column that counts the rows may match files' stems too, so names with endings weigh more.
    matches = {
        name: sum(1 + bool(Path(cell).suffix) for cell in text.distinct if _key(cell) in lookup)
        for name, text in texts.items()
    }
    best, *tied = (name for name in texts if matches[name] == max(matches.values()))
    if tied and matches[best]:
        raise InputError(
            f"In {sheet.path}, both {best!r} and {tied[0]!r} may name the images. Delete one."
        )
    found: list[Path] = []
    for row, name in enumerate(cells_of(sheet, best)):
        if len(meant := exact.get(name) or lookup.get(_key(name), set())) != 1:
            raise sheet.refusal(
                row, f"{len(meant) or 'no'} images in the folder are named {name!r}"
            )
        found += meant
    return best, found


def name_in(folder: Path, file: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()


def _lookup(folder: Path, files: Sequence[Path]) -> dict[str, set[Path]]:
    lookup = collections.defaultdict(set)
    for file in files:
        inside = Path(name_in(folder, file))
        for name in (inside, inside.with_suffix(""), file.name, file.stem):
            lookup[_key(str(name))].add(file)
    return dict(lookup)


def _key(name: str) -> str:
    return tidy_name(name).replace("\\", "/").removeprefix("./").lower()
