"""Who may write to a folder: one process at a time, and only with the settings that made it."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from core.atomic import PARTIAL
from core.errors import InputError
from flags.options import as_text
from flags.run_request import RunRequest
from storage.formats import read_json, write_json

_LOCK = ".lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db"}


@contextlib.contextmanager
def claim(
    identity_file: Path, identity: dict[str, Any], kind: str, edition: int = 1
) -> Iterator[None]:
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
            write_json(identity_file, {"identity": _texts(identity), "edition": edition})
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


def as_begun(
    request: RunRequest,
    candidates: Iterable[Path],
    locate: Callable[[RunRequest], tuple[Path, dict[str, Any]]],
) -> RunRequest:
    """`request`, under an earlier edition of the defaults if its work began under that one.

    `candidates` are identity files that may be its own. `locate` gives its file and identity.
    """
    editions = set()
    for file in candidates:
        with contextlib.suppress(InputError, OSError):
            editions.add(read_json(file).get("edition", 1))
    for edition in sorted(editions & set(range(request.edition)), reverse=True):
        earlier = dataclasses.replace(request, edition=edition)
        with contextlib.suppress(InputError, OSError):
            _check_identity(*locate(earlier), "")
            return earlier
    return request


def _texts(identity: dict[str, Any]) -> dict[str, str]:
    return {name: "" if value is None else as_text(value) for name, value in identity.items()}


def _check_identity(identity_file: Path, identity: dict[str, Any], kind: str) -> None:
    old, new = read_json(identity_file)["identity"], _texts(identity)
    differences = [
        f"{name} was {old.get(name) or 'unset'} and is now {new.get(name) or 'unset'}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    if differences:
        raise InputError(
            f"{identity_file.parent} holds another {kind}: {'; '.join(differences[:6])}. "
            "Pass another --out, or delete that folder."
        )
