"""The sentences that a report opens with."""

import math
import re
from collections.abc import Iterator
from typing import Any

from evaluation.checks import NOT_CONSTANT, is_about_the_attack
from evaluation.report.columns import amount, column_moves, moves_in_brief
from evaluation.report.tables import strength_of
from evaluation.subjects.subject import Subject
from flags.evaluation import AttackConfig
from threat.norms import LINF, Norm

PROVABLE = "For a model that comes with its proof, train with --network=lipschitz."


def plain_summary(
    record: dict[str, Any], subject: Subject, norm: Norm, config: AttackConfig
) -> list[str]:
    row = record["results"][record["main_result"]]
    if row["epsilon"] is None:
        return []
    clean, attacked, count = record["clean_error"], row["robust_error"], len(subject.labels)
    reach = what_it_means(subject, norm, row["epsilon"])
    proved = row.get("certified_error")
    band = f"at least {attacked:.1%}" if proved is None else f"{attacked:.1%} to {proved:.1%}"
    band = f"exactly {attacked:.1%}" if proved == attacked else band
    attacked_classes = [one for one in record["classes"] if one["is_attacked"]]
    worst = min(attacked_classes, key=lambda one: one["attacked_recall"])
    if subject.target is not None:
        reach += f" The attacker wants the class {subject.class_names[subject.target]}."
    return [
        *baseline_words(record),
        *operating_words(record, worst),
        f"The model is wrong on {clean:.1%} of {count:,} examples, and on {band} under attack. "
        f"Always answering the commonest class is wrong on {record['majority_error']:.1%}.",
        reach,
        *shift_words(row),
        *([] if "operating_point" in record else [_worst_class(worst)]),
        next(_advice(record, row, worst, config.certify)),
    ]


def _worst_class(worst: dict[str, Any]) -> str:
    return (
        f"The worst class is {worst['name']}: {worst['clean_recall']:.0%} of it is recognised, and "
        f"{worst['attacked_recall']:.0%} under attack."
    )


def baseline_words(record: dict[str, Any]) -> list[str]:
    """Only if the trees win."""
    trees = record.get("baseline")
    if not trees or not (trees["wins_under_attack"] or trees["wins_clean"]):
        return []
    if "models_robust_auc" in trees:
        figures = f"an AUC of {trees['robust_auc']:.3f} against {trees['models_robust_auc']:.3f}"
    else:
        figures = (
            f"an error of {trees['robust_error']:.1%} against {trees['models_robust_error']:.1%}"
        )
    name = f"On the same labels, {trees['name']}"
    if trees["wins_under_attack"]:
        return [f"{name} beats this model under attack, with {figures}. It has no proof."]
    return [
        f"{name} beats this model on clean rows, with an error of {trees['clean_error']:.1%} "
        f"against {record['clean_error']:.1%}. Under attack it loses, with {figures}."
    ]


def operating_words(record: dict[str, Any], attacked: dict[str, Any]) -> list[str]:
    if "operating_point" not in record:
        return []
    point, row = record["operating_point"], record["results"][record["main_result"]]
    stated, rate = point["stated_false_positive_rate"], f"{point['false_positive_rate']:.1%}"
    if stated:
        rate += f" on these examples (set for {100 * stated:.3g}%)"
    sentences = [
        f"At a false-positive rate of {rate}, it catches {attacked['clean_recall']:.1%} of the "
        f"class {attacked['name']}, and at most {attacked['attacked_recall']:.1%} under attack."
    ]
    if attacked["certified_recall"] is not None:
        sentences.append(f"It is proved to catch {attacked['certified_recall']:.1%}.")
    if row.get("certified_auc") is not None:
        sentences.append(f"Its certified AUC is {row['certified_auc']:.3f}.")
    return sentences


def alarms(record: dict[str, Any]) -> Iterator[str]:
    """What the checks that did not pass mean for each figure. None of them can touch a proof."""
    point = record.get("operating_point")
    if point and point["interval"][0] > (point["stated_false_positive_rate"] or 1):
        yield (
            f"The false-positive rate on these examples is {point['false_positive_rate']:.1%}, "
            f"above the {point['stated_false_positive_rate']:.1%} that it was set for."
        )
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
        return f"{start} {moves_in_brief(column_moves(subject, radius)[0], norm)}."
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
    point = record.get("operating_point")
    if point and not point["stated_false_positive_rate"]:
        yield "Next, choose where its threshold stands: train with --false_positive_rate."
    if worst["clean_recall"] < 0.5 and not point:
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
    if row["undecided"] > 0.01 and record["certificates"] != ["ramps"]:
        more = "raise --certify_seconds" if has_searched else "pass --certify"
        yield f"To narrow that range, {more}.{other}"
    gate = "--min_certified_recall" if point else "--max_certified_error"
    yield f"To hold later models to this, pass {gate} in your build."
