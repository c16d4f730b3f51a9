"""A report's first screen: the whole threat, and what is proved beside what is only tested."""

from typing import Any

import numpy as np

from data.tables.columns import Column, is_number, starts_of
from evaluation.intervals import upper_limit
from evaluation.report.plain_words import amount, columns_move, what_it_means
from evaluation.subjects.subject import Subject
from threat.threat import Threat

_WAYS = {0: "up or down", 1: "only up", -1: "only down"}


def threat_record(subject: Subject, threat: Threat) -> dict[str, Any]:
    """For a table it names every column, with its move in its own units."""
    words = what_it_means(subject, threat.norm, threat.radius)
    if not (columns := subject.columns):
        limits = f" Every value stays within {subject.box}." * subject.box.is_bounded
        held = np.broadcast_to(subject.box.fixed, (1, *subject.input_shape)).sum()
        return {"words": words + limits + f" {held} features are fixed." * bool(held)}
    starts = starts_of(columns)
    is_free = is_number(columns) & ~subject.box.fixed
    changes = (threat.radius * subject.unit * is_free)[starts].tolist()
    how = columns_move(threat.norm)
    return {
        "words": f"At radius {threat.radius:.4g} the attacker may move these columns: {how}.",
        "columns": [_moving(c, by) for c, by in zip(columns, changes, strict=True) if by],
        "fixed_columns": [c.name for c, by in zip(columns, changes, strict=True) if not by],
    }


def threat_table(record: dict[str, Any]) -> list[list[str]]:
    rows = [
        [c["name"], amount(c["change"]), c["direction"], _limits(c["lowest"], c["highest"])]
        for c in record.get("columns", ())
    ]
    return rows and [["column", "by up to", "direction", "limits"], *rows]


def evidence_table(header: dict[str, Any], models: list[dict[str, Any]]) -> list[list[str]]:
    """A column for each model, at the main radius."""
    titles = (
        "Error",
        "Tested: without an attack",
        "Tested: under attack, where a better attack may find more",
        "Proved: under any attack, on these examples",
        "Proved: under any attack, on more data like this, with 95% confidence",
    )
    columns = [titles, *(_evidence(model, header["independent_examples"]) for model in models)]
    return [list(row) for row in zip(*columns, strict=True)]


def _evidence(model: dict[str, Any], independent: int) -> tuple[str, ...]:
    row = model["results"][model["main_result"]]
    tested = model["name"], f"{model['clean_error']:.2%}", f"at least {row['robust_error']:.2%}"
    if (error := row.get("certified_error")) is None:
        return *tested, "no proof", "no proof"
    return *tested, f"at most {error:.2%}", f"at most {upper_limit(error, independent):.2%}"


def _moving(column: Column, change: float) -> dict[str, Any]:
    limits = {"lowest": column.lowest, "highest": column.highest}
    return {"name": column.name, "change": change, "direction": _WAYS[column.direction], **limits}


def _limits(lowest: float | None, highest: float | None) -> str:
    ends = {"from": lowest, "up to": highest}
    return (
        " ".join(f"{word} {end:,.10g}" for word, end in ends.items() if end is not None) or "none"
    )
