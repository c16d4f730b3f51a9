"""Classifiers that stay right under attack, from few labels, and how far they can be trusted.

Everything public is an attribute of this package. TensorFlow loads when the first is used.
"""

import sys
from typing import TYPE_CHECKING, Any

from core.onednn import prefer_onednn
from core.words import VERSION

__version__ = VERSION
prefer_onednn()

# Where Keras is loaded anyway, register the methods now, so that a saved one can be loaded.
if TYPE_CHECKING or "keras" in sys.modules:
    from robustlab._api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "__all__" or not name.startswith("_"):
        from robustlab import _api

        if name == "__all__" or name in _api.__all__:
            return getattr(_api, name)
    raise AttributeError(f"module 'robustlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
