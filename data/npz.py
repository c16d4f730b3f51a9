"""Reads an .npz file. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from core.errors import InputError
from data.class_names import index_names
from data.dataset import PART_NAMES, Dataset, Stacked, check_size, digest_of
from data.labels import UNLABELED, flattened
from data.markers import without_markers

_INPUT_KEYS = "x", "x_unlabeled", "x_unlabelled", "x_test", "x_train"


def read_npz(
    path: Path, keep_labels: Sequence[str] = (), wanted: Any = None, needs_labels: bool = True
) -> Dataset:
    """`wanted` is the shape of a model's input. Arrays that fit it are taken as they are."""
    arrays = {_usual_key(name): array for name, array in _load(path).items()}
    if not needs_labels:
        arrays = _with_blank_labels(arrays)
    names = [name for name in PART_NAMES if f"x_{name}" in arrays]
    if not {"train", "test"} & set(names):
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. It needs x_train and y_train, and may "
            "have x_test, y_test, x_val, y_val and x_unlabeled. For inputs without labels, run "
            "robustlab suggest first."
        )
    inputs, notes = _inputs(path, {f"x_{name}": arrays[f"x_{name}"] for name in names}, wanted)
    labels = [_label_names(path, name, arrays) for name in names]
    parts = np.repeat(np.array([PART_NAMES[n] for n in names], np.int8), list(map(len, inputs)))
    # astype(str) turns Python's None into a word.
    cells, marked = without_markers(np.concatenate(labels), notes, ["None"], keep_labels)
    y, class_names = index_names(cells)
    used = {f"{side}_{name}" for side in "xy" for name in names}
    if unused := sorted(set(arrays) - used):
        notes.append(f"Not used: {', '.join(unused)}.")
    digest = digest_of(*inputs, y, parts, class_names)
    has_channels = arrays[f"x_{names[0]}"].ndim != 3
    return Dataset(
        Stacked(inputs),
        y,
        parts,
        class_names,
        digest,
        tuple(notes),
        has_channels=has_channels,
        marked=marked,
    )


def read_inputs(path: Path, wanted: Any) -> tuple[np.ndarray, list[str]]:
    """Inputs that need no labels, from an .npy file or one array of an .npz; and notes."""
    arrays = {_usual_key(name): array for name, array in _load(path).items()}
    names = list(arrays) if len(arrays) == 1 else [name for name in _INPUT_KEYS if name in arrays]
    if not names:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}. Name the inputs x.")
    (x,), notes = _inputs(path, {names[0]: arrays[names[0]]}, wanted)
    return x, notes + [f"The inputs are those in {names[0]}."] * (len(names) > 1)


def as_inputs(x: ArrayLike, wanted: Any) -> tuple[np.ndarray, list[str]]:
    """The same for an array in memory."""
    (inputs,), notes = _inputs(Path("the call"), {"x": np.asarray(x)}, wanted)
    return inputs, notes


def _with_blank_labels(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A lone array, or x, stands for x_train."""
    if "x_train" not in arrays:
        inputs = (
            [*arrays] if len(arrays) == 1 else [key for key in _INPUT_KEYS[:3] if key in arrays]
        )
        renamed = dict(zip(inputs[:1], ["x_train"], strict=False)) | {"y": "y_train"}
        arrays = {renamed.get(name, name): array for name, array in arrays.items()}
    blank = {f"y_{n[2:]}": np.full(x.shape[:1], "") for n, x in arrays.items() if n[:2] == "x_"}
    return blank | arrays


def _usual_key(name: str) -> str:
    """x_train for MedMNIST's train_images, and y_train for its train_labels."""
    part, _, kind = name.partition("_")
    side = {"images": "x", "x": "x", "labels": "y", "y": "y"}.get(kind)
    return f"{side}_{part}" if side and part in PART_NAMES else name


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            check_size(path, path.stat().st_size)
            return {"x": np.load(path, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as stored:
            return {name.lower(): np.asarray(stored[name]) for name in stored.files}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which are never unpickled. Save text labels with "
                "astype(str), and give all examples one shape."
            ) from None
        raise InputError(f"{path} is damaged or is not an .npz file: {error}.") from None


def _inputs(
    path: Path, arrays: dict[str, np.ndarray], wanted: Any
) -> tuple[list[np.ndarray], list[str]]:
    shaped = {name: _shaped(f"{name} in {path}", x, wanted) for name, x in arrays.items()}
    if len({x.shape[1:] for x in shaped.values()}) > 1:
        shapes = ", ".join(f"{name} {x.shape[1:]}" for name, x in shaped.items())
        raise InputError(f"The examples in {path} differ in shape: {shapes}.")
    is_grey_levels = {name: _is_grey_levels(x) for name, x in shaped.items()}
    notes = [
        f"{name} holds whole numbers up to 255: read as pixels and divided by 255."
        for name, x in shaped.items()
        if is_grey_levels[name] and x.dtype != np.uint8
    ]
    if all(is_grey_levels.values()):
        return [x.astype(np.uint8, copy=False) for x in shaped.values()], notes
    if any(is_grey_levels[name] and x.ndim < 4 for name, x in shaped.items()):
        raise InputError(f"{path} mixes uint8 inputs, which are divided by 255, with others.")
    scaled = (x / np.float32(255) if is_grey_levels[name] else x for name, x in shaped.items())
    return [x.astype(np.float32, copy=False) for x in scaled], notes


def _shaped(source: str, x: np.ndarray, wanted: Any) -> np.ndarray:
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or 0 in x.shape[1:]:
        raise InputError(f"{source} is {x.dtype} of shape {x.shape}; it must be rows or images.")
    if x.dtype.kind == "f" and x.size and not np.isfinite([x.min(), x.max()]).all():
        raise InputError(f"{source} holds NaN or infinite values. Fill or drop them first.")
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4 and x.shape[1:] != wanted:
        raise InputError(
            f"{source} has the shape {x.shape}, which looks like channels first. "
            "Save x.transpose(0, 2, 3, 1)."
        )
    return x[..., None] if x.ndim in (1, 3) else x


def _is_grey_levels(x: np.ndarray) -> bool:
    if x.dtype == np.uint8:
        return True
    if x.ndim < 4 or x.min(initial=0) < 0 or not 1 < x.max(initial=0) <= 255:
        return False
    return all(np.array_equal(image, np.round(image)) for image in x)


def _label_names(path: Path, part: str, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Each row's label as text."""
    rows, key = len(arrays[f"x_{part}"]), f"y_{part}"
    if part.startswith("unlabel"):
        return np.full(rows, "")
    if key not in arrays:
        raise InputError(f"{path} has x_{part} but no {key}.")
    y = arrays[key]
    if y.ndim not in (1, 2) or len(y) != rows:
        raise InputError(f"{key} in {path} has the shape {y.shape}, but x_{part} has {rows} rows.")
    is_one_hot = y.ndim == 2 and y.shape[1] > 1
    y = flattened(y)
    if y.dtype.kind in "SU":
        return np.char.strip(np.char.decode(y, errors="replace") if y.dtype.kind == "S" else y)
    is_missing = (y == UNLABELED) if is_one_hot else np.isnan(y)
    y = np.where(is_missing, 0, y)
    if not np.all(np.isfinite(y) & (y == np.round(y))):
        raise InputError(f"{key} in {path} holds fractions. Labels are whole numbers or text.")
    if arrays[key].dtype == np.uint8 and 255 in y and 254 not in y:
        raise InputError(
            f"{key} in {path} holds 255, which is what -1 becomes in uint8. "
            "Convert the labels with astype(int) before marking rows with -1."
        )
    return np.where(is_missing, "", y.astype(np.int64).astype(str))
