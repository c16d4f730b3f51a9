"""Packages that a plain install leaves out."""

import importlib
from typing import Any

from core.errors import InputError


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{needed_by} needs the package {module.partition('.')[0]}. In robustlab's folder, "
            f'run: pip install ".[{extra}]"'
        ) from None
