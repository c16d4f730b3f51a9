"""Reads --threat: which of a table's columns may change, how far, which way and into what."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from core.errors import InputError
from data.tables.column_kinds import Survey, decimal_mark
from data.tables.columns import Column, name_key, plain_text
from data.tables.encoding import numbers_in
from data.tables.sheets import Sheet, Text, read_sheet
from flags.data import DataConfig

_NUMBERS = "change", "lowest", "highest", "step"
_WORDS = "column", "direction", "values", "blank"
_ANY = "any"
_DIRECTIONS = {"": 0, "both": 0, "up": 1, "down": -1}
_BLANKS = {"": False, "no": False, "false": False, "0": False, "yes": True, "true": True, "1": True}

Line = dict[str, Any]
"""By heading: text, or a number. An empty cell has "" for text, and no entry for a number."""


def with_stated_threat(columns: Sequence[Column], config: DataConfig) -> list[Column]:
    """A column that the file does not name is fixed. Nothing of an earlier file stays."""
    sheet = _sheet_of(config)
    own = {name_key(column.name): without_threat(column, is_fixed=True) for column in columns}
    stated = dict[str, Column]()
    for row, line in enumerate(_lines_of(sheet, config)):
        name, key = line["column"], name_key(line["column"])
        if key not in own:
            raise sheet.refusal(row, f"the model has no column {name!r}")
        problem = f"{name!r} stands twice" if key in stated else _problem(own[key], line)
        if problem:
            raise sheet.refusal(row, problem)
        stated[key] = _stated(own[key], line)
    moving = {key for key, column in stated.items() if column.is_stated}
    for name in config.fixed_columns:
        if name_key(name) in moving:
            raise InputError(f"{sheet.path} moves {name!r}, and --fixed_columns holds it.")
    if not moving:
        raise InputError(f"{sheet.path} lets no column move.")
    return list((own | stated).values())


def stated_kinds(config: DataConfig) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns that have `values`, which are categories even if coded 1, 2; and a `blank`."""
    lines = _lines_of(_sheet_of(config), config) if config.threat else []
    categories = tuple(line["column"] for line in lines if line["values"])
    return categories, tuple(line["column"] for line in lines if _BLANKS.get(line["blank"].lower()))


def without_threat(column: Column, is_fixed: bool) -> Column:
    unstated: dict[str, Any] = dict.fromkeys((*_NUMBERS, "values"))
    unstated |= {"direction": 0, "may_be_anything": False, "may_be_blank": False}
    return dataclasses.replace(column, is_fixed=is_fixed, **unstated)


def _sheet_of(config: DataConfig) -> Sheet:
    as_utf_8 = DataConfig(decimal=config.decimal)  # --encoding is about the data.
    sheet = read_sheet(Path(str(config.threat)), as_utf_8, ["column"], None)
    strays = {*map(name_key, sheet.names)} - {"", "note", *_WORDS, *_NUMBERS}
    if strays:
        raise InputError(
            f"{sheet.path} has the heading {min(strays)!r}. A threat file has column and change, "
            "and may have direction, lowest, highest, step, values, blank and note."
        )
    return sheet


def _lines_of(sheet: Sheet, config: DataConfig) -> list[Line]:
    cells: dict[str, Any] = {name: [""] * len(sheet.rows) for name in (*_WORDS, "change")}
    cells |= {name: sheet.text(name).each(str, object) for name in cells if name in sheet}
    cells["is_any"] = [cell.lower() == _ANY for cell in cells["change"]]
    changes = Text.of(np.where(cells["is_any"], "", cells.pop("change")))
    pairs = zip(sheet.names, sheet.columns, strict=True)
    columns = [changes if name_key(name) == "change" else own for name, own in pairs]
    sheet = dataclasses.replace(sheet, columns=columns)
    given = [name for name in _NUMBERS if name in sheet]
    decimal = decimal_mark([Survey(name, [sheet]) for name in given], sheet, config.decimal)
    cells |= {name: numbers_in([sheet], name, decimal).tolist() for name in given}
    lines = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
    return [{name: cell for name, cell in line.items() if cell == cell} for line in lines]


def _problem(column: Column, line: Line) -> str | None:
    name, is_category = column.name, column.categories is not None
    may_be_blank = _BLANKS.get(line["blank"].lower())
    if may_be_blank is None:
        return f"blank must be yes or no, not {line['blank']!r}"
    if line["direction"].lower() not in _DIRECTIONS:
        return f"direction must be up, down or both, not {line['direction']!r}"
    has_a_move = "change" in line or line["is_any"] or line["values"] or may_be_blank
    if line.get("change", 0) < 0 or not has_a_move:
        return "change must be a number, 0 or above, in the column's own units; or any"
    if is_category:
        if line.keys() & {"lowest", "highest", "step"} or _DIRECTIONS[line["direction"].lower()]:
            return f"{name!r} holds categories, which have no direction, limits or step"
        if line.get("change") and not (line["values"] or may_be_blank):
            return f"{name!r} holds categories. Say under values what it may become: a|b, or any"
        return _misspelt(column, line)
    if line["values"] and line["values"].lower() != _ANY:
        return (
            f"this model reads {name!r} as a number, so it takes no list of values. Give it a "
            "change and a step, or train with this threat file"
        )
    if line.get("lowest", -np.inf) >= line.get("highest", np.inf):
        return "lowest must be below highest"
    if line.get("step", 1) <= 0:
        return "step must be above 0, or empty"
    return None


def _misspelt(column: Column, line: Line) -> str | None:
    """A slip would leave the attacker without a move that was meant."""
    for value in _values_in(line):
        if _category_named(column, value) is None:
            known = ", ".join((column.categories or [])[:20])
            return f"{column.name!r} has no category {value!r}. It has {known}; any allows new ones"
    return None


def _stated(column: Column, line: Line) -> Column:
    is_any = line["values"].lower() == _ANY or (line["is_any"] and not line["values"])
    values = [_category_named(column, value) for value in _values_in(line)]
    is_number = column.categories is None
    return dataclasses.replace(
        column,
        is_fixed=not (is_number and (is_any or line.get("change"))),
        change=None if is_number and is_any else line.get("change") or None,
        direction=_DIRECTIONS[line["direction"].lower()],
        lowest=line.get("lowest"),
        highest=line.get("highest"),
        step=line.get("step"),
        values=list(filter(None, values)) or None,
        may_be_anything=is_any,
        may_be_blank=_BLANKS[line["blank"].lower()],
    )


def _values_in(line: Line) -> list[str]:
    if line["values"].lower() == _ANY:
        return []
    return [value.strip() for value in line["values"].split("|") if value.strip()]


def _category_named(column: Column, value: str) -> str | None:
    spellings = column.spellings()
    for form in (value, value.lower(), plain_text(value), plain_text(value).lower()):
        if form in spellings and column.categories:
            return column.categories[spellings[form]]
    return None
