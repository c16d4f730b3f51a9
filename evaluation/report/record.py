"""An evaluation as plain numbers and sentences: the contents of report.json."""

import collections
import dataclasses
from typing import Any

import numpy as np

from attacks.suite import Attack
from certificates.cache import Verdict
from data.copies import independent_count
from evaluation.attacking import searches_columns
from evaluation.checks import Check, check_proofs, overruled
from evaluation.findings import Findings
from evaluation.intervals import interval
from evaluation.proofs import Proofs
from evaluation.report.columns import attacked_rows
from evaluation.scores import auc_of_margins, recalls_at
from evaluation.subjects.subject import Subject
from models.devices import uses_tf32
from theory.shift import proved_shift_error
from threat.norms import Norm

_MOMENTS, _RATES = 24, 120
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
    unseen = set(range(len(subject.class_names))) - set(subject.labels.tolist())
    record = {
        "name": subject.name,
        "clean_error": result.wrong.mean().item(),
        "clean_interval": list(interval(result.wrong.mean(), subject.independent)),
        "balanced_clean_error": result.by_class(result.wrong).mean().item(),
        "main_result": result.main,
        "results": [_row(findings, level) for level in range(len(result.strengths))],
        "classes": _classes(findings),
        "absent_classes": [subject.class_names[k] for k in sorted(unseen - {subject.target})],
        "checks": [dataclasses.asdict(check) for check in _checks(findings)],
        **findings.scores,
        "objective": findings.objective,
        "seconds": round(findings.seconds, 1),
        **findings.theory,
    }
    if subject.columns:
        record |= {"baseline": findings.baseline, "attacked_rows": attacked_rows(result)}
    if subject.target is not None and len(record["classes"]) == subject.classifier.classes == 2:
        record["operating_point"] = _operating_point(findings, subject.target)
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
    if result.margins is not None:
        row["robust_auc"] = auc_of_margins(result.margins[level], result.subject.labels)
    if findings.proved_margins is not None:
        row["certified_auc"] = auc_of_margins(findings.proved_margins[level], result.subject.labels)
    if findings.proofs:
        row |= _proof_figures(findings.proofs, level, broken)
        unproved = ~findings.proofs.proved[level] | broken
        row["class_certified_errors"] = result.by_class(unproved).tolist()
    elif findings.refusal:
        row["certified_error"] = None
    return row


def _classes(findings: Findings) -> list[dict[str, Any]]:
    result, subject = findings.result, findings.result.subject
    stands = {"clean_recall": ~result.wrong, "attacked_recall": ~result.broken[result.main]}
    if findings.proofs:
        stands["certified_recall"] = findings.proofs.proved[result.main] & stands["attacked_recall"]
    identities = (
        np.arange(len(subject.labels)) if subject.identities is None else subject.identities
    )
    classes = []
    for label in np.unique(subject.labels):
        is_own = subject.labels == label
        classes.append(
            {
                "name": subject.class_names[label],
                "examples": is_own.sum().item(),
                "independent_examples": independent_count(identities[is_own]),
                "is_attacked": bool(label != subject.target),
                "certified_recall": None,
            }
            | {name: mask[is_own].mean().item() for name, mask in stands.items()}
        )
    return classes


def _operating_point(findings: Findings, target: int) -> dict[str, Any]:
    """Where the model's threshold stands, and what each other threshold would give."""
    result, subject = findings.result, findings.result.subject
    is_target = subject.labels == target
    margins = {
        "clean_recall": subject.margins(),
        "attacked_recall": None if result.margins is None else result.margins[result.main],
    }
    if findings.proved_margins is not None:
        margins["certified_recall"] = findings.proved_margins[result.main]
    card, rates = subject.card, np.geomspace(min(1 / is_target.sum(), 0.01), 1, _RATES)
    is_own = card and card.target == subject.class_names[target]
    return {
        "false_positive_rate": result.wrong[is_target].mean().item(),
        "interval": list(interval(result.wrong[is_target].mean(), is_target.sum())),
        "stated_false_positive_rate": card.false_positive_rate if card and is_own else None,
        "curve": {"false_positive_rate": rates.tolist()}
        | {n: recalls_at(rates, m, is_target) for n, m in margins.items() if m is not None},
    }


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
    goal, attack_words = "any wrong class", attack.describe()
    if subject.target is not None:
        goal = (
            f"the class {subject.class_names[subject.target]}, whose own examples it leaves alone"
        )
    if searches_columns(subject, config):
        attack_words = f"a gradient-free search over the columns, at effort {config.effort:g}"
    if not box.is_plain:
        fixed = " It also keeps to the steps, categories and blanks that the threat file states."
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
        f"{UNITS[subject.space]}, {limits}.{fixed} The attack is {attack_words} "
        f"(seed {config.seed}). "
        "An example counts as an error if it is misclassified when clean, or if a separate test "
        "finds its attacked form finite, allowed and misclassified. The robust error is "
        f"therefore a lower bound on the true one.{certified} Intervals are 95% "
        "Clopper-Pearson intervals over the examples, in which copies count once."
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
