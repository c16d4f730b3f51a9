"""Versioned JSON, the form of everything small that robustlab stores."""

import json
import zipfile
from pathlib import Path
from typing import Any

from core.atomic import write_text
from core.errors import InputError

FORMAT_VERSION = 3


def as_json(record: dict[str, Any], allow_nan: bool = False) -> str:
    versioned = {"format_version": FORMAT_VERSION, **record}
    return json.dumps(versioned, indent=2, allow_nan=allow_nan) + "\n"


def from_json(text: str | bytes, source: object) -> dict[str, Any]:
    try:
        record = json.loads(text)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{source} is damaged, or was not written by robustlab: {error}."
        ) from None
    if is_newer:
        raise InputError(
            f"{source} has format version {record['format_version']}, and this robustlab reads up "
            f"to {FORMAT_VERSION}. Upgrade robustlab."
        )
    return record


def write_json(path: Path, record: dict[str, Any], allow_nan: bool = False) -> None:
    write_text(path, as_json(record, allow_nan))


def read_json(path: Path | zipfile.Path) -> dict[str, Any]:
    return from_json(path.read_bytes(), path)


def read_fields(path: Path) -> dict[str, Any]:
    """Without the version, as the dataclass that was stored takes them."""
    record = read_json(path)
    del record["format_version"]
    return record
