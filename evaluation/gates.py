"""--max_robust_error and --max_certified_error: whether a build may go on."""

from collections.abc import Iterator
from typing import Any

from flags.evaluation import CommandFlags

SHUT = 3
"""The exit status."""


def objections(
    models: list[dict[str, Any]], command: CommandFlags, at_every_radius: bool
) -> Iterator[str]:
    """Radii that the user named all count. Of the default range, only the model's own does."""
    limits = {
        "robust_error": command.max_robust_error,
        "certified_error": command.max_certified_error,
    }
    limits = {key: limit for key, limit in limits.items() if limit is not None}
    for model in models if limits else ():
        row = model["results"][-1 if at_every_radius else model["main_result"]]
        for key, limit in limits.items():
            if (error := 1.0 if row[key] is None else row[key]) > float(limit or 0) + 1e-12:
                yield (
                    f"{model['name']} has a {key.replace('_', ' ')} of {error:.2%} at epsilon "
                    f"{row['epsilon']:.4g}, above --max_{key}={limit:g}."
                )
        for check in model["checks"]:
            if check["status"] == "fail":
                yield f"{model['name']} fails the check that {check['name']}."
