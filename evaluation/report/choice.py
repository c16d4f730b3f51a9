"""A student beside the backbone that taught it, and which of them to ship."""

from typing import Any

from evaluation.checks import is_about_the_attack
from evaluation.intervals import interval
from evaluation.scores import beats_a_constant


def choice_record(model: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    """From the student's record in this report, and what its run measured of both."""
    teacher, row = result["teacher"], model["results"][model["main_result"]]
    student = {
        "name": model["name"],
        "clean_error": result["clean_error"],
        "robust_error": row["robust_error"],
        "certified_error": row.get("certified_error"),
        "attacked_examples": sum(one["examples"] for one in model["classes"]),
        "seconds_per_image": result["seconds_per_image"],
    }
    examples = result["independent_examples"]
    failed = [check for check in model["checks"] if check["status"] == "fail"]
    if row.get("undecided") == 0:
        failed = [check for check in failed if not is_about_the_attack(check)]
    withstands = not failed and beats_a_constant([c["attacked_recall"] for c in model["classes"]])
    advice = _advice(teacher, student, examples, withstands)
    return {"teacher": teacher, "student": student, "test_examples": examples, "advice": advice}


def choice_table(choice: dict[str, Any]) -> list[list[str]]:
    teacher, student, examples = choice["teacher"], choice["student"], choice["test_examples"]

    def clean(model: dict[str, Any]) -> str:
        low, high = interval(model["clean_error"], examples)
        return f"{model['clean_error']:.1%} ({100 * low:.0f} to {100 * high:.0f})"

    def attacked(model: dict[str, Any]) -> str:
        return f"at least {model['robust_error']:.1%} of {model['attacked_examples']:,}"

    proved, both = student["certified_error"], (teacher, student)
    return [
        ["", f"teacher: {student['name']}/teacher", f"student: {student['name']}"],
        [f"Clean error, on {examples:,} images", *map(clean, both)],
        ["Error under attack", *map(attacked, both)],
        ["Proved error", "no proof", "no proof" if proved is None else f"at most {proved:.1%}"],
        ["Time for each image", *map(_milliseconds, both)],
    ]


def words_on_trial(trial: dict[str, Any]) -> str:
    small = trial["small_network_error"]
    rival = "" if small is None else f", and a small network that began from nothing {small:.0%}"
    verdict = "It teaches." if trial["is_used"] else "It is poor at these images, so SSDRL teaches."
    return (
        f"In a trial on {trial['trial_labels']:,} training labels, each hidden in turn, "
        f"{trial['name']} missed {trial['backbone_error']:.0%}{rival}. {verdict}"
    )


def _advice(
    teacher: dict[str, Any], student: dict[str, Any], examples: int, withstands: bool
) -> str:
    """The teacher met only a short attack, so it is never recommended for its robustness."""
    ratio = teacher["seconds_per_image"] / student["seconds_per_image"]
    reasons = {
        "someone may tamper with the images": withstands,
        "you need a proof": withstands and student["certified_error"] is not None,
        f"time counts: it is {ratio:,.0f} times as fast": ratio >= 2,
    }
    uses = ", or where ".join(words for words, holds in reasons.items() if holds)
    gain = 100 * (student["clean_error"] - teacher["clean_error"])
    is_clear = interval(teacher["clean_error"], examples)[1] < student["clean_error"]
    sentences = ["The student is no less accurate on these images."]
    if gain > 0:
        caveat = "" if is_clear else ", though on too few images to be sure"
        sentences = [
            "Ship the teacher where the images can be trusted: its error is "
            f"{gain:.1f} points lower{caveat}."
        ]
    if uses:
        sentences.append(f"Ship the student where {uses}.")
    if not withstands:
        sentences.append("Neither model has been shown to withstand this attack.")
    return " ".join(sentences)


def _milliseconds(model: dict[str, Any]) -> str:
    return f"{float(format(1000 * model['seconds_per_image'], '.2g')):g} ms"
