"""--max_robust_error and --max_certified_error: whether a build may go on."""

import math
from collections.abc import Iterator
from typing import Any

from evaluation.checks import HAS_ROOM, is_about_the_attack
from evaluation.intervals import rows_to_show, upper_limit
from flags.evaluation import CommandFlags

SHUT = 3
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
        for key, limit in command.limits.items():
            error = 1.0 if row[key] is None else row[key]
            if reason := _shortfall(error, limit, report["independent_examples"]):
                yield (
                    f"{model['name']} has a {key.replace('_', ' ')} of {error:.2%} at epsilon "
                    f"{row['epsilon']:.4g}, {reason.format(f'--max_{key}={limit:g}')}"
                )
        if len(model["classes"]) < 2:
            yield (
                f"Every example is of the class {model['classes'][0]['name']}, so they cannot show "
                f"that {model['name']} is better than a constant answer. Add other classes."
            )
        is_proved = _rests_on_proofs(row, command.limits, report["independent_examples"])
        for check in model["checks"]:
            if check["status"] == "fail" and not (is_proved and is_about_the_attack(check)):
                yield f"{model['name']} fails the check that {check['name']}. {check['detail']}"
            elif check["status"] == "warn" and check["name"] == HAS_ROOM:
                yield f"{model['name']} met next to no adversary. {check['detail']}"


def _rests_on_proofs(row: dict[str, Any], limits: dict[str, float], rows: int) -> bool:
    """Whether the verdict would be the same under a perfect attack."""
    if "robust_error" not in limits or row.get("undecided") == 0:
        return True
    certified = row.get("certified_error")
    return certified is not None and not _shortfall(certified, limits["robust_error"], rows)


def _shortfall(error: float, limit: float, rows: int) -> str | None:
    if error > limit + 1e-12:
        return "above {}."
    if (upper := upper_limit(error, rows)) <= limit:
        return None
    needed = rows_to_show(error, limit)
    remedy = f"about {needed:,} would" if math.isfinite(needed) else "no number of rows would"
    return (
        f"but {rows:,} distinct rows only show, with 95% confidence, that it is at most "
        f"{upper:.2%}. They cannot show {{}}: at this error, {remedy}."
    )
