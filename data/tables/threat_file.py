"""Reads --threat: which of a table's columns may move, how far, which way and within what."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from core.errors import InputError
from data.tables.column_kinds import Survey, decimal_mark
from data.tables.columns import Column, name_key
from data.tables.encoding import numbers_in
from data.tables.sheets import read_sheet
from flags.data import DataConfig

_NUMBERS = "change", "lowest", "highest"
_DIRECTIONS = {"": 0, "both": 0, "up": 1, "down": -1}


def with_stated_threat(columns: Sequence[Column], config: DataConfig) -> list[Column]:
    """A column that the file does not name is fixed. Nothing of an earlier file stays."""
    as_utf_8 = DataConfig(decimal=config.decimal)  # --encoding is about the data.
    sheet = read_sheet(Path(str(config.threat)), as_utf_8, ["column"], {"column", "direction"})
    if strays := {*map(name_key, sheet.names)} - {"", "column", "direction", "note", *_NUMBERS}:
        raise InputError(
            f"{sheet.path} has the heading {min(strays)!r}. A threat file has column and change, "
            "and may have direction, lowest, highest and note."
        )
    given = [name for name in _NUMBERS if name in sheet or name == "change"]
    decimal = decimal_mark([Survey(name, [sheet]) for name in given], sheet, config.decimal)
    numbers = {name: numbers_in([sheet], name, decimal) for name in given}
    ways = sheet.text("direction").each(str.lower, object) if "direction" in sheet else None
    own = {name_key(column.name): without_threat(column, is_fixed=True) for column in columns}
    stated = dict[str, Column]()
    for row, name in enumerate(sheet.text("column").each(str, object)):
        column, way = own.get(name_key(name)), "" if ways is None else ways[row]
        values = {k: v[row].item() for k, v in numbers.items() if not np.isnan(v[row])}
        if problem := _problem(name, column, values, way, name_key(name) in stated):
            raise sheet.refusal(row, problem)
        assert column
        values |= {"is_fixed": not values["change"], "change": values["change"] or None}
        stated[name_key(name)] = dataclasses.replace(column, direction=_DIRECTIONS[way], **values)
    moving = {key for key, column in stated.items() if column.change}
    if clashes := [name for name in config.fixed_columns if name_key(name) in moving]:
        raise InputError(f"{sheet.path} moves {clashes[0]!r}, and --fixed_columns holds it.")
    if not moving:
        raise InputError(f"{sheet.path} lets no column move.")
    return list((own | stated).values())


def without_threat(column: Column, is_fixed: bool) -> Column:
    return dataclasses.replace(
        column, is_fixed=is_fixed, change=None, direction=0, lowest=None, highest=None
    )


def _problem(
    name: str, column: Column | None, values: dict[str, float], way: str, is_repeat: bool
) -> str | None:
    change = values.get("change", -1)
    lowest, highest = values.get("lowest", -np.inf), values.get("highest", np.inf)
    problems = {
        f"the model has no column {name!r}": column is None,
        f"{name!r} holds categories, which cannot move": column and column.categories is not None,
        f"{name!r} stands twice": is_repeat,
        "change must be a number, 0 or above, in the column's own units": change < 0,
        f"direction must be up, down or both, not {way!r}": way not in _DIRECTIONS,
        "lowest must be below highest": lowest >= highest,
    }
    return next((words for words, is_so in problems.items() if is_so), None)
