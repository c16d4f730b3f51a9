"""Reads the labels.csv of a folder of images."""

import collections
from pathlib import Path

from core.errors import InputError
from data.class_names import tidy_name
from data.columns import name_key, plain_text
from data.sheets import read_sheet
from flags.data import DataConfig

_USUAL_NAMES = "label", "class", "category", "target"


def labels_by_file(
    listing: Path, files: list[Path], config: DataConfig, notes: list[str]
) -> dict[Path, str]:
    """A file may be named by its path in the folder, by its name, or by that without its ending."""
    known = [config.label_column] if config.label_column else _USUAL_NAMES
    sheet = read_sheet(listing, config, known, None)
    label_key = name_key(next(name for name in known if name in sheet))
    lookup = _lookup(listing.parent, files)
    texts = {
        name: sheet.text(name) for name in sheet.names if name_key(name) not in ("", label_key)
    }
    # A column that counts the rows may match files' stems too, so names with endings weigh more.
    matches = {
        name: sum(1 + bool(Path(cell).suffix) for cell in text.distinct if _key(cell) in lookup)
        for name, text in texts.items()
    }
    best, *tied = (name for name in texts if matches[name] == max(matches.values()))
    if tied and matches[best]:
        raise InputError(
            f"In {listing}, both {best!r} and {tied[0]!r} may name the images. Delete one."
        )
    names = texts[best]
    labels, found = sheet.text(label_key).each(plain_text, object), dict[Path, str]()
    for row, (name, label) in enumerate(zip(names.each(str, object), labels, strict=True)):
        if len(meant := lookup.get(_key(name), ())) != 1:
            raise sheet.refusal(
                row, f"{len(meant) or 'no'} images in the folder are named {name!r}"
            )
        if found.setdefault(next(iter(meant)), label) != label:
            raise sheet.refusal(row, f"{name!r} has two different labels")
    if missing := len(files) - len(found):
        notes.append(f"{missing:,} images are not in {listing.name}, and are unlabelled.")
    return found


def _lookup(folder: Path, files: list[Path]) -> dict[str, set[Path]]:
    lookup = collections.defaultdict(set)
    for file in files:
        inside = file.relative_to(folder)
        for name in (inside, inside.with_suffix(""), file.name, file.stem):
            lookup[_key(str(name))].add(file)
    return dict(lookup)


def _key(name: str) -> str:
    return tidy_name(name).replace("\\", "/").removeprefix("./").lower()
