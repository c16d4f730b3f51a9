"""How the columns of a table become a vector of numbers. It travels with the exported model."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from data.class_names import tidy_name


@dataclasses.dataclass(frozen=True)
class Column:
    """Attributes:
    categories: None for a number. Else one feature for each; anything else gives all zeros.
    fill: stands in for a missing number.
    flags_gaps: whether a second feature says that the number was missing.
    is_fixed: whether the adversary must leave the number alone. Other features it always must.
    """

    name: str
    categories: list[str] | None = None
    fill: float = 0.0
    flags_gaps: bool = False
    is_fixed: bool = False

    @property
    def width(self) -> int:
        return 1 + self.flags_gaps if self.categories is None else len(self.categories)


def is_number(columns: Sequence[Column]) -> np.ndarray:
    """For each feature, whether it is a measurement and not a 0 or 1 that encodes something."""
    return np.array([c.categories is None and i == 0 for c in columns for i in range(c.width)])


def fixed_features(columns: Sequence[Column] | None) -> np.ndarray | None:
    if columns is None:
        return None
    return ~is_number(columns) | np.repeat(
        [c.is_fixed for c in columns], [c.width for c in columns]
    )


def name_key(name: str) -> str:
    """What is left of a name without its letter case and stray spaces."""
    return tidy_name(name).lower()


def input_names(columns: Sequence[Column]) -> list[str]:
    """The columns' names as a SavedModel's inputs, which must be distinct identifiers."""
    names: list[str] = []
    for column in columns:
        name = re.sub(r"[^a-z0-9]+", "_", column.name.lower()).strip("_")
        name = name if name[:1].isalpha() else f"column_{name}".rstrip("_")
        while name in names:
            name += "_"
        names.append(name)
    return names
