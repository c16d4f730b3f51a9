"""Released programs import the error from here."""

from core.errors import InputError

__all__ = ["InputError"]
