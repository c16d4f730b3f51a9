"""Reads a folder with a sub-folder of images for each class, or with a labels.csv."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from core.errors import InputError
from data.class_names import index_names, merge_spellings, tidy_name
from data.dataset import PART_NAMES, TRAIN, Dataset, Source, Stacked, digest_of
from data.images.cache import ImageFormat, cached_images
from data.images.label_list import label_list_in, labels_by_file, purposes_beside, suggested_list_in
from data.markers import says_unlabeled, without_markers
from flags.data import DataConfig, check_names

_READABLE = ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp"
# The others are images too, so they are refused by name and not passed over.
_IMAGE_ENDINGS = {*_READABLE, ".tif", ".tiff", ".heic", ".avif"}
_MOST_IMAGES = 5_000_000
_FOLDER_PARTS = {*PART_NAMES, "pred"}
# Of file servers, operating systems and archivers. They hold deleted files, backups and thumbnails.
_SYSTEM_FOLDERS = {
    *("#recycle", "#snapshot", "@eadir", "@recycle", "@recently-snapshot", "@__thumb", "~snapshot"),
    *("$recycle.bin", "recycler", "system volume information", "network trash folder"),
    *("temporary items", "__macosx", "__pycache__", "lost+found"),
}


def read_image_folder(
    sources: Sequence[Source],
    config: DataConfig,
    wanted: ImageFormat,
    cache: Path,
    needs_labels: bool,
) -> Dataset:
    notes: list[str] = []
    found = [row for one in sources for row in _listed(one, config, notes, needs_labels)]
    if not found:
        raise InputError(f"{sources[0].path} holds no images.")
    if needs_labels and not any(label for _, label, _ in found):
        raise InputError(
            f"{sources[0].path} has no labels. It needs a sub-folder for each class, directly or "
            "under train/ and test/; or else a labels.csv, or a --label_file. To learn which "
            "images to label, run robustlab suggest on it."
        )
    if len(found) > _MOST_IMAGES:
        raise InputError(f"There are {len(found):,} images, and the limit is {_MOST_IMAGES:,}.")
    files, labels, parts = map(list, zip(*found, strict=True))
    # A folder named None or NA is a class. In a list, such a label may say that there is none.
    folders = {tidy_name(name) for folder in {f.parent for f in files} for name in folder.parts}
    folders = {name for name in folders if not says_unlabeled(name)}
    cells, marked = without_markers(
        np.array(labels, object), notes, kept=[*config.keep_labels, *folders]
    )
    y, class_names = index_names(merge_spellings(cells.tolist(), notes))
    x, fingerprints, file_shapes = cached_images(files, wanted, cache)
    if not wanted.size:
        notes.append(f"Images are read at {x.shape[1]}x{x.shape[2]}; --image_size changes that.")
    digest = digest_of(x.shape, fingerprints, y, parts, class_names)
    return Dataset(
        Stacked([x]),
        y,
        np.array(parts, np.int8),
        class_names,
        digest,
        tuple(notes),
        fingerprints=fingerprints,
        marked=marked,
        files=files,
        file_shapes=file_shapes,
    )


def _listed(
    source: Source, config: DataConfig, notes: list[str], needs_labels: bool
) -> Iterable[tuple[Path, str, int]]:
    """A list of labels counts where no sub-folders say the classes."""
    passed_over, source = list[str](), _unwrapped(source)
    walked, listing = list(_walk(source, passed_over, is_top=True)), label_list_in(source.path)
    if source.is_labeled and (loose := _images_directly_in(source.path)):
        if needs_labels and walked:
            passed_over.append(
                f"{len(loose):,} images directly in {source.path.name}/ have no class, and are "
                "not used."
            )
        else:
            walked += [(file, "", TRAIN) for file in loose]
    if source.part != TRAIN and suggested_list_in(source.path):
        raise InputError(
            f"The labels in {source.path} were suggested as typical, so an error on them would be "
            "too low. Pass that folder as --dataset: its rows for the test are marked."
        )
    classes = {label for _, label, _ in walked} - {""}
    are_parts = len(classes) > 1 and all(_part_name(name) in _FOLDER_PARTS for name in classes)
    if are_parts and not listing and not needs_labels:
        return [(file, "", TRAIN) for file in images_in(source.path)]
    if are_parts and not listing:
        raise InputError(
            f"{source.path} has images directly in {' and '.join(sorted(classes))}, which are no "
            "classes. Sort them into a sub-folder for each class, or add a labels.csv with the "
            "columns file and label."
        )
    has_class_folders = len(classes) > 1 and not are_parts
    is_chosen = config.label_file or suggested_list_in(source.path)
    if listing and has_class_folders and needs_labels and not is_chosen:
        _refuse_other_classes(listing, walked, config)
    if not listing or not source.is_labeled or has_class_folders:
        notes += passed_over
        return walked
    files = list(images_in(source.path))
    if not are_parts and not needs_labels and suggested_list_in(source.path):
        return [(file, "", TRAIN) for file in files]  # It is read later, as a --label_file is.
    labels = labels_by_file(listing, files, config, notes)

    def part(file: Path) -> int:
        top = _part_name(file.relative_to(source.path).parts[0]) if are_parts else ""
        return max(PART_NAMES.get(top, TRAIN), source.part) if labels.get(file) else TRAIN

    return [(file, labels.get(file, ""), part(file)) for file in files]


def _refuse_other_classes(
    listing: Path, walked: list[tuple[Path, str, int]], config: DataConfig
) -> None:
    """A list that only renames the class folders agrees with them."""
    try:
        labels = labels_by_file(listing, [file for file, _, _ in walked], config, [])
    except InputError:
        return  # It is no list of these images.
    pairs = {(folder, labels[file]) for file, folder, _ in walked if folder and labels.get(file)}
    if len(pairs) > len({folder for folder, _ in pairs}):
        raise InputError(
            f"The sub-folders and {listing} give the images different classes. To use the list, "
            "pass it as --label_file. To use the sub-folders, move the list away."
        )


def _unwrapped(source: Source) -> Source:
    """Archives often unpack to seg_train/seg_train/CLASS, or to archive/data/train/CLASS."""
    entries = _entries(source.path)
    if listing := suggested_list_in(source.path):  # It and its page change nothing in the layout.
        ours = listing, listing.with_suffix(".html"), purposes_beside(listing)
        entries = [path for path in entries if path not in ours]
    if len(entries) != 1 or not (inner := entries[0]).is_dir():
        return source
    names = {_part_name(path.name) for path in _entries(inner) if path.is_dir()}
    is_doubled = _part_name(inner.name) == _part_name(source.path.name) and _holds_folders(inner)
    is_wrapper = is_doubled or names & PART_NAMES.keys()
    return _unwrapped(source._replace(path=inner)) if is_wrapper else source


def _entries(folder: Path) -> list[Path]:
    entries = sorted(path for path in folder.iterdir() if not _is_hidden(path.name))
    for link in filter(Path.is_symlink, entries):
        _check_link(link)
    return entries


def _images_directly_in(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if _is_image(path.name) and not path.is_dir()]


def _walk_part(
    source: Source, notes: list[str], classes: set[str]
) -> Iterator[tuple[Path, str, int]]:
    """A lone folder that is no class, such as test/images/, holds images that nobody has sorted."""
    folders = [path for path in _entries(source.path) if path.is_dir()]
    is_unsorted = len(folders) == 1 and classes and folders[0].name.lower() not in classes
    if source.part == TRAIN or not is_unsorted:
        yield from _walk(source, notes, is_top=False)
        return
    # Tiny ImageNet's list has a file's name, its class and a box on each line.
    text = "".join(file.read_text() for file in source.path.glob("*_annotations.txt"))
    if not (labels := dict(re.findall(r"^(\S+)\t(\S+)", text, re.MULTILINE))):
        notes.append(f"The images in {source.path.name}/{folders[0].name}/ count as unlabelled.")
    for file in images_in(folders[0]):
        yield file, labels.get(file.name, ""), source.part if file.name in labels else TRAIN


def _walk(source: Source, notes: list[str], is_top: bool) -> Iterator[tuple[Path, str, int]]:
    """Each image with its class's name, or none, and its part."""
    if not source.is_labeled:
        yield from ((file, "", TRAIN) for file in images_in(source.path))
        return
    entries = _entries(source.path)
    folders = {path: _part_name(path.name) for path in entries if path.is_dir()}
    if not is_top and (loose := _images_directly_in(source.path)):
        notes.append(
            f"{len(loose):,} images directly in {source.path.name}/ have no class, and "
            "are not used."
        )
    # A class may be called "train", so that name marks a part only if it holds folders itself.
    has_parts = is_top and any(
        name in PART_NAMES and not name.startswith("unlabel") and _holds_folders(path)
        for path, name in folders.items()
    )
    trained = [
        _unwrapped(Source(path, TRAIN)).path
        for path, name in folders.items()
        if has_parts and name.startswith("train")
    ]
    classes = {path.name.lower() for folder in trained for path in _entries(folder)}
    for path, name in folders.items():
        if (name.startswith("unlabel") and name in PART_NAMES) or (has_parts and name == "pred"):
            yield from _walk(Source(path, TRAIN, is_labeled=False), notes, is_top=False)
        elif has_parts and name in PART_NAMES:
            part = _unwrapped(Source(path, max(PART_NAMES[name], source.part)))
            yield from _walk_part(part, notes, classes)
        elif not (files := list(images_in(path))):
            notes.append(f"The folder {path.name}/ holds no images, and is not a class.")
        elif has_parts and says_unlabeled(name):
            yield from ((file, "", TRAIN) for file in files)
        elif has_parts:
            raise InputError(
                f"{path} holds images beside train/ or test/. Move it into one of them, or away."
            )
        else:
            check_names([path])
            yield from ((file, tidy_name(path.name), source.part) for file in files)


def _part_name(name: str) -> str:
    """Also reads names such as training_set, seg_test and test1."""
    name = name.strip().lower()
    words = [word for word in re.split(r"[\W_\d]+|(?=set$|data$)", name) if word in _FOLDER_PARTS]
    return words[0] if len(words) == 1 else name


def _holds_folders(folder: Path) -> bool:
    """Whether most of its images lie in sub-folders. A stray one does not make it a class."""
    direct = sum(map(_is_image, os.listdir(folder)))
    return len(list(itertools.islice(images_in(folder), 2 * direct + 1))) > 2 * direct


def images_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """It follows links, except to a folder that it is in already."""
    real = folder.resolve()
    if any(path.is_relative_to(real) for path in above):
        return
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if not _is_hidden(e.name)), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_symlink():
            _check_link(folder / entry.name)
        if _is_image(entry.name) and not entry.is_dir():
            yield folder / entry.name
    for entry in filter(os.DirEntry.is_dir, entries):
        yield from images_in(folder / entry.name, (*above, real))


def _check_link(link: Path) -> None:
    """One without an ending may have led to a folder of images."""
    if not link.exists() and (_is_image(link.name) or not link.suffix):
        raise InputError(
            f"{link} leads to {link.readlink()}, which is not there. Mend or delete it."
        )


def _is_image(name: str) -> bool:
    return not _is_hidden(name) and os.path.splitext(name)[1].lower() in _IMAGE_ENDINGS


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS
