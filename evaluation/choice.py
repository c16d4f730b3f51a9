"""A student beside the backbone that taught it, and which of them to ship."""

from typing import Any

from evaluation.intervals import interval


def choice_record(model: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    """From the student's record in this report, and what its run measured of both."""
    teacher, row = result["teacher"], model["results"][model["main_result"]]
    student = {
        "name": model["name"],
        "clean_error": result["clean_error"],
        "robust_error": row["robust_error"],
        "certified_error": row.get("certified_error"),
        "seconds_per_image": result["seconds_per_image"],
    }
    examples = result["test_examples"]
    advice = _advice(teacher, student, examples)
    return {"teacher": teacher, "student": student, "test_examples": examples, "advice": advice}


def choice_table(choice: dict[str, Any]) -> list[list[str]]:
    teacher, student, examples = choice["teacher"], choice["student"], choice["test_examples"]

    def clean(model: dict[str, Any]) -> str:
        low, high = interval(model["clean_error"], examples)
        return f"{model['clean_error']:.1%} ({100 * low:.0f} to {100 * high:.0f})"

    proved = student["certified_error"]
    return [
        ["", f"teacher: {student['name']}/teacher", f"student: {student['name']}"],
        [f"Clean error, on {examples:,} images", clean(teacher), clean(student)],
        [
            "Error under attack",
            f"at least {teacher['robust_error']:.0%}, on {teacher['attacked_examples']} images",
            f"at least {student['robust_error']:.1%}",
        ],
        ["Proved error", "no proof", "no proof" if proved is None else f"at most {proved:.1%}"],
        ["Time for each image", *(_milliseconds(model) for model in (teacher, student))],
    ]


def words_on_trial(trial: dict[str, Any]) -> str:
    small = trial["small_network_error"]
    rival = "" if small is None else f", and a small network that began from nothing {small:.0%}"
    verdict = "It teaches." if trial["is_used"] else "It is poor at these images, so SSDRL teaches."
    return (
        f"In a trial on {trial['trial_labels']:,} training labels, each hidden in turn, "
        f"{trial['name']} missed {trial['backbone_error']:.0%}{rival}. {verdict}"
    )


def _advice(teacher: dict[str, Any], student: dict[str, Any], examples: int) -> str:
    """The teacher met only a short attack, so it is never recommended for its robustness."""
    uses = "someone may tamper with the images"
    if student["certified_error"] is not None:
        uses += ", where you need a proof"
    if (ratio := teacher["seconds_per_image"] / student["seconds_per_image"]) >= 2:
        uses += f", or where time counts: it is {ratio:,.0f} times as fast"
    gain = 100 * (student["clean_error"] - teacher["clean_error"])
    if gain <= 0:
        return f"Ship the student. It is no less accurate here, and it is the one for where {uses}."
    is_clear = interval(teacher["clean_error"], examples)[1] < student["clean_error"]
    return (
        f"Ship the teacher where the images can be trusted: its error is {gain:.0f} points lower"
        f"{'' if is_clear else ', though on too few images to be sure'}. "
        f"Ship the student where {uses}."
    )


def _milliseconds(model: dict[str, Any]) -> str:
    return f"{float(format(1000 * model['seconds_per_image'], '.2g')):g} ms"
