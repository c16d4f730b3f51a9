"""What a run says on the screen, before it starts and when it has ended."""

from pathlib import Path
from typing import Any

import numpy as np

from core.progress import short_path
from data.dataset import TEST, VALIDATION
from evaluation.intervals import interval, with_interval
from evaluation.plain_words import PROVABLE
from flags.data import is_on_hub
from flags.parsing import as_words
from models.method import Method
from training.plan import Plan
from training.request import TYPED

_NAMES_SHOWN = 12
_RARE = 10  # The ratio of the commonest class to the rarest.


def describe_plan(plan: Plan, method: Method | None = None) -> str:
    is_taken = method.uses_unlabeled if method else plan.request.signature.uses_unlabeled
    uses_unlabeled = is_taken and not plan.settings.labels_only
    replicas = method.distribute_strategy.num_replicas_in_sync if method else "several"
    settings, dataset, split = plan.settings, plan.dataset, plan.split
    counts = np.bincount(dataset.y[split.labeled], minlength=len(dataset.class_names))
    classes = [
        f"{name} ({count:,})" for name, count in zip(dataset.class_names, counts, strict=True)
    ]
    low, high = interval(0.1, len(split.test))

    def origin(part: int) -> str:
        return "" if len(dataset.labeled_rows(part)) else " (held out)"

    lines = [
        f"Data:     {Path(settings.dataset).name}, inputs of "
        f"{'x'.join(map(str, dataset.input_shape))} "
        f"in the {plan.space.name} space",
        f"Rows:     {len(split.labeled):,} labelled, {len(split.unlabeled):,} unlabelled"
        f"{'' if uses_unlabeled else ' (unused)'}, {len(split.validation):,} more labels for "
        f"validation{origin(VALIDATION) * bool(len(split.validation))}, "
        f"{len(split.test):,} for the test{origin(TEST)}",
        f"Labels:   {', '.join(classes[:_NAMES_SHOWN])}"
        + (f" and {len(classes) - _NAMES_SHOWN} more classes" if classes[_NAMES_SHOWN:] else ""),
        f"Interval: a test error of 10% would be known to lie from {low:.1%} to {high:.1%}",
        f"Method:   {Path(settings.method).name} on {Path(settings.network).name}, "
        f"{settings.steps:,} steps{f' on {replicas} replicas' * (settings.distribute != 'none')}. "
        f"Its objective is {plan.objective}",
        *(f"Note:     {note}" for note in dataset.notes),
        *(f"Warning:  {warning}" for warning in plan.warnings),
    ]
    if missing := [
        name for name, count in zip(dataset.class_names, counts, strict=True) if not count
    ]:
        lines.append(
            f"Warning:  no labelled training row has the class {', '.join(missing[:_NAMES_SHOWN])}."
        )
    if counts.max() >= _RARE * counts[counts > 0].min() and settings.class_weights == "none":
        lines.append(
            "Note:     a class is rare. --class_weights=balanced keeps it from being ignored."
        )
    if settings.series:
        lines.append("Note:     the inputs are read as (time, channels). --noseries reads images.")
    if is_on_hub(settings.network):
        rest = "stays frozen; --nofreeze fine-tunes it" if settings.freeze else "is fine-tuned"
        lines.append(f"Note:     a new head is fitted first. The backbone {rest}.")
    elif settings.new_head:
        lines.append(
            f"Note:     the network gets a new head, trained alone for {settings.head_steps} "
            "steps first."
        )
    if uses_unlabeled and not len(split.unlabeled):
        lines.append("Note:     there are no unlabelled rows for this method to use.")
    return "\n".join(lines)


def describe_settings(plan: Plan) -> str:
    """Each setting, and where its value came from."""
    request, values = plan.request, plan.settings.values()
    origins = plan.reasons | dict.fromkeys(request.stored, "stored in the folder")
    origins |= dict.fromkeys(request.given, TYPED) | dict(request.origins)
    words = zip(as_words(values), values, strict=True)
    return "\n".join(f"{word:<32}  {origins[name]}" for word, name in words)


def describe_result(result: dict[str, Any], folder: Path) -> str:
    shown = short_path(folder)
    lines = [
        f"Clean test error: {with_interval(result['clean_error'], result['test_examples'])} on "
        f"{result['test_examples']:,} examples, after {result['seconds']:.0f} s",
        _proof_line(result),
        *_class_lines(result),
        f"Objective: {result['objective']}. Added to the paper's method: "
        f"{', '.join(result['additions']) or 'nothing'}",
        *_gap_lines(result),
        *(f"Warning:  {warning}" for warning in result["warnings"]),
        f"The run is in {shown}. To attack it, evaluate with --model={shown}",
    ]
    return "\n".join(lines)


def _proof_line(result: dict[str, Any]) -> str:
    if "certified_error" not in result:
        is_for_proofs = result["method"] in ("ibp", "sdp")
        return f"Nothing is proved yet. {'Evaluate with --certify.' if is_for_proofs else PROVABLE}"
    error, examples = result["certified_error"], result["certified_examples"]
    return (
        f"Certified error:  {with_interval(error, examples)} on {examples:,} examples, at "
        f"{result['eval_norm']} {result['eval_epsilon']:.4g}"
    )


def _class_lines(result: dict[str, Any]) -> list[str]:
    if "recall" not in result:
        return []
    recalls = list(result["recall"].items())
    if is_cut := len(recalls) > _NAMES_SHOWN:
        recalls = sorted(recalls, key=lambda pair: pair[1])[:_NAMES_SHOWN]
    return [
        f"Always answering the commonest class has {result['majority_error']:.2%} error.",
        f"Recall{', worst first' * is_cut}: {', '.join(f'{n} {r:.0%}' for n, r in recalls)}",
    ]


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
