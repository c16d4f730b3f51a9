"""Turns labels as users store them into class names and indices."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from core.errors import InputError
from data.labels import UNLABELED


def index_names(names: Sequence[str] | np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's class index, and the classes' names. An empty name is an unlabelled row."""
    inverse, distinct = pd.factorize(np.asarray(names, object))
    classes = in_order(name for name in distinct if name)
    index = {name: i for i, name in enumerate(classes)} | {"": UNLABELED}
    return np.array([index[name] for name in distinct], np.int32)[inverse], classes


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted by value if all are whole numbers, so that class "10" follows "9"; else as text."""
    names = sorted(names)
    are_numbers = all(name.removeprefix("-").isdecimal() for name in names)
    return tuple(sorted(names, key=int) if are_numbers else names)


def tidy_name(name: str) -> str:
    """Without stray spaces or control characters, and with accents composed."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", name)).split())


def refuse_lookalikes(names: Iterable[str], where: str) -> None:
    """Names that differ by a last full stop or by the width of their letters are likely a slip."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).rstrip("."), name)
        if other != name and other:
            raise InputError(
                f"{where} has both {other!r} and {name!r}. Spell them alike, or further apart."
            )


def merge_spellings(names: list[str], notes: list[str]) -> list[str]:
    """Names that differ only in case are one class, under the commonest spelling.

    Single letters stay apart: in a set of letters, a and A are two classes.
    """
    commonest: dict[str, str] = {}
    spelling = {
        name: commonest.setdefault(name.lower(), name) if len(name) > 1 else name
        for name, _ in collections.Counter(names).most_common()
    }
    if merged := [f"{name!r} as {kept!r}" for name, kept in spelling.items() if name != kept]:
        notes.append(f"Read as one class: {', '.join(merged[:5])}.")
    refuse_lookalikes(set(spelling.values()), "The list of classes")
    return [spelling[name] for name in names]


def class_named(target: str, names: Sequence[str], owner: str) -> int:
    """The place of --target among the classes."""
    for spell in (str, str.lower):
        places = [i for i, name in enumerate(names) if spell(name) == spell(target)]
        if len(places) == 1:
            return places[0]
    raise InputError(f"--target={target} is no class of {owner}. It has {', '.join(names[:20])}.")
