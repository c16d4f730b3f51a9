"""Who may write to a folder: one process at a time, and only with the settings that made it."""

import contextlib
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from core.atomic import PARTIAL, check_writable
from core.errors import InputError
from core.formats import read_json, write_json
from flags.options import as_text
from storage import migration
from storage.migration import Remainder

_LOCK = ".lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db"}


class Owner(NamedTuple):
    """The work that a folder holds.

    Attributes:
        identity: its settings as `--name`, and the hashes of its files, all as text.
        defaults: the names of the settings that its command left open.
    """

    identity: dict[str, str]
    defaults: list[str]
    remainder: Remainder = Remainder()

    @classmethod
    def of(cls, identity_file: Path) -> "Owner":
        record, remainder = migration.claim(read_json(identity_file))
        return cls(record["identity"], record["defaults"], remainder)

    def differences(self, identity: dict[str, Any]) -> dict[str, str]:
        """In words, by the key that differs."""
        old, new = self.identity, _texts(identity)
        return {
            key: f"{key} was {old.get(key) or 'unset'} and is now {new.get(key) or 'unset'}"
            for key in old | new
            if old.get(key, "") != new.get(key, "")
        }


@contextlib.contextmanager
def claim(
    identity_file: Path, identity: dict[str, Any], kind: str, defaults: Collection[str] = ()
) -> Iterator[None]:
    """Holds a folder for one process. It must be new, empty, or made with this same identity."""
    folder = identity_file.parent
    check_folder(identity_file, identity, kind)
    with held(folder):
        if identity_file.exists():
            check_folder(identity_file, identity, kind)
        else:
            write_json(identity_file, {"identity": _texts(identity), "defaults": [*defaults]})
        for leftover in [*folder.glob(f"*{PARTIAL}*"), *folder.glob(f"checkpoints/*{PARTIAL}")]:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield


@contextlib.contextmanager
def held(folder: Path, name: str = _LOCK) -> Iterator[None]:
    """For one process at a time. A folder that it makes, and that stays empty, goes again."""
    check_writable(folder)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / name).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or pass another --out."
        ) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # The first folder that holds anything stays.
                (folder / name).unlink()
                for path in made:
                    path.rmdir()


def check_folder(identity_file: Path, identity: dict[str, Any], kind: str) -> None:
    """Refuses a folder that holds other work, or someone's own files."""
    folder = identity_file.parent
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Pass a folder as --out.")
    if identity_file.exists():
        refuse(folder, kind, list(Owner.of(identity_file).differences(identity).values()))
        return
    names = sorted(path.name for path in folder.glob("*"))
    strangers = [
        n for n in names if n not in _HARMLESS and not n.startswith(f"{identity_file.name}.")
    ]
    if strangers:
        raise InputError(
            f"{folder} is not a robustlab {kind}: it holds {', '.join(strangers[:3])}"
            f"{' and more' if strangers[3:] else ''}. Pass a new or empty folder as --out."
        )


def refuse(folder: Path, kind: str, differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"{folder} holds another {kind}: {'; '.join(differences[:6])}. "
            "Pass another --out, or delete that folder."
        )


def _texts(identity: dict[str, Any]) -> dict[str, str]:
    return {name: "" if value is None else as_text(value) for name, value in identity.items()}
