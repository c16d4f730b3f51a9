"""--control: the same run on the labels alone, and what the unlabelled rows changed."""

from typing import Any

import numpy as np

from certificates.lipschitz import LIPSCHITZ
from certificates.ramps import RAMPS
from core.errors import InputError
from core.formats import write_json
from evaluation.intervals import paired_difference
from models.base.method import Method
from storage.opening import load_keras
from storage.run_folder import RunFolder
from training.plan import Plan
from training.result_record import predict
from training.scoring import attack_rows, own_certificate, unproved_rows

_ATTACKED_EXAMPLES = 2000


def check_control(plan: Plan, method: Method) -> None:
    if not method.uses_unlabeled or plan.settings.labels_only:
        raise InputError("--control is for a run that uses unlabelled rows, such as ssdrl.")
    if not len(plan.split.unlabeled):
        raise InputError(
            "--control needs unlabelled rows, and all have a label. --labels=N hides all but N."
        )


def record_control(plan: Plan, run: RunFolder, baseline: RunFolder) -> str:
    """Adds the comparison to the run's result, once, and returns it in words."""
    result = run.result()
    if "control" not in result:
        result["control"] = control = _compare(plan, run, baseline)
        if any(control[kind]["interval"][0] > 0 for kind in ("clean", "attacked")):
            result["warnings"].append(
                f"{control['verdict']} They may differ in kind from the labelled ones. Look at "
                "them, or use the model in the folder control."
            )
        write_json(run.result_file, result)
    control = result["control"]
    kinds = filter(control.__contains__, ("clean", "attacked", "certified"))
    lines = (_line(kind, control[kind]) for kind in kinds)
    threat = f"The attack is the strong one, at {control['norm']} {control['epsilon']:.4g}."
    caveat = "The intervals cover the choice of test examples, not of seeds or labels."
    return "\n".join([*lines, f"{threat} {caveat}", control["verdict"]])


def _compare(plan: Plan, *runs: RunFolder) -> dict[str, Any]:
    test, clean, attacked, unproved = plan.split.test, [], [], []
    for run in runs:
        model = load_keras(run.model_file)
        network = model if plan.space.name == "pixel" else model.layers[-1]
        clean.append(predict(plan, network, test) != plan.dataset.y[test])
        attacked.append(attack_rows(plan, network, test, plan.threat, _ATTACKED_EXAMPLES).broken[0])
        certificate = own_certificate(plan)
        if certificate in (LIPSCHITZ, RAMPS) and plan.box.can_move:
            unproved.append(unproved_rows(plan, network, test, 0, certificate))
    pairs = {"clean": _paired(*clean), "attacked": _paired(*attacked)}
    if unproved:
        pairs["certified"] = _paired(*unproved)
    threat = {"norm": plan.threat.norm.name, "epsilon": plan.threat.radius}
    return pairs | threat | {"verdict": verdict(pairs)}


def _paired(wrong: np.ndarray, baseline_wrong: np.ndarray) -> dict[str, Any]:
    difference, *interval = paired_difference(wrong, baseline_wrong)
    errors = {"error": wrong.mean().item(), "labels_only_error": baseline_wrong.mean().item()}
    return errors | {"difference": difference, "interval": interval, "examples": len(wrong)}


def verdict(pairs: dict[str, dict[str, Any]]) -> str:
    def change(kind: str) -> str:
        low, high = pairs[kind]["interval"]
        if low <= 0 <= high:
            return f"made no clear difference to the {kind} error"
        points = 100 * abs(pairs[kind]["difference"])
        return f"{'cut' if high < 0 else 'raised'} the {kind} error by {points:.1f} points"

    return f"The unlabelled rows {change('clean')}, and {change('attacked')}."


def _line(kind: str, pair: dict[str, Any]) -> str:
    low, high = (100 * end for end in pair["interval"])
    return (
        f"{kind.capitalize():<9} {pair['error']:.2%} against {pair['labels_only_error']:.2%} from "
        f"the labels alone: {100 * pair['difference']:+.1f} points ({low:+.1f} to {high:+.1f}) on "
        f"{pair['examples']:,} examples"
    )
