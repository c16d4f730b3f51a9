"""The run folder: who may write to it, and what it holds."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from data.atomic import PARTIAL, replacing, write_text
from flags.errors import InputError
from flags.options import as_text
from flags.parsing import as_words, read_flagfile
from flags.training import TRAIN_FLAGS
from storage.formats import read_json, write_json

_LOCK = ".lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity_file = path / "run.json"
        self.flags_file = path / "flags.cfg"
        self.result_file = path / "result.json"
        self.model_file = path / "model.keras"
        self.saved_model = path / "saved_model"
        self.report = path / "report"
        self.checkpoints = path / "checkpoints"
        self._trained_on_file = path / "trained_on.npy"

    @property
    def is_run(self) -> bool:
        return self.identity_file.exists()

    @property
    def is_finished(self) -> bool:
        """The result is written last, so it vouches for everything else."""
        return self.result_file.exists()

    def result(self) -> dict[str, Any]:
        return read_json(self.result_file)

    def flags(self) -> dict[str, Any]:
        return read_flagfile(self.flags_file, TRAIN_FLAGS)

    def write_flags(self, flags: dict[str, Any]) -> None:
        write_text(self.flags_file, "".join(f"{word}\n" for word in as_words(flags)))

    def trained_on(self) -> np.ndarray:
        """The fingerprints of all inputs that the model has seen, in an earlier run too."""
        exists = self._trained_on_file.exists()
        return np.load(self._trained_on_file) if exists else np.zeros(0, np.uint64)

    def write_trained_on(self, fingerprints: np.ndarray) -> None:
        with replacing(self._trained_on_file) as file:
            np.save(file, fingerprints)

    def claim(self, identity: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        return claim(self.identity_file, identity, "run")


@contextlib.contextmanager
def claim(identity_file: Path, identity: dict[str, Any], kind: str) -> Iterator[None]:
    """Holds a folder for one process. It must be new, empty, or made with this same identity."""
    folder = identity_file.parent
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Pass a folder as --out.")
    _refuse_strangers(identity_file, kind)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or pass another --out."
        ) from None
    with lock:
        texts = {name: "" if value is None else as_text(value) for name, value in identity.items()}
        if identity_file.exists():
            _refuse_differences(read_json(identity_file)["identity"], texts, folder, kind)
        else:
            write_json(identity_file, {"identity": texts})
        for leftover in [*folder.glob(f"*{PARTIAL}*"), *folder.glob(f"checkpoints/*{PARTIAL}")]:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield


def _refuse_strangers(identity_file: Path, kind: str) -> None:
    if identity_file.exists():
        return
    names = sorted(path.name for path in identity_file.parent.glob("*"))
    strangers = [
        n for n in names if n not in _HARMLESS and not n.startswith(f"{identity_file.name}.")
    ]
    if strangers:
        raise InputError(
            f"{identity_file.parent} is not a robustlab {kind}: it holds {', '.join(strangers[:3])}"
            f"{' and more' if strangers[3:] else ''}. Pass a new or empty folder as --out."
        )


def _refuse_differences(old: dict[str, str], new: dict[str, str], folder: Path, kind: str) -> None:
    differences = [
        f"{name} was {value or 'unset'} and is now {new[name] or 'unset'}"
        for name, value in old.items()
        if new.get(name, value) != value
    ]
    if differences:
        raise InputError(
            f"{folder} holds another {kind}: {'; '.join(differences)}. "
            "Pass another --out, or delete that folder."
        )
