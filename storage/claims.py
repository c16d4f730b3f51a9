"""Who may write to a folder: one process at a time, and only with the settings that made it."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from data.atomic import PARTIAL
from flags.errors import InputError
from flags.options import as_text
from storage.formats import read_json, write_json

_LOCK = ".lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db"}


@contextlib.contextmanager
def claim(identity_file: Path, identity: dict[str, Any], kind: str) -> Iterator[None]:
    """Holds a folder for one process. It must be new, empty, or made with this same identity."""
    folder = identity_file.parent
    check_folder(identity_file, identity, kind)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or pass another --out."
        ) from None
    with lock:
        if identity_file.exists():
            _check_identity(identity_file, identity, kind)
        else:
            write_json(identity_file, {"identity": _texts(identity)})
        for leftover in [*folder.glob(f"*{PARTIAL}*"), *folder.glob(f"checkpoints/*{PARTIAL}")]:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield


def check_folder(identity_file: Path, identity: dict[str, Any], kind: str) -> None:
    """Refuses a folder that holds other work, or someone's own files."""
    if identity_file.parent.exists() and not identity_file.parent.is_dir():
        raise InputError(f"{identity_file.parent} is a file. Pass a folder as --out.")
    if identity_file.exists():
        _check_identity(identity_file, identity, kind)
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


def _texts(identity: dict[str, Any]) -> dict[str, str]:
    return {name: "" if value is None else as_text(value) for name, value in identity.items()}


def _check_identity(identity_file: Path, identity: dict[str, Any], kind: str) -> None:
    old, new = read_json(identity_file)["identity"], _texts(identity)
    differences = [
        f"{name} was {value or 'unset'} and is now {new[name] or 'unset'}"
        for name, value in old.items()
        if new.get(name, value) != value
    ]
    if differences:
        raise InputError(
            f"{identity_file.parent} holds another {kind}: {'; '.join(differences)}. "
            "Pass another --out, or delete that folder."
        )
