"""The gates on errors and recalls: whether a build may go on."""

import math
from collections.abc import Iterator
from typing import Any

from evaluation.checks import HAS_ROOM, is_about_the_attack
from evaluation.intervals import rows_to_show, upper_limit
from flags.evaluation import CommandFlags

GATE_FAILS = 3
"""The exit status."""


def gate_record(
    report: dict[str, Any], command: CommandFlags, at_every_radius: bool
) -> dict[str, Any] | None:
    if not command.limits:
        return None
    found = list(objections(report, command, at_every_radius))
    radius = _judged(report["models"][0], at_every_radius)["epsilon"]
    return {"limits": command.limits, "epsilon": radius, "passes": not found, "objections": found}


def _judged(model: dict[str, Any], at_every_radius: bool) -> dict[str, Any]:
    return model["results"][-1 if at_every_radius else model["main_result"]]


def objections(
    report: dict[str, Any], command: CommandFlags, at_every_radius: bool
) -> Iterator[str]:
    """Radii that the user named all count. Of the default range, only the model's own does."""
    for model in report["models"]:
        row = _judged(model, at_every_radius)
        if not row["epsilon"]:
            yield f"{model['name']} met no adversary: the radius is 0. Pass a larger --epsilon."
        rows = report["independent_examples"]
        for key, limit in command.limits.items():
            yield from _unmet(model, row, key, limit, rows)
        if len(model["classes"]) < 2:
            yield (
                f"Every example is of the class {model['classes'][0]['name']}, so they cannot show "
                f"that {model['name']} is better than a constant answer. Add other classes."
            )
        is_proved = _rests_on_proofs(model, row, command.limits, rows)
        for check in model["checks"]:
            if check["status"] == "fail" and not (is_proved and is_about_the_attack(check)):
                yield f"{model['name']} fails the check that {check['name']}. {check['detail']}"
            elif check["status"] == "warn" and check["name"] == HAS_ROOM:
                yield f"{model['name']} met next to no adversary. {check['detail']}"


def _unmet(
    model: dict[str, Any], row: dict[str, Any], key: str, limit: float, rows: int
) -> Iterator[str]:
    """Each class must pass by itself, so several classes need no wider intervals."""
    start, at = (
        f"{model['name']} has a {key.replace('_', ' ')} of",
        f"at epsilon {row['epsilon']:.4g}",
    )
    if key.endswith("error"):
        error = 1.0 if row.get(key) is None else row[key]
        reason = _shortfall(error, limit, rows, f"--max_{key}={limit:g}")
        if reason:
            yield f"{start} {error:.2%} {at}, {reason}"
        return
    errors = row.get("class_errors" if key == "robust_recall" else "class_certified_errors")
    for place, one in enumerate(model["classes"]):
        error = errors[place] if errors else 1.0
        reason = _shortfall(error, 1 - limit, one["independent_examples"], f"--min_{key}={limit:g}")
        if reason and one["is_attacked"]:
            yield f"{start} {1 - error:.2%} for the class {one['name']} {at}, {reason}"
    for name in model["absent_classes"]:
        yield f"No example has the class {name}, so its recall is unknown."


def _rests_on_proofs(
    model: dict[str, Any], row: dict[str, Any], limits: dict[str, float], rows: int
) -> bool:
    """Whether the verdict would be the same under a perfect attack."""
    if row.get("undecided") == 0:
        return True
    as_proved = {
        key.replace("robust", "certified"): v for key, v in limits.items() if "robust" in key
    }
    return not any(any(_unmet(model, row, key, limit, rows)) for key, limit in as_proved.items())


def _shortfall(error: float, limit: float, rows: int, flag: str) -> str | None:
    is_recall = flag.startswith("--min")
    if error > limit + 1e-12:
        return f"{'below' if is_recall else 'above'} {flag}."
    upper = upper_limit(error, rows)
    if upper <= limit:
        return None
    needed = rows_to_show(error, limit)
    remedy = f"about {needed:,} would" if math.isfinite(needed) else "no number of rows would"
    shown = f"at least {1 - upper:.2%}" if is_recall else f"at most {upper:.2%}"
    return (
        f"but {rows:,} distinct rows only show, with 95% confidence, that it is {shown}. They "
        f"cannot show {flag}: at this error, {remedy}."
    )
