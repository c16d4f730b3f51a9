"""What a run says on the screen, before it starts and when it has ended."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from core.progress import short_path
from core.words import NO_TEACHER, OWN_TEACHER
from data.copies import independent_count
from data.dataset import TEST, VALIDATION
from data.splits import FEW_TEST_ROWS
from evaluation.intervals import interval, with_interval
from evaluation.report.choice import words_on_trial
from evaluation.report.plain_words import PROVABLE, move_in_words
from flags.data import BEST_BACKBONE, is_on_hub
from flags.parsing import as_words
from models.base.method import Method
from training.plan import Plan
from training.request import TYPED

_NAMES_SHOWN = 12
_FAR_BEYOND = 2.5
_RARE = 10  # The ratio of the commonest class to the rarest.


def describe_plan(plan: Plan, method: Method | None = None) -> str:
    is_taken = method.uses_unlabeled if method else plan.signature.uses_unlabeled
    uses_unlabeled = is_taken and not plan.settings.labels_only
    settings, dataset, split = plan.settings, plan.dataset, plan.split
    counts = np.bincount(dataset.y[split.labeled], minlength=len(dataset.class_names))
    classes = [
        f"{name} ({count:,})" for name, count in zip(dataset.class_names, counts, strict=True)
    ]
    length = f"{settings.steps:,} steps"
    if settings.distribute != "none":
        replicas = method.distribute_strategy.num_replicas_in_sync if method else "several"
        length += f" on {replicas} replicas"

    def origin(part: int, rows: np.ndarray) -> str:
        return " (held out)" if len(rows) and not len(dataset.labeled_rows(part)) else ""

    lines = [
        f"Data:     {Path(settings.dataset).name}, inputs of "
        f"{'x'.join(map(str, dataset.input_shape))} in the {plan.space.name} space",
        f"Rows:     {len(split.labeled):,} labelled, {len(split.unlabeled):,} unlabelled"
        f"{'' if uses_unlabeled else ' (unused)'}, {len(split.validation):,} more labels for "
        f"validation{origin(VALIDATION, split.validation)}, "
        f"{len(split.test):,} for the test{origin(TEST, split.test)}",
        f"Labels:   {', '.join(classes[:_NAMES_SHOWN])}"
        + (f" and {len(classes) - _NAMES_SHOWN} more classes" if classes[_NAMES_SHOWN:] else ""),
        *_interval_lines(plan),
        *_radius_lines(plan),
        f"Preset:   {plan.choices.preset.name}",
        f"Method:   {Path(settings.method).name} on {Path(settings.network).name}, {length}. "
        f"Its objective is {plan.objective}",
        *(f"Note:     {note}" for note in dataset.notes),
        *(f"Warning:  {warning}" for warning in plan.warnings),
    ]
    missing = [dataset.class_names[label] for label in np.flatnonzero(counts == 0)]
    if missing:
        lines.append(
            f"Warning:  no labelled training row has the class {', '.join(missing[:_NAMES_SHOWN])}."
        )
    if counts.max() >= _RARE * counts[counts > 0].min() and settings.class_weights == "none":
        lines.append(
            "Note:     a class is rare. --class_weights=balanced keeps it from being ignored."
        )
    if settings.series:
        lines.append("Note:     the inputs are read as (time, channels). --noseries reads images.")
    if settings.fits_only_a_head:
        lines.append(
            "Note:     only a head is fitted: accurate, but not robust. As --teacher, the "
            "backbone teaches a robust student."
        )
    elif is_on_hub(settings.network):
        rest = "stays frozen; --nofreeze fine-tunes it" if settings.freeze else "is fine-tuned"
        lines.append(f"Note:     a new head is fitted first. The backbone {rest}.")
    elif settings.new_head:
        lines.append(
            f"Note:     the network gets a new head, trained alone for {settings.head_steps} "
            "steps first."
        )
    if uses_unlabeled and not len(split.unlabeled):
        lines.append("Note:     there are no unlabelled rows for this method to use.")
    return "\n".join([*lines, *teacher_hint(plan)])


def teacher_hint(plan: Plan) -> list[str]:
    settings = plan.settings
    has_help = is_on_hub(settings.network) or settings.teacher not in (NO_TEACHER, OWN_TEACHER)
    if plan.facts.kind != "colour" or not plan.facts.is_pixels or has_help:
        return []
    return [f"Note:     on photos, --teacher={BEST_BACKBONE} needs far fewer labels."]


def _interval_lines(plan: Plan) -> list[str]:
    """What the test will be able to say, while there is time to label more."""
    test, labeled = plan.split.test, plan.split.labeled
    low, high = interval(
        0.1, independent_count(plan.dataset.identities[test if len(test) else labeled])
    )
    kind = "test" if len(test) else "cross-validated"
    lines = [
        f"Interval: a {kind} error of 10% would have a 95% interval of {low:.1%} to {high:.1%}"
    ]
    if not len(test):
        lines.append(
            "Note:     a held-out fifth would say too little, so the head learns from every label."
        )
    elif len(test) < FEW_TEST_ROWS:
        lines.append(
            f"Warning:  {len(test)} test rows say little about the error. For a figure to rely on, "
            f"label {FEW_TEST_ROWS} or more at random, and pass them as the test part."
        )
    return lines


def _radius_lines(plan: Plan) -> list[str]:
    threat, shape = plan.threat, plan.dataset.input_shape
    words = move_in_words(plan.space.name, threat.norm, threat.radius, math.prod(shape))
    meaning = "" if plan.dataset.columns else f": the attacker may {words}"
    if plan.settings.target:
        meaning += f". The attacker wants the class {plan.settings.target}"
    lines = [f"Radius:   {threat.norm.label} {threat.radius:.4g}{meaning}"]
    usual = plan.usual_radius(threat.norm.name)
    if usual < plan.facts.radii[threat.norm.name] and threat.radius > _FAR_BEYOND * usual:
        lines.append(
            f"Warning:  on photos this network holds about {usual:.3g}. Expect most to be broken."
        )
    return lines


def describe_settings(plan: Plan) -> str:
    """Each setting, and where its value came from."""
    request, values = plan.request, plan.settings.values()
    origins = dict.fromkeys(values, "default") | dict(plan.choices.reasons)
    origins |= dict.fromkeys(request.stored, "stored in the folder")
    origins |= dict.fromkeys(request.given, TYPED) | dict(request.origins)
    words = zip(as_words(values), values, strict=True)
    return "\n".join(f"{word:<32}  {origins[name]}" for word, name in words)


def describe_result(result: dict[str, Any], folder: Path) -> str:
    shown = short_path(folder)
    lines = [
        *_error_lines(result),
        _proof_line(result),
        *_class_lines(result),
        f"Objective: {result['objective']}. Added to the paper's method: "
        f"{', '.join(result['additions']) or 'nothing'}",
        *_gap_lines(result),
        *(f"Warning:  {warning}" for warning in result["warnings"]),
        f"The run is in {shown}. To attack it, run eval.py with --model={shown}",
    ]
    if not result["test_examples"]:
        lines[-1] += " and a --test_dataset"
    return "\n".join(lines)


def _error_lines(result: dict[str, Any]) -> list[str]:
    kinds = {
        "Clean test error": (
            result["clean_error"],
            result["independent_examples"],
        ),
        "Cross-validated error": (
            result.get("cross_validated_error"),
            result.get("cross_validated_examples"),
        ),
    }
    lines = [
        f"{kind}: {with_interval(*found)} on {found[1]:,} examples"
        for kind, found in kinds.items()
        if found[1]
    ]
    lines[0] += f", after {result['seconds']:.0f} s"
    if "self_trained" in result:
        rows = "and the unlabelled rows" if result["self_trained"] else "alone"
        lines.append(f"The head learnt from the labels {rows}.")
    return lines + ([words_on_trial(result["teacher"])] if "teacher" in result else [])


def _proof_line(result: dict[str, Any]) -> str:
    if "certified_error" not in result:
        is_for_proofs = result["method"] in ("ibp", "sdp")
        return f"Nothing is proved yet. {'Evaluate with --certify.' if is_for_proofs else PROVABLE}"
    if result["certified_error"] is None:
        return "Nothing is proved: every feature is fixed, as categories are."
    error, examples = result["certified_error"], result["certified_examples"]
    return (
        f"Certified error:  {with_interval(error, examples)} on {examples:,} examples, at "
        f"{result['eval_norm']} {result['eval_epsilon']:.4g}"
    )


def _class_lines(result: dict[str, Any]) -> list[str]:
    if "recall" not in result:
        return []
    recalls = list(result["recall"].items())
    title = "Recall"
    if len(recalls) > _NAMES_SHOWN:
        recalls = sorted(recalls, key=lambda pair: pair[1])[:_NAMES_SHOWN]
        title = "Recall, worst first"
    return [
        f"Always answering the commonest class has {result['majority_error']:.2%} error.",
        f"{title}: {', '.join(f'{n} {r:.0%}' for n, r in recalls)}",
        *_target_lines(result),
    ]


def _target_lines(result: dict[str, Any]) -> list[str]:
    if "target" not in result:
        return []
    proved = result.get("certified_recall", {})
    recalls = [f"{name} {share:.1%}" for name, share in proved.items() if name != result["target"]]
    lines = [f"Certified recall: {', '.join(recalls[:_NAMES_SHOWN])}"] if recalls else []
    if "false_positive_rate" in result:
        lines.append(f"False-positive rate on the test rows: {result['false_positive_rate']:.1%}")
    return lines


def _gap_lines(result: dict[str, Any]) -> list[str]:
    if "robust_gap" not in result:
        return []
    train, test = (
        with_interval(result[f"robust_{part}_error"], result[f"robust_{part}_examples"])
        for part in ("train", "test")
    )
    return [
        f"Robust error at {result['norm']} {result['epsilon']:.4g}: {train} in training, {test} "
        "on the test; "
        f"the gap is {100 * result['robust_gap']:.1f} points",
        f"The kernels' l1 norm is {result['l1_norm']:.4g}, and {result['sparsity']:.1%} of their "
        "entries are near zero",
    ]
