"""Writes a file so that a reader, or a process that is killed, never leaves half of it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from core.errors import InputError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk.

    A link still leads to it, and it has the permissions of the file that it replaces.
    """
    path = path.resolve()
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def rewrite(path: Path, contents: bytes) -> None:
    """In place, so that a person's file keeps its owner and its hard links.

    Until it is whole again, a copy of the former contents stands beside it.
    """
    backup = path.with_name(f"{path.name}.{os.getpid()}.backup")
    with path.open("r+b") as file:
        backup.touch(0o600)
        with replacing(backup) as copy:
            copy.write(file.read())
        file.seek(0)
        file.write(contents)
        file.truncate()
        os.fsync(file.fileno())
    backup.unlink()


def check_writable(folder: Path) -> None:
    """Before long work, and leaving nothing behind. Permission bits do not tell the whole truth."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Pass a folder as --out.")
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        raise InputError(
            f"Cannot write in {nearest}: {error.strerror}. Pass another --out."
        ) from None
