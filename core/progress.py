"""The log, and the progress bar of long work, which shows only where the log does."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

log = logging.getLogger("robustlab")


def progress_bar(description: str, total: int, unit: str, done: int = 0) -> "tqdm[Any]":
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        disable=not log.isEnabledFor(logging.INFO),
        mininterval=0.5 if sys.stderr.isatty() else 30,
        maxinterval=60,
        delay=0.5,
        dynamic_ncols=True,
        leave=False,
    )


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Hides the log and the bars of work that is one small part of something larger."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def short_path(path: Path) -> Path:
    """The path as a user would type it from here."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
