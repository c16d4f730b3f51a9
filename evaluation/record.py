"""An evaluation as plain numbers and sentences: the contents of report.json."""

import dataclasses
from typing import Any

import numpy as np

from evaluation.certification import Certified
from evaluation.checks import Check
from evaluation.intervals import interval
from evaluation.outcome import Outcome
from evaluation.subject import Subject
from flags.evaluation import AttackConfig

NORM_NAMES = {"linf": "l-inf", "l2": "l2"}
_UNITS = {
    "pixel": "pixels scaled to [0, 1]",
    "signed": "the signed space of Najafi et al., x/128 - 1 for grey levels x",
    "zca": "the ZCA-whitened space of Najafi et al.",
    "standard": "standard deviations of the training data",
    "raw": "the units of the model's inputs",
}


def model_record(
    outcome: Outcome, checks: list[Check], attack: str, certified: Certified | None
) -> dict[str, Any]:
    labels, names = outcome.subject.labels, outcome.subject.class_names
    present, by_class = np.unique(labels), outcome.by_class
    results: list[dict[str, Any]] = [
        ({"epsilon": None, "gamma": strength} if attack == "wasserstein" else {"epsilon": strength})
        | {
            "robust_error": broken.mean().item(),
            "interval": list(interval(broken.mean(), len(labels))),
            "balanced_error": by_class(broken).mean().item(),
            "class_errors": by_class(broken).tolist(),
        }
        | {name: _finite(values[level]) for name, values in outcome.measures.items()}
        for level, (strength, broken) in enumerate(
            zip(outcome.strengths, outcome.broken, strict=True)
        )
    ]
    certificates = {}
    if certified:
        certificates = {
            "certificates": certified.certificates,
            "certificate_refusal": certified.refusal,
        }
        for level, row in enumerate(results):
            proved = (
                None
                if certified.proved is None
                else certified.proved[level] & ~outcome.broken[level]
            )
            row["certified_error"] = None if proved is None else np.mean(~proved).item()
    clean, attacked = by_class(outcome.wrong), by_class(outcome.broken[outcome.main])
    return {
        "name": outcome.subject.name,
        "clean_error": outcome.wrong.mean().item(),
        "clean_interval": list(interval(outcome.wrong.mean(), len(labels))),
        "balanced_clean_error": clean.mean().item(),
        "main_result": outcome.main,
        "results": results,
        **certificates,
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


def statement(subject: Subject, dataset: str, norm: str, attack: str, config: AttackConfig) -> str:
    """The threat model and the settings, in a paragraph that a paper could quote."""
    box = subject.box
    limits = f"and must stay within {box}" if box.is_bounded else "with no limits on its values"
    fixed = f" {box.fixed.sum()} of its features may not be moved." if box.fixed.any() else ""
    reach = (
        "at a price of gamma/2 times the squared l2 distance"
        if config.attack == "wasserstein"
        else f"by at most epsilon in the {NORM_NAMES[norm]} norm"
    )
    certified = (
        " A certified error is the share of examples for which no proof of robustness was found, "
        "and so an upper bound."
    )
    return (
        f"We evaluate on {len(subject.labels):,} test examples of {dataset}. The adversary knows "
        f"the model and seeks any wrong class. It may move each input {reach}, measured in "
        f"{_UNITS[subject.space]}, {limits}.{fixed} The attack is {attack} (seed {config.seed}). "
        "An example counts as an error if it is misclassified when clean, or if a separate test "
        "finds its attacked form finite, allowed and misclassified. The robust error is "
        f"therefore a lower bound on the true one.{certified * config.certify} Intervals are 95% "
        "Clopper-Pearson intervals over the examples."
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
