"""Checkpoints: one .npz each, written atomically and checked by its CRCs when read."""

import dataclasses
import logging
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from data.atomic import replacing
from storage.formats import as_json, from_json

_KEPT = 2
_log = logging.getLogger("robustlab")


@dataclasses.dataclass
class Checkpoint:
    """Batches and noise follow from the step, so no random state needs saving."""

    step: int
    progress: dict[str, Any]
    arrays: dict[str, list[np.ndarray]]


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    folder.mkdir(exist_ok=True)
    sizes = {group: len(arrays) for group, arrays in checkpoint.arrays.items()}
    record = {"step": checkpoint.step, "progress": checkpoint.progress, "sizes": sizes}
    header = as_json(record, allow_nan=True)  # A method may log anything.
    members: dict[str, Any] = {
        f"{group}/{i}": array
        for group, arrays in checkpoint.arrays.items()
        for i, array in enumerate(arrays)
    }
    path = folder / f"step-{checkpoint.step:09d}.npz"
    with replacing(path) as file:
        np.savez(file, header=header, **members)
    # Anything later than this one was found damaged at the start.
    kept = [other for other in _newest_first(folder) if other <= path][:_KEPT]
    for other in set(_newest_first(folder)) - set(kept):
        other.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole."""
    for path in _newest_first(folder):
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                members = {name: stored[name] for name in stored.files}
            text = members["header"].item()
        except (zipfile.BadZipFile, EOFError, ValueError, KeyError, NotImplementedError):
            _log.warning("The checkpoint %s is damaged, and is passed over.", path)
            continue
        header = from_json(text, path)
        arrays = {
            group: [members[f"{group}/{i}"] for i in range(size)]
            for group, size in header["sizes"].items()
        }
        return Checkpoint(header["step"], header["progress"], arrays)
    return None


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)
