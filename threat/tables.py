"""The box that a table's columns state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from data.tables.columns import Column, by_feature, feature_limits, fixed_features
from threat.box import Box


def is_stated(columns: Sequence[Column] | None) -> bool:
    """Whether a threat file has set the units, so that l-inf radius 1 is what it says."""
    return any(column.change for column in columns or ())


def box_of(columns: Sequence[Column], mean: Any, unit: Any) -> Box | None:
    """A table's limits and directions in a space, if it has any."""
    if all(c.lowest is None and c.highest is None and not c.change for c in columns):
        return None
    low, high = ((side - np.float32(mean)) / np.float32(unit) for side in feature_limits(columns))
    directions = by_feature(columns, [column.direction for column in columns], 0)
    return Box.soft(low, high, np.asarray(fixed_features(columns)), directions)
