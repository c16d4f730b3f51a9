"""How the columns of a table become a vector of numbers. It travels with the exported model."""

import collections
import dataclasses
import keyword
import re
from collections.abc import Sequence

import numpy as np

from data.class_names import tidy_name

WHOLE_NUMBER = r"^\+?(-?\d+)([.,]0*)?$"
"""A column of whole numbers with blanks comes back from pandas and spreadsheets as 1.0."""


@dataclasses.dataclass(frozen=True)
class Column:
    """Attributes:
    categories: None for a number. Else one feature for each; anything else gives all zeros.
    fill: stands in for a missing number.
    flags_missing: whether a second feature says that the number was missing.
    is_fixed: whether the adversary must leave the number alone. Other features it always must.
    origin: is taken off a number first, where float32 would lose its digits. `fill` is after that.
    lowest, highest: a threat file's limits on the adversary, in the column's units.
    seen: the least and the greatest in the training rows. It limits no adversary.
    was_never_blank: every training row had a value here.
    change: how far it may move at radius 1, if a threat file says so.
    direction: 1 if it may only rise, and -1 if it may only fall.
    step: it moves by whole multiples of this.
    values: the categories that it may become.
    may_be_anything: any number within its limits, or any category.
    may_be_blank: the attacker may empty the cell.
    """

    name: str
    categories: list[str] | None = None
    fill: float = 0.0
    flags_missing: bool = False
    is_fixed: bool = False
    origin: float = 0.0
    lowest: float | None = None
    highest: float | None = None
    change: float | None = None
    direction: int = 0
    seen: list[float] | None = None
    was_never_blank: bool = False
    step: float | None = None
    values: list[str] | None = None
    may_be_anything: bool = False
    may_be_blank: bool = False

    @property
    def may_switch(self) -> bool:
        """Whether it may become another category, or a blank."""
        is_any_category = self.may_be_anything and self.categories is not None
        return bool(self.values or self.may_be_blank or is_any_category)

    @property
    def is_stated(self) -> bool:
        """Whether a threat file lets the attacker change it."""
        return bool(self.change or self.may_be_anything or self.may_switch)

    @property
    def width(self) -> int:
        return 1 + self.flags_missing if self.categories is None else len(self.categories)

    def spellings(self) -> dict[str, int]:
        """Each category's place by its own spelling and, where that is clear, by looser ones."""
        found: dict[str, int] = {}
        for loosen in (lambda name: plain_text(name).lower(), plain_text, str.lower, str):
            names = list(map(loosen, self.categories or ()))
            counts = collections.Counter(names)
            found |= {name: i for i, name in enumerate(names) if counts[name] == 1}
        return found


def by_feature(
    columns: Sequence[Column], values: Sequence[float | None], other: float
) -> np.ndarray:
    """One value for each column, at its number's feature; `other` for None and everywhere else."""
    chosen = [other if value is None else value for value in values]
    return np.where(is_number(columns), np.repeat(chosen, [c.width for c in columns]), other)


def feature_limits(columns: Sequence[Column]) -> list[np.ndarray]:
    """How low and how high an adversary may move each feature."""
    return _by_side(columns, [(column.lowest, column.highest) for column in columns])


def feature_ranges(columns: Sequence[Column]) -> list[np.ndarray]:
    """The least and the greatest value that each feature had in training."""
    return _by_side(columns, [column.seen or (None, None) for column in columns])


def _by_side(columns: Sequence[Column], ends: Sequence[Sequence[float | None]]) -> list[np.ndarray]:
    sides = []
    for side, far in enumerate((-np.inf, np.inf)):
        values = [pair[side] for pair in ends]
        shifted = [v if v is None else v - c.origin for c, v in zip(columns, values, strict=True)]
        sides.append(by_feature(columns, shifted, far).astype(np.float32))
    return sides


def starts_of(columns: Sequence[Column]) -> np.ndarray:
    """The place of each column's first feature."""
    return np.cumsum([0, *(column.width for column in columns)])[:-1]


def plain_text(cell: str) -> str:
    """Without stray spaces, and with 2 for 2.0."""
    return re.sub(WHOLE_NUMBER, r"\1", tidy_name(cell))


def is_number(columns: Sequence[Column]) -> np.ndarray:
    """For each feature, whether it is a measurement and not a 0 or 1 that encodes something."""
    return np.array([c.categories is None and i == 0 for c in columns for i in range(c.width)])


def fixed_features(columns: Sequence[Column] | None) -> np.ndarray | None:
    if columns is None:
        return None
    return by_feature(columns, [column.is_fixed for column in columns], True).astype(bool)


def name_key(name: str) -> str:
    """What is left of a name without its letter case and stray spaces."""
    return tidy_name(name).lower()


def input_names(columns: Sequence[Column]) -> list[str]:
    """The columns' names as a SavedModel's inputs, which must be distinct identifiers."""
    names: list[str] = []
    for column in columns:
        name = re.sub(r"[^a-z0-9]+", "_", column.name.lower()).strip("_")
        name = name if name[:1].isalpha() else f"column_{name}".rstrip("_")
        while name in names or keyword.iskeyword(name) or name == "self":
            name += "_"
        names.append(name)
    return names
