"""An evaluation as plain numbers and sentences: the contents of report.json."""

import dataclasses
from typing import Any

import numpy as np

from attacks.suite import Attack
from evaluation.attack_result import AttackResult
from evaluation.checks import Check
from evaluation.intervals import interval
from evaluation.subjects.subject import Subject
from models.devices import uses_tf32
from threat.norms import Norm

UNITS = {
    "pixel": "pixels scaled to [0, 1]",
    "signed": "the signed space of Najafi et al., x/128 - 1 for grey levels x",
    "zca": "the ZCA-whitened space of Najafi et al.",
    "standard": "standard deviations of the training data",
    "stated": "multiples of each column's change in the threat file",
    "raw": "the units of the model's inputs",
}


def model_record(result: AttackResult, checks: list[Check], attack: Attack) -> dict[str, Any]:
    labels, names = result.subject.labels, result.subject.class_names
    independent = result.subject.independent
    present, by_class = np.unique(labels), result.by_class
    results: list[dict[str, Any]] = [
        ({"epsilon": None, "gamma": strength} if attack.is_penalized else {"epsilon": strength})
        | {
            "robust_error": broken.mean().item(),
            "interval": list(interval(broken.mean(), independent)),
            "shift_error": None,
            "balanced_error": by_class(broken).mean().item(),
            "class_errors": by_class(broken).tolist(),
        }
        | {name: _finite(values[level]) for name, values in result.measures.items()}
        for level, (strength, broken) in enumerate(
            zip(result.strengths, result.broken, strict=True)
        )
    ]
    clean, attacked = by_class(result.wrong), by_class(result.broken[result.main])
    return {
        "name": result.subject.name,
        "clean_error": result.wrong.mean().item(),
        "clean_interval": list(interval(result.wrong.mean(), independent)),
        "balanced_clean_error": clean.mean().item(),
        "main_result": result.main,
        "results": results,
        "classes": [
            {
                "name": names[label],
                "examples": int(np.sum(labels == label)),
                "clean_recall": 1 - clean[i].item(),
                "attacked_recall": 1 - attacked[i].item(),
            }
            for i, label in enumerate(present)
        ],
        "checks": [dataclasses.asdict(check) for check in checks],
    }


def add_refusal(record: dict[str, Any], reason: str) -> None:
    """Why there is no certified error, or none yet."""
    record |= {"certificates": [], "certificate_refusal": reason}
    for row in record["results"]:
        row["certified_error"] = None


def statement(subject: Subject, dataset: str, norm: Norm, attack: Attack, has_proofs: bool) -> str:
    """The threat model and the settings, in a paragraph that a paper could quote."""
    box, config = subject.box, attack.config
    held = np.broadcast_to(box.fixed, (1, *subject.input_shape)).sum()
    limits = f"and must stay within {box}" if box.is_bounded else "with no limits on its values"
    if box.is_soft:
        limits = "and may take no column beyond its limits, or against its direction"
    fixed = f" {held} of its features may not be moved." if held else ""
    reach = (
        "at a penalty of gamma/2 times the squared l2 distance"
        if attack.is_penalized
        else f"by at most epsilon in the {norm.label} norm"
    )
    goal = f"the class {config.target}" if config.target else "any wrong class"
    arithmetic = "float32 and TF32" if uses_tf32() else "float32"
    certified = (
        " A certified error is the share of examples for which no proof of robustness was found, "
        f"and so an upper bound. Proofs cover the rounding of {arithmetic} sums of products in any "
        "order, and not a GPU's convolutions by Winograd's method or the FFT."
    )
    return (
        f"We evaluate on {len(subject.labels):,} test examples of {dataset}. The adversary knows "
        f"the model and seeks {goal}. It may move each input {reach}, measured in "
        f"{UNITS[subject.space]}, {limits}.{fixed} The attack is {attack.describe()} "
        f"(seed {config.seed}). "
        "An example counts as an error if it is misclassified when clean, or if a separate test "
        "finds its attacked form finite, allowed and misclassified. The robust error is "
        f"therefore a lower bound on the true one.{certified * has_proofs} Intervals are 95% "
        "Clopper-Pearson intervals over the examples, in which copies count once."
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
