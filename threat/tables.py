"""The box that a table's columns state."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from data.tables.columns import Column, by_feature, feature_limits, fixed_features, starts_of
from threat.box import Box
from threat.moves import Moves, Switch


def is_stated(columns: Sequence[Column] | None) -> bool:
    """Whether a threat file has set the units, so that l-inf radius 1 is what it says."""
    return any(column.is_stated for column in columns or ())


def box_of(columns: Sequence[Column], mean: Any, unit: Any) -> Box | None:
    """A table's limits, directions and moves in a space, if it has any."""
    if not is_stated(columns) and all(c.lowest is None and c.highest is None for c in columns):
        return None
    fixed = np.asarray(fixed_features(columns))
    mean, unit = (
        np.broadcast_to(values, fixed.shape).astype(np.float32) for values in (mean, unit)
    )
    low, high = ((side - mean) / unit for side in feature_limits(columns))
    directions = by_feature(columns, [column.direction for column in columns], 0)
    moves = _moves_of(columns, fixed, mean, unit) if is_stated(columns) else None
    return dataclasses.replace(Box.soft(low, high, fixed, directions), moves=moves)


def _moves_of(
    columns: Sequence[Column], fixed: np.ndarray, mean: np.ndarray, unit: np.ndarray
) -> Moves:
    is_flag, to_a_step = np.zeros(len(fixed), bool), np.zeros(len(fixed), np.float32)
    switches = []
    for column, start in zip(columns, starts_of(columns).tolist(), strict=True):
        if column.categories is not None:
            if column.may_switch:
                distance = 1 / column.change if column.change else 0.0
                switches.append(Switch(start, _categories_of(column), distance))
            continue
        may_be_filled = column.flags_missing and not fixed[start]
        if may_be_filled:
            is_flag[start + 1] = True
            to_a_step[start] = _to_a_step(column) / unit[start]
        if column.may_be_blank or may_be_filled:
            stand_in = (np.float32(column.fill) - mean[start]) / unit[start]
            blank = np.array([[stand_in, 1][: column.width]], np.float32)
            switches.append(
                Switch(start, blank, is_blank=True, needs_a_blank=not column.may_be_blank)
            )
    steps = by_feature(columns, [column.step for column in columns], 0) * ~fixed / unit
    is_free = by_feature(columns, [column.may_be_anything for column in columns], 0) > 0
    zeros = np.abs(mean / unit)
    return Moves(steps.astype(np.float32), is_free, is_flag, to_a_step, zeros, tuple(switches))


def _to_a_step(column: Column) -> float:
    """From the column's fill to the nearest whole number of steps above its least value."""
    if not column.step:
        return 0.0
    least = column.seen[0] if column.seen else 0.0
    return -math.remainder(column.origin + column.fill - least, column.step)


def _categories_of(column: Column) -> np.ndarray:
    """A blank, and a category that the model never saw, are both all zeros."""
    known = column.categories or []
    names = known if column.may_be_anything else column.values or []
    options = [[name == category for category in known] for name in names]
    if column.may_be_blank or column.may_be_anything:
        options.append([False] * len(known))
    return np.array(options, np.float32)
