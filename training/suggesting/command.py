"""What suggest.py does."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np

from core.errors import InputError
from core.progress import log, short_path
from core.words import NO_TEACHER
from data.dataset import TRAIN, Dataset, file_hash
from data.images.label_list import FILE_NAME, is_suggested, label_list_in, suggested_list_in
from data.label_file import FOR_THE_TEST, FOR_TRAINING, read_label_file
from data.labels import UNLABELED
from data.sources import cache_of, load_dataset
from flags.data import BEST_BACKBONE, DataConfig, check_names, is_path
from flags.parsing import as_words
from flags.suggestion import SuggestConfig
from models.networks.backbones.network import photos_for
from storage.features import Features
from storage.ownership import held
from training.suggesting.doubts import doubts_of
from training.suggesting.selection import suggested_rows
from training.suggesting.worksheet import DOUBT, Worksheet, check_page, page_of

_LARGEST_GLYPH, _DOUBTS_SHOWN = 32, 10


def suggest_command(config: SuggestConfig, source: DataConfig) -> Path:
    out = _checked_out(config, source)
    with held(out.parent, f".{out.name}.lock"):
        check_page(out)
        before, sheet = _version_of(out), _begun(config, source, out)
        features = _features(config, sheet.dataset, source)
        said = [f"Note: {note}" for note in sheet.dataset.notes]
        if config.model:
            said.append(_add_doubts(sheet, config.model, features))
        said += _add_rows(sheet, config, features, out)
        if _version_of(out) != before:  # A first pass over the photos takes minutes.
            raise InputError(f"{short_path(out)} was saved meanwhile, and is kept. Run this again.")
        sheet.write(out)
        if sheet.dataset.is_image and sheet.dataset.input_shape[2] in (1, 3):
            sheet.write_page(out)
            said.append(f"The images are in {short_path(page_of(out))}, in the same order.")
    command = _next_command(source, out, features)
    log.info("%s\nWhen the column %s is ready:\n    %s", "\n".join(said), sheet.label, command)
    return out


def _add_rows(
    sheet: Worksheet, config: SuggestConfig, features: Features | None, out: Path
) -> list[str]:
    dataset = sheet.dataset
    waiting = int(
        np.sum(dataset.y[np.concatenate([dataset.suggested, dataset.drawn])] == UNLABELED)
    )
    typical, drawn = suggested_rows(dataset, features, config.count - waiting, config.seed)
    if not (count := len(typical) + len(drawn) + waiting) and not config.model:
        raise InputError(
            f"Every row of {Path(sheet.source.dataset).name} has a label. If its sub-folders are "
            "no classes, or to choose afresh, pass --ignore_labels."
        )
    sheet.suggest(
        dict.fromkeys(typical.tolist(), FOR_TRAINING) | dict.fromkeys(drawn.tolist(), FOR_THE_TEST)
    )
    return [
        f"{count:,} rows wait for a label in {short_path(out)}. New: {len(typical):,} typical "
        f"ones, and {len(drawn):,} at random for the test."
    ] * bool(count)


def _add_doubts(sheet: Worksheet, model: str, features: Features | None) -> str:
    doubts = doubts_of(model, sheet.dataset, sheet.source, features)
    sheet.mark_doubts(doubts)
    worst = [
        f"  {sheet.name_of(row)} is labelled {sheet.lines[row].label}, and {doubts[row]}"
        for row in list(doubts)[:_DOUBTS_SHOWN]
    ]
    title = f"{len(doubts):,} labels look wrong. Each has an entry under {DOUBT}:"
    return "\n".join([title, *worst]) if doubts else "No label looks wrong."


def _version_of(file: Path) -> str | None:
    return file_hash(file) if file.exists() else None


def _checked_out(config: SuggestConfig, source: DataConfig) -> Path:
    data = Path(source.dataset)
    usual = (label_list_in(data) or data / FILE_NAME) if data.is_dir() else Path(FILE_NAME)
    out = Path(config.out or usual).absolute()
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out={short_path(out)} must name a .csv file.")
    paths = (Path(value).resolve() for value in vars(source).values() if isinstance(value, str))
    if out.resolve() in paths:
        raise InputError(f"{short_path(out)} holds the data. Pass another --out.")
    return out


def _begun(config: SuggestConfig, source: DataConfig, out: Path) -> Worksheet:
    """With every label that is there: in the file itself, or else in the data."""
    expected = photos_for(config.teacher or BEST_BACKBONE)._replace(needs_labels=False)
    is_begun, data = out.exists() and out.stat().st_size > 0, Path(source.dataset)
    earlier = out if is_begun else suggested_list_in(data) if data.is_dir() else None
    if earlier and config.ignore_labels:
        raise InputError(
            f"--ignore_labels would lose those in {short_path(earlier)}. Move it away."
        )
    own = load_dataset(source, expected)
    check_names(own.files)
    if config.ignore_labels:
        own = dataclasses.replace(own, y=np.where(own.parts == TRAIN, UNLABELED, own.y))
    if earlier:
        source = dataclasses.replace(source, label_file=str(earlier))
        dataset = load_dataset(source, expected)
        sheet = Worksheet(dataset, source, read_label_file(earlier, dataset, source))
    else:
        sheet = Worksheet(own, source)
    # From now on the file alone will say the labels.
    if not (earlier and is_suggested(earlier)) and not _has_other_classes(sheet, own):
        for row in own.labeled_rows(TRAIN).tolist():
            sheet.add_line(row, own.class_names[own.y[row]])
    return sheet


def _has_other_classes(sheet: Worksheet, own: Dataset) -> bool:
    """If the list calls the images in may/ and june/ cats and dogs, those are no classes."""
    typed = {line.label for row, line in sheet.lines.items() if own.y[row] != UNLABELED} - {""}
    return bool(typed) and typed.isdisjoint(own.class_names)


def _features(config: SuggestConfig, dataset: Dataset, source: DataConfig) -> Features | None:
    """A backbone has seen photos. Small grey images, such as digits, do well by their pixels."""
    shape = dataset.input_shape
    is_photo = dataset.is_image and (
        shape[2] == 3 or (shape[2] == 1 and max(shape) > _LARGEST_GLYPH)
    )
    name = config.teacher or (BEST_BACKBONE if is_photo else NO_TEACHER)
    return None if name == NO_TEACHER else Features(name, dataset, cache_of(source))


def _next_command(source: DataConfig, out: Path, features: Features | None) -> str:
    flags = {name: value for name, value in dataclasses.asdict(source).items() if value}
    if not (Path(source.dataset).is_dir() and out == label_list_in(Path(source.dataset))):
        flags["label_file"] = str(out)
    flags = {n: short_path(Path(v)) if is_path(str(v)) else v for n, v in flags.items()}
    teacher = {"teacher": features.name} if features else {}
    return shlex.join(["robustlab", "train", *as_words(flags | teacher)])
