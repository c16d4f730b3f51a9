"""The sentences that a report opens with."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from data.tables.columns import is_number
from evaluation.checks import NOT_CONSTANT, is_about_the_attack
from evaluation.report.tables import strength_of
from evaluation.subjects.subject import Subject
from flags.evaluation import AttackConfig
from threat.norms import LINF, Norm

PROVABLE = "For a model that comes with its proof, train with --network=lipschitz."

_COLUMNS_SHOWN = 3


def plain_summary(
    record: dict[str, Any], subject: Subject, norm: Norm, config: AttackConfig
) -> list[str]:
    row = record["results"][record["main_result"]]
    if row["epsilon"] is None:
        return []
    clean, attacked, count = record["clean_error"], row["robust_error"], len(subject.labels)
    reach = what_it_means(subject, norm, row["epsilon"])
    if config.target:
        return [
            f"Of {count:,} examples of other classes, {clean:.1%} are taken for {config.target} as "
            f"they are, and at least {attacked:.1%} under attack.",
            reach,
        ]
    proved = row.get("certified_error")
    band = f"at least {attacked:.1%}" if proved is None else f"{attacked:.1%} to {proved:.1%}"
    band = f"exactly {attacked:.1%}" if proved == attacked else band
    worst = min(record["classes"], key=lambda one: one["attacked_recall"])
    return [
        f"The model is wrong on {clean:.1%} of {count:,} examples, and on {band} under attack. "
        f"Always answering the commonest class is wrong on {record['majority_error']:.1%}.",
        reach,
        *shift_words(row),
        f"The worst class is {worst['name']}: {worst['clean_recall']:.0%} of it is recognised, and "
        f"{worst['attacked_recall']:.0%} under attack.",
        next(_advice(record, row, worst, config.certify)),
    ]


def alarms(record: dict[str, Any]) -> Iterator[str]:
    """What the checks that did not pass mean for each figure. None of them can touch a proof."""
    unmet = [check for check in record["checks"] if check["status"] != "pass"]
    on_the_attack = "; ".join(check["name"] for check in unmet if is_about_the_attack(check))
    if on_the_attack:
        open_rows = [row for row in record["results"] if row.get("undecided") != 0]
        yield (
            f"The true error under attack may be higher at {', '.join(map(strength_of, open_rows))}"
            f". These checks on the attack did not pass: {on_the_attack}."
        )
        if record.get("certificates"):
            yield "The certified error does not depend on the attack, and stands."
    for check in unmet:
        if not is_about_the_attack(check):
            yield f"The check that {check['name']} did not pass. {check['detail']}"


def shift_words(row: dict[str, Any]) -> list[str]:
    if row["shift_error"] is None or row["shift_error"] >= 1:
        return []
    return [
        f"Under any shift of the test distribution that moves inputs by {row['epsilon']:.4g} in "
        f"root mean square, the error is at most {row['shift_error']:.1%}, with 95% confidence."
    ]


def what_it_means(subject: Subject, norm: Norm, radius: float) -> str:
    features, start = math.prod(subject.input_shape), f"At radius {radius:.4g} the attacker may"
    if subject.columns:
        names = [column.name for column in subject.columns if column.categories is None]
        places = np.flatnonzero(is_number(subject.columns))
        is_fixed = np.broadcast_to(subject.box.fixed, features)
        moves = [
            f"{name} by {amount(radius * subject.unit[place])}"
            for name, place in zip(names, places, strict=True)
            if not is_fixed[place]
        ]
        more = f", and {len(moves) - _COLUMNS_SHOWN} more columns" * (len(moves) > _COLUMNS_SHOWN)
        how = columns_move(norm)
        return f"{start} move {', '.join(moves[:_COLUMNS_SHOWN]) or 'nothing'}{more}: {how}."
    return f"{start} {move_in_words(subject.space, norm, radius, features)}."


def move_in_words(space: str, norm: Norm, radius: float, features: int) -> str:
    each, is_shared = radius / norm.diagonal(features), norm is not LINF
    if space in ("pixel", "signed"):
        levels = amount(each * 255 / (1 + (space == "signed")))
        return (
            f"change every pixel by {levels} of 255 levels{', or fewer pixels by more' * is_shared}"
        )
    unit = " standard deviations" * (space == "standard")
    return f"move every value by {amount(each)}{unit}{', or fewer by more' * is_shared}"


def columns_move(norm: Norm) -> str:
    return "all at once" if norm is LINF else "one alone that far, or several by less"


def amount(value: float) -> str:
    """Three digits, as people write them."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e15 else f"{rounded:g}"


def _advice(
    record: dict[str, Any], row: dict[str, Any], worst: dict[str, Any], has_searched: bool
) -> Iterator[str]:
    """The most pressing first."""
    clean, attacked = record["clean_error"], row["robust_error"]
    failed = [check for check in record["checks"] if check["status"] == "fail"]
    if any(check["name"] == NOT_CONSTANT for check in failed):
        yield "Over the classes, it does little better than a constant. See the check's advice."
    if not all(map(is_about_the_attack, failed)) or (failed and row.get("certified_error") is None):
        yield "A check failed, so do not rely on these figures. Follow its advice below first."
    if failed and row["undecided"]:
        yield "A check on the attack failed, so rely on the certified error alone."
    if worst["clean_recall"] < 0.5:
        yield "Next, label more of that class, or train with --class_weights=balanced."
    if attacked > clean + 0.25:
        has_adversary = re.search("DRL|TRADES|RST|IBP|SDP|adversarial", record["objective"] or "")
        yield "The attack costs much. Next, " + (
            "train at this radius or a larger one, or for more --steps."
            if has_adversary
            else "train against it: --method=ssdrl."
        )
    is_for_proofs = re.search("IBP|proved", record["objective"] or "")
    other = "" if is_for_proofs else f" {PROVABLE}"
    if row.get("certified_error") is None:
        yield f"A better attack may exist. Next, pass --certify for a proved upper limit.{other}"
    if row["undecided"] > 0.01:
        more = "raise --certify_seconds" if has_searched else "pass --certify"
        yield f"To narrow that range, {more}.{other}"
    yield "To hold later models to this, pass --max_certified_error in your build."
