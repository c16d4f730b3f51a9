"""The progress bar of long work. It shows only where the log of robustlab does."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, done: int = 0) -> "tqdm[Any]":
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        disable=not logging.getLogger("robustlab").isEnabledFor(logging.INFO),
        mininterval=0.5 if sys.stderr.isatty() else 30,
        maxinterval=60,
        dynamic_ncols=True,
        leave=False,
    )


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Hides the log and the bars of work that is one small part of something larger."""
    log = logging.getLogger("robustlab")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
