"""An evaluation as plain numbers and sentences: the contents of report.json."""

import collections
import dataclasses
from typing import Any

import numpy as np

from attacks.suite import Attack
from certificates.cache import Verdict
from evaluation.checks import Check, check_proofs, overruled
from evaluation.findings import Findings
from evaluation.intervals import interval
from evaluation.proofs import Proofs
from evaluation.subjects.subject import Subject
from models.devices import uses_tf32
from theory.shift import proved_shift_error
from threat.norms import Norm

_MOMENTS = 24
UNITS = {
    "pixel": "pixels scaled to [0, 1]",
    "signed": "the signed space of Najafi et al., x/128 - 1 for grey levels x",
    "zca": "the ZCA-whitened space of Najafi et al.",
    "standard": "standard deviations of the training data",
    "stated": "multiples of each column's change in the threat file",
    "raw": "the units of the model's inputs",
}


def model_record(findings: Findings) -> dict[str, Any]:
    result, subject = findings.result, findings.result.subject
    record = {
        "name": subject.name,
        "clean_error": result.wrong.mean().item(),
        "clean_interval": list(interval(result.wrong.mean(), subject.independent)),
        "balanced_clean_error": result.by_class(result.wrong).mean().item(),
        "main_result": result.main,
        "results": [_row(findings, level) for level in range(len(result.strengths))],
        "classes": _classes(findings),
        "checks": [dataclasses.asdict(check) for check in _checks(findings)],
        **findings.scores,
        "objective": findings.objective,
        "seconds": round(findings.seconds, 1),
        **findings.theory,
    }
    if findings.curves:
        record["curves"] = findings.curves
    if findings.proofs or findings.refusal:
        record["certificates"] = findings.proofs.certificates if findings.proofs else []
        record["certificate_refusal"] = findings.refusal
    return record


def _row(findings: Findings, level: int) -> dict[str, Any]:
    """The figures at one strength of the attack."""
    result, independent = findings.result, findings.result.subject.independent
    strength, broken = result.strengths[level], result.broken[level]
    row: dict[str, Any] = {"epsilon": strength}
    if findings.attack.is_penalized:
        row = {"epsilon": None, "gamma": strength}
    row |= {
        "robust_error": broken.mean().item(),
        "interval": list(interval(broken.mean(), independent)),
        "shift_error": None,
        "balanced_error": result.by_class(broken).mean().item(),
        "class_errors": result.by_class(broken).tolist(),
    }
    row |= {name: _finite(values[level]) for name, values in result.measures.items()}
    if findings.radii is not None:
        row["shift_error"] = proved_shift_error(findings.radii, strength, independent).item()
    if findings.proofs:
        row |= _proof_figures(findings.proofs, level, broken)
    elif findings.refusal:
        row["certified_error"] = None
    return row


def _classes(findings: Findings) -> list[dict[str, Any]]:
    result, subject = findings.result, findings.result.subject
    clean, attacked = result.by_class(result.wrong), result.by_class(result.broken[result.main])
    present, sizes = np.unique(subject.labels, return_counts=True)
    return [
        {
            "name": subject.class_names[label],
            "examples": sizes[i].item(),
            "clean_recall": 1 - clean[i].item(),
            "attacked_recall": 1 - attacked[i].item(),
        }
        for i, label in enumerate(present)
    ]


def _checks(findings: Findings) -> list[Check]:
    """A check on the attack says nothing once every example is either proved or broken."""
    if not findings.proofs:
        return findings.checks
    proved, broken = findings.proofs.proved, findings.result.broken
    claimed = proved
    if findings.radii is not None:  # The verifiers saw only some of the broken examples.
        claimed = proved | (findings.radii > np.c_[findings.result.strengths])
    checks = [*findings.checks, check_proofs(claimed, broken)]
    is_settled = np.any(proved & ~broken) and np.all(proved | broken)
    return list(map(overruled, checks)) if is_settled else checks


def _proof_figures(found: Proofs, level: int, broken: np.ndarray) -> dict[str, Any]:
    verdicts, attacked, count = found.verdicts[level], found.attacked[level], len(broken)
    proofs = [one for i, one in verdicts.items() if one.is_proved and not broken[i]]
    finds = [v for i, v in verdicts.items() if v.counterexample is not None and not attacked[i]]
    budget = max((one.budget for one in verdicts.values()), default=0.0)
    return {
        "certified_error": (count - len(proofs)) / count,
        "proved": len(proofs) / count,
        "undecided": (count - len(proofs) - broken.sum().item()) / count,
        "broken_by_verifier": (broken & ~attacked).sum().item(),
        "proofs": dict(collections.Counter(one.verifier for one in proofs)),
        "certify_seconds": budget,
        "band": _band(proofs, finds, broken, budget),
    }


def _band(
    proofs: list[Verdict], finds: list[Verdict], broken: np.ndarray, budget: float
) -> dict[str, list[float]]:
    """The two errors, counting what was settled within so many seconds for each example."""
    last = max([budget, 0.01, *(one.seconds for one in (*proofs, *finds))])
    moments = np.geomspace(1e-3, last, _MOMENTS)
    proved, found = (
        np.searchsorted(sorted(one.seconds for one in some), moments, "right")
        for some in (proofs, finds)
    )
    return {
        "seconds": moments.round(4).tolist(),
        "robust_error": ((broken.sum() - len(finds) + found) / len(broken)).tolist(),
        "certified_error": (1 - proved / len(broken)).tolist(),
    }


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
        if has_proofs
        else ""
    )
    return (
        f"We evaluate on {len(subject.labels):,} test examples of {dataset}. The adversary knows "
        f"the model and seeks {goal}. It may move each input {reach}, measured in "
        f"{UNITS[subject.space]}, {limits}.{fixed} The attack is {attack.describe()} "
        f"(seed {config.seed}). "
        "An example counts as an error if it is misclassified when clean, or if a separate test "
        "finds its attacked form finite, allowed and misclassified. The robust error is "
        f"therefore a lower bound on the true one.{certified} Intervals are 95% "
        "Clopper-Pearson intervals over the examples, in which copies count once."
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
