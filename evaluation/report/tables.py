"""The table of results, for the screen and for the page."""

from typing import Any

from flags.options import as_text

_UNBALANCED = 3  # The ratio of class sizes from which plain error can mislead.


def result_table(models: list[dict[str, Any]]) -> list[list[str]]:
    """A header row, the clean error, and a row for each strength of the attack."""
    sizes = [row["examples"] for row in models[0]["classes"]]
    columns = [["attack", "none", *map(strength_of, models[0]["results"])]]
    for model in models:
        title, results = f"{model['name']}: " * (len(models) > 1), model["results"]
        errors = [(model["clean_error"], model["clean_interval"])]
        errors += [(row["robust_error"], row["interval"]) for row in results]
        cells = [
            f"{error:.2%} ({100 * low:.1f} to {100 * high:.1f})" for error, (low, high) in errors
        ]
        columns.append([f"{title}error (95% interval)", *cells])
        if model.get("certificates"):
            for key in (*("undecided", "proved") * (len(models) == 1), "certified_error"):
                cells = [f"{row[key]:.2%}" for row in results]
                columns.append([title + key.replace("_", " "), "", *cells])
        if is_unbalanced(sizes):
            balanced = [model["balanced_clean_error"], *(row["balanced_error"] for row in results)]
            columns.append([f"{title}balanced error", *(f"{error:.2%}" for error in balanced)])
        for key, words in (
            ("adversarial_loss", "adversarial loss"),
            ("mean_distance", "mean l2 distance"),
        ):
            if key in results[0]:
                cells = ["" if row[key] is None else f"{row[key]:.3f}" for row in results]
                columns.append([title + words, "", *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def title_of(model: dict[str, Any]) -> str:
    """Its name, and what it was trained to minimise where that is known."""
    return model["name"] + f" ({model['objective']})" * bool(model["objective"])


def scores_in_words(model: dict[str, Any]) -> str:
    words = {"auc": "AUC {:.3f}", "calibration_error": "calibration error {:.1%}"}
    return ", ".join(
        text.format(model[key]) for key, text in words.items() if model.get(key) is not None
    )


def verifier_words(model: dict[str, Any]) -> str:
    """How the proofs at the main radius were found, and how to get more."""
    row = model["results"][model["main_result"]]
    verifiers = ", ".join(f"{name} {count:,}" for name, count in row["proofs"].items()) or "none"
    words = f"Proofs at {strength_of(row)}: {verifiers}."
    if row["broken_by_verifier"]:
        words += f" It broke {row['broken_by_verifier']:,} that the attack had missed."
    if row["undecided"] and row["certify_seconds"]:
        words += (
            f" Each undecided example had {row['certify_seconds']:g} s; a larger --certify_seconds "
            "goes on from here."
        )
    return words


def is_unbalanced(class_sizes: list[int]) -> bool:
    return max(class_sizes) >= _UNBALANCED * min(class_sizes)


def setting_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else as_text(value)


def strength_of(result: dict[str, Any]) -> str:
    if result["epsilon"] is None:
        return f"1/gamma {1 / result['gamma']:.4g}"
    return f"epsilon {result['epsilon']:.4g}"


def aligned(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in table
    )
