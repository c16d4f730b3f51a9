"""A table's threat and its counterexamples, in the columns' own words."""

import math
from typing import Any

import numpy as np

from data.tables.columns import Column, starts_of
from evaluation.attack_result import AttackResult
from evaluation.subjects.subject import Subject
from threat.norms import LINF, Norm

_WAYS = {0: "up or down", 1: "only up", -1: "only down"}
_COLUMNS_SHOWN = 3


def column_moves(subject: Subject, radius: float) -> tuple[list[dict[str, Any]], list[str]]:
    """What may happen to each column that can change, and the names of the trusted ones."""
    columns, moving, trusted = subject.columns or (), [], []
    is_fixed = np.broadcast_to(subject.box.fixed, subject.input_shape)
    for column, start in zip(columns, starts_of(columns), strict=True):
        if is_fixed[start] and not column.may_switch:
            trusted.append(column.name)
            continue
        change = 0.0 if is_fixed[start] else radius * float(subject.unit[start])
        if column.step:
            change = math.floor(change / column.step + 1e-4) * column.step
        values = "any" if column.may_be_anything and column.categories else column.values
        moving.append(
            {
                "name": column.name,
                "change": "any" if column.may_be_anything and not column.categories else change,
                "direction": _WAYS[column.direction],
                "lowest": column.lowest,
                "highest": column.highest,
                "step": column.step,
                "values": values,
                "blank": column.may_be_blank,
            }
        )
    return moving, trusted


def moves_in_brief(moving: list[dict[str, Any]], norm: Norm) -> str:
    shown = []
    for move in moving[:_COLUMNS_SHOWN]:
        if move["change"] in (0, "any") and (move["change"] or move["values"] or move["blank"]):
            shown.append(f"{move['name']} to {_other_values(move) or 'any value'}")
        else:
            shown.append(f"{move['name']} by {amount(move['change'])}")
    if moving[_COLUMNS_SHOWN:]:
        shown.append(f"and {len(moving) - _COLUMNS_SHOWN} more columns")
    return f"move {', '.join(shown) or 'nothing'}: {columns_move(norm)}"


def threat_table(moving: list[dict[str, Any]]) -> list[list[str]]:
    table = [["column", "by up to", "direction", "limits", "in steps of", "or to"]]
    for move in moving:
        is_number = move["change"] != 0 or move["step"]
        size = move["change"] if move["change"] == "any" else amount(move["change"])
        ends = {"from": move["lowest"], "up to": move["highest"]}
        limits = " ".join(f"{word} {end:,.10g}" for word, end in ends.items() if end is not None)
        numeric = [size, move["direction"], limits or "none"] if is_number else ["", "", ""]
        step = f"{move['step']:g}" if move["step"] else ""
        table.append([move["name"], *numeric, step, _other_values(move)])
    used = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*used, strict=True)]


def attacked_rows(result: AttackResult) -> list[dict[str, Any]]:
    """Every change that made each row pass for another class, the largest first."""
    subject, names = result.subject, [*result.subject.class_names, "not a number"]
    columns, rows = subject.columns or (), []
    for exhibit in result.gallery:
        changes = []
        for column, start in zip(columns, starts_of(columns), strict=True):
            before, after = (x[start : start + column.width] for x in exhibit[:2])
            if np.any(before != after):
                old, new = _cells(subject, column, start, before, after)
                changes.append((np.abs(after - before).max(), f"{column.name}: {old} → {new}"))
        rows.append(
            {
                "label": names[subject.labels[exhibit.position]],
                "prediction": names[exhibit.prediction],
                "changes": [words for _, words in sorted(changes, key=lambda pair: -pair[0])],
            }
        )
    return rows


def columns_move(norm: Norm) -> str:
    return "all at once" if norm is LINF else "one alone that far, or several by less"


def amount(value: float) -> str:
    """Three digits, as people write them."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e15 else f"{rounded:g}"


def _other_values(move: dict[str, Any]) -> str:
    values = ["any category"] if move["values"] == "any" else list(move["values"] or ())
    return " or ".join([*values, "a blank"] if move["blank"] else values)


def _cells(
    subject: Subject, column: Column, start: int, before: np.ndarray, after: np.ndarray
) -> list[str]:
    if column.categories is not None:
        return [column.categories[x.argmax()] if x.any() else "(blank)" for x in (before, after)]
    mean = np.broadcast_to(subject.mean, subject.input_shape)[start]
    old, new = (float(x[0]) * subject.unit[start] + mean + column.origin for x in (before, after))
    places = max(1 - math.floor(math.log10(abs(new - old) or 1)), 0)
    if column.step:
        places = len(f"{column.step:.10f}".rstrip("0").partition(".")[2])
    texts = [f"{round(value, places) + 0:,.{places}f}" for value in (old, new)]
    if column.flags_missing:
        return ["(blank)" if x[1] else text for x, text in zip((before, after), texts, strict=True)]
    if column.may_be_blank and np.isclose(new, column.fill + column.origin):
        texts[1] += " (or blank)"
    return texts
