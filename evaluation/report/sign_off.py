"""A report's first screen: the whole threat, and what is proved beside what is only tested."""

from typing import Any

import numpy as np

from evaluation.intervals import upper_limit
from evaluation.report.columns import column_moves, columns_move
from evaluation.report.plain_words import what_it_means
from evaluation.subjects.subject import Subject
from threat.threat import Threat


def threat_record(subject: Subject, threat: Threat) -> dict[str, Any]:
    """For a table it names every column, with its move in its own units."""
    brief, aim = what_it_means(subject, threat.norm, threat.radius), ""
    if subject.target is not None:
        aim = f" The attacker wants the class {subject.class_names[subject.target]}."
    if not subject.columns:
        words = brief + aim
        held = np.broadcast_to(subject.box.fixed, (1, *subject.input_shape)).sum()
        if subject.box.is_bounded:
            words += f" Every value stays within {subject.box}."
        if held:
            words += f" {held} features are fixed."
        return {"words": words, "brief": brief + aim}
    moving, trusted = column_moves(subject, threat.radius)
    how = columns_move(threat.norm)
    return {
        "words": f"At radius {threat.radius:.4g} the attacker may move these columns: {how}.{aim}",
        "brief": brief + aim,
        "columns": moving,
        "fixed_columns": trusted,
    }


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
