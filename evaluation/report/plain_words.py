"""What a report says in sentences: each model's verdict, and the one next step."""

import math
import re
from collections.abc import Iterator
from typing import Any

from evaluation.checks import NOT_CONSTANT, is_about_the_attack
from evaluation.report.columns import amount, column_moves, moves_in_brief
from evaluation.report.tables import strength_of
from evaluation.subjects.subject import Subject
from threat.norms import LINF, Norm

PROVABLE = "For a model that comes with its proof, train with --network=lipschitz."


def plain_summary(record: dict[str, Any], has_searched: bool) -> list[str]:
    """The verdict, and then the next step."""
    if _main_row(record)["epsilon"] is None:
        return []
    return [*baseline_words(record), *verdict_words(record), next(_advice(record, has_searched))]


def verdict_words(record: dict[str, Any]) -> list[str]:
    row = _main_row(record)
    if row["epsilon"] is None:
        return []
    if "operating_point" in record:
        return _operating_words(record)
    attacked, certified = row["robust_error"], row.get("certified_error")
    if certified is None:
        error = f"at least {attacked:.2%}. No upper limit is proved"
    elif certified == attacked:
        error = f"proved to be exactly {attacked:.2%}"
    else:
        error = f"at least {attacked:.2%}, and proved to be at most {certified:.2%}"
    return [f"At radius {row['epsilon']:.4g}, the error under attack is {error}."]


def next_step(models: list[dict[str, Any]]) -> str:
    """Of several models: for one that failed a check, or else for the one that is best proved."""

    def urgency(record: dict[str, Any]) -> tuple[bool, float]:
        certified = _main_row(record).get("certified_error")
        has_failed = any(check["status"] == "fail" for check in record["checks"])
        return has_failed, -1.0 if certified is None else -certified

    record = max(models, key=urgency)
    if not record["summary"]:
        return ""
    title = f"Next step for {record['name']}" if len(models) > 1 else "Next step"
    return f"{title}: {record['summary'][-1]}"


def _main_row(record: dict[str, Any]) -> dict[str, Any]:
    return record["results"][record["main_result"]]


def _worst_class(record: dict[str, Any]) -> dict[str, Any]:
    attacked = (one for one in record["classes"] if one["is_attacked"])
    return min(attacked, key=lambda one: one["attacked_recall"])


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


def _operating_words(record: dict[str, Any]) -> list[str]:
    point, row, attacked = record["operating_point"], _main_row(record), _worst_class(record)
    stated, rate = point["stated_false_positive_rate"], f"{point['false_positive_rate']:.1%}"
    if stated:
        rate += f" on these examples (set for {100 * stated:.3g}%)"
    sentences = [
        f"At a false-positive rate of {rate}, the model catches {attacked['clean_recall']:.1%} of "
        f"the class {attacked['name']}, and at most {attacked['attacked_recall']:.1%} under attack."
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


def what_it_means(subject: Subject, norm: Norm, radius: float) -> str:
    if subject.columns:
        move = moves_in_brief(column_moves(subject, radius)[0], norm)
    else:
        move = move_in_words(subject.space, norm, radius, math.prod(subject.input_shape))
    return f"At radius {radius:.4g} the attacker may {move}."


def move_in_words(space: str, norm: Norm, radius: float, features: int) -> str:
    each = radius / norm.diagonal(features)
    if space in ("pixel", "signed"):
        levels = each * 255 / 2 if space == "signed" else each * 255
        words, fewer = f"change every pixel by {amount(levels)} of 255 levels", "fewer pixels"
    else:
        unit = " standard deviations" if space == "standard" else ""
        words, fewer = f"move every value by {amount(each)}{unit}", "fewer values"
    return words if norm is LINF else f"{words}, or {fewer} by more"


def _advice(record: dict[str, Any], has_searched: bool) -> Iterator[str]:
    """The most pressing comes first."""
    row, worst, point = _main_row(record), _worst_class(record), record.get("operating_point")
    is_certified = row.get("certified_error") is not None
    failed = [check for check in record["checks"] if check["status"] == "fail"]
    if any(check["name"] == NOT_CONSTANT for check in failed):
        yield "Follow the failed check's advice. The model is little better than a constant answer."
    if not all(map(is_about_the_attack, failed)) or (failed and not is_certified):
        yield "Follow the failed check's advice before you rely on these figures."
    if failed and row["undecided"]:
        yield "Rely on the certified error alone, since a check on the attack failed."
    if point and not point["stated_false_positive_rate"]:
        yield "Train with --false_positive_rate, to choose where the threshold stands."
    if worst["clean_recall"] < 0.5 and not point:
        yield (
            f"Label more of the class {worst['name']}, or train with --class_weights=balanced. "
            f"The model finds only {worst['clean_recall']:.0%} of it."
        )
    objective = record["objective"] or ""
    if row["robust_error"] > record["clean_error"] + 0.25:
        if re.search("DRL|TRADES|RST|IBP|SDP|adversarial", objective):
            yield "Train at this radius or for more --steps, since the attack adds many errors."
        yield "Train with --method=ssdrl, since the attack adds many errors."
    if not is_certified:
        if re.search("DRL", objective):  # Its verifier's bounds would be loose.
            yield PROVABLE
        yield "Pass --certify for a proved upper limit on the error."
    if row["undecided"] > 0.01 and record["certificates"] != ["ramps"]:
        more = "Raise --certify_seconds" if has_searched else "Pass --certify"
        yield f"{more} to narrow the gap between the attacked and the certified error."
    gate = "--min_certified_recall" if point else "--max_certified_error"
    yield f"Pass {gate} in your build, to hold later models to this result."
