"""The table of results, for the screen and for the page."""

from typing import Any

from flags.options import as_text

_UNBALANCED = 3  # The ratio of class sizes from which plain error can mislead.


def result_table(models: list[dict[str, Any]]) -> list[list[str]]:
    """A header row, the clean error, and a row for each strength of the attack."""
    sizes = [row["examples"] for row in models[0]["classes"]]
    columns = [["attack", "none", *map(strength_of, models[0]["results"])]]
    for model in models:
        title, results = f"{model['name']}: " if len(models) > 1 else "", model["results"]
        errors = [(model["clean_error"], model["clean_interval"])]
        errors += [(row["robust_error"], row["interval"]) for row in results]
        cells = [
            f"{error:.2%} ({100 * low:.1f} to {100 * high:.1f})" for error, (low, high) in errors
        ]
        columns.append([f"{title}error (95% interval)", *cells])
        if model.get("certificates"):
            is_brief = len(models) > 1 or "operating_point" in model
            keys = ["certified_error"] if is_brief else ["undecided", "proved", "certified_error"]
            for key in keys:
                cells = [f"{row[key]:.2%}" for row in results]
                columns.append([title + key.replace("_", " "), "", *cells])
        if "operating_point" in model:
            columns += [[title + name, *cells] for name, *cells in _recall_columns(model)]
        elif is_unbalanced(sizes):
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


def _recall_columns(model: dict[str, Any]) -> list[list[str]]:
    place = [one["is_attacked"] for one in model["classes"]].index(True)
    results, clean = model["results"], model["classes"][place]["clean_recall"]
    columns = [
        ["recall", f"{clean:.2%}", *(f"{1 - r['class_errors'][place]:.2%}" for r in results)]
    ]
    if model.get("certificates"):
        cells = (f"{1 - row['class_certified_errors'][place]:.2%}" for row in results)
        columns.append(["certified recall", "", *cells])
    if results[0].get("certified_auc") is not None:
        columns.append(["certified AUC", "", *(f"{row['certified_auc']:.3f}" for row in results)])
    return columns


def baseline_table(model: dict[str, Any]) -> list[list[str]]:
    trees, row = model["baseline"], model["results"][model["main_result"]]
    errors = {
        "error": (model["clean_error"], trees["clean_error"]),
        f"error under attack, on {trees['attacked_examples']:,} examples": (
            trees["models_robust_error"],
            trees["robust_error"],
        ),
    }
    table = [[f"On the same {trees['labels']:,} labels", model["name"], trees["name"]]]
    table += [[name, *(f"{error:.2%}" for error in pair)] for name, pair in errors.items()]
    if trees.get("auc") and model["auc"]:
        table.append(["AUC", f"{model['auc']:.3f}", f"{trees['auc']:.3f}"])
    if "models_robust_auc" in trees:
        both = trees["models_robust_auc"], trees["robust_auc"]
        table.append(["AUC under attack, on those", *(f"{auc:.3f}" for auc in both)])
    if row.get("certified_error") is not None:
        table.append(["certified error", f"{row['certified_error']:.2%}", "no proof"])
    return table


def title_of(model: dict[str, Any]) -> str:
    """Its name, and what it was trained to minimise where that is known."""
    return f"{model['name']} ({model['objective']})" if model["objective"] else model["name"]


def scores_in_words(model: dict[str, Any]) -> str:
    words = {"auc": "AUC {:.3f}", "calibration_error": "calibration error {:.1%}"}
    return ", ".join(
        text.format(model[key]) for key, text in words.items() if model.get(key) is not None
    )


def verifier_words(model: dict[str, Any]) -> str:
    """How the proofs at the main radius were found."""
    row = model["results"][model["main_result"]]
    verifiers = ", ".join(f"{name} {count:,}" for name, count in row["proofs"].items()) or "none"
    words = f"Examples proved at {strength_of(row)}, by verifier: {verifiers}."
    if row["broken_by_verifier"]:
        words += f" The verifier broke {row['broken_by_verifier']:,} that the attack had missed."
    if row["undecided"] and row["certify_seconds"]:
        words += f" The search had {row['certify_seconds']:g} s for each undecided example."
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
