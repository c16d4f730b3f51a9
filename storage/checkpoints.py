"""Checkpoints: one .npz each, written atomically and checked by its CRCs when read."""

import dataclasses
import io
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np

from core.atomic import replacing
from core.errors import InputError
from core.formats import as_json, from_json
from core.progress import log

_KEPT = 2


@dataclasses.dataclass
class Checkpoint:
    """Batches and noise follow from the step, so no random state needs saving."""

    step: int
    progress: dict[str, Any]
    arrays: dict[str, list[np.ndarray]]

    def to_bytes(self) -> bytes:
        sizes = {group: len(arrays) for group, arrays in self.arrays.items()}
        header = {"step": self.step, "progress": self.progress, "sizes": sizes}
        members: dict[str, Any] = {
            f"{group}/{i}": array
            for group, arrays in self.arrays.items()
            for i, array in enumerate(arrays)
        }
        file = io.BytesIO()
        np.savez(file, header=as_json(header, allow_nan=True), **members)  # A log may be inf.
        return file.getvalue()

    @classmethod
    def from_bytes(cls, contents: bytes, source: object) -> Self:
        with np.lib.npyio.NpzFile(io.BytesIO(contents)) as stored:
            header = from_json(stored["header"].item(), source)
            arrays = {
                group: [stored[f"{group}/{i}"] for i in range(size)]
                for group, size in header["sizes"].items()
            }
        return cls(header["step"], header["progress"], arrays)


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{checkpoint.step:09d}.npz"
    with replacing(path) as file:
        file.write(checkpoint.to_bytes())
    # Anything later than this one was found damaged at the start.
    kept = [other for other in _newest_first(folder) if other <= path][:_KEPT]
    for other in set(_newest_first(folder)) - set(kept):
        other.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole."""
    for path in _newest_first(folder):
        try:
            return Checkpoint.from_bytes(path.read_bytes(), path)
        except InputError:
            raise
        except (zipfile.BadZipFile, EOFError, ValueError, KeyError, NotImplementedError):
            log.warning("The checkpoint %s is damaged, and is passed over.", path)
    return None


def inherit_checkpoint(folder: Path, parent: Path) -> None:
    """Gives a run that has not begun the state of another, which had the same settings."""
    if not _newest_first(folder) and (checkpoint := load_checkpoint(parent)):
        save_checkpoint(folder, checkpoint)


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)
