"""Names a finished run that is of little use, and says what to try."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evaluation.intervals import paired_difference
from evaluation.scores import beats_a_constant
from models.base.fitting import COLLAPSED
from models.base.method import Method

_LEAST_RECALL, _LEAST_EXAMPLES = 0.4, 5
_HIGH_LABELED_ERROR = 0.25
_ALL = 0.97
_NAMES_SHOWN = 8


def diagnose(
    result: dict[str, Any], test_counts: dict[str, int], is_weighted: bool
) -> Iterator[str]:
    """A run that `is_weighted` has traded some accuracy for its rare classes on purpose."""
    recalls = result["recall"].values()
    if result["collapsed"]:
        yield COLLAPSED
        return
    is_useless = len(recalls) > 1 and not beats_a_constant(recalls)
    if is_useless:
        yield (
            f"The balanced error, {result['balanced_error']:.1%}, is near or above the "
            f"{1 - 1 / len(recalls):.1%} of a constant answer. Try more labels or a smaller "
            "radius; where a class is rare, --class_weights=balanced."
        )
    missed = [
        f"{name} ({recall:.0%})"
        for name, recall in result["recall"].items()
        if recall < _LEAST_RECALL and test_counts[name] >= _LEAST_EXAMPLES
    ]
    if missed and "false_positive_rate" not in result:  # There the user chose the trade.
        names = ", ".join(missed[:_NAMES_SHOWN]) + (" and more" if missed[_NAMES_SHOWN:] else "")
        yield (
            f"The model misses most examples of a class. It finds: {names}. Try "
            "--class_weights=balanced, or label more of them."
        )
    if result["labeled_error"] > _HIGH_LABELED_ERROR and (is_useless or missed or not is_weighted):
        yield (
            f"The model is wrong on {result['labeled_error']:.0%} of the labelled rows that it was "
            "trained on. Try more --steps, a larger --network, a smaller radius or --augment=0."
        )


def has_adversary(method: Method) -> bool:
    return method.training_threat() is not None or getattr(method, "proved_phi", False)


def is_all_broken(method: Method, attacked_error: float) -> bool:
    """Without an adversary in training, that is no news."""
    return attacked_error >= _ALL and has_adversary(method)


def all_broken(radius: float, rows: str) -> str:
    return (
        f"A short attack at radius {radius:.4g} breaks all or nearly all {rows} rows. This network "
        "may not be able to hold that radius: try a smaller --eval_epsilon."
    )


def harm_since_warmup(wrong: np.ndarray, wrong_before: np.ndarray) -> Iterator[str]:
    if paired_difference(wrong, wrong_before)[1] > 0:
        yield (
            f"The error rose from {wrong_before.mean():.1%} to {wrong.mean():.1%} after the "
            "unlabelled term began. Try a longer --warmup_steps, or --labels_only; --control "
            "measures the harm."
        )
