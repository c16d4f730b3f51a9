"""Measures a finished run on the test split, and records it."""

import platform
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.words import VERSION
from data.copies import independent_count
from data.splits import FEW_TEST_ROWS
from flags.data import is_on_hub
from training.diagnosis import all_broken, diagnose, harm_since_warmup, is_all_broken
from training.frozen import logits_of
from training.plan import Plan
from training.scoring import own_certificate, unproved_rows
from training.student.assembly import make_network, make_sampler
from training.student.hooks import PlannedRun
from training.student.state import RunState
from training.teachers.lesson import Lesson

_COLLAPSED_SHARE, _MOST_PROVED_SINGLY, _TIMED_ROWS = 0.999, 20_000, 8


def result_of(
    plan: Plan, state: RunState, lesson: Lesson | None, shifts: np.ndarray
) -> dict[str, Any]:
    """`shifts` were added to the logits after training."""
    split, names, y = plan.split, plan.dataset.class_names, plan.dataset.y
    network, labels, own_rows = state.published, y[split.test], split.labeled[:2000]
    predictions = predict(plan, network, np.concatenate([split.test, own_rows]))
    predictions, own_predictions = np.split(predictions, [len(labels)])
    probe = _probe_record(plan, state, predictions)
    if state.probe and not len(labels):
        predictions, labels = state.probe.held_out.argmax(axis=1), y[split.labeled]
    recall = {names[k]: np.mean(predictions[labels == k] == k).item() for k in np.unique(labels)}
    result: dict[str, Any] = {
        "method": plan.settings.method.rpartition(":")[2],
        "objective": plan.objective,
        "preset": plan.choices.preset.name,
        "additions": _additions(plan, lesson),
        "steps": state.step,
        "clean_error": np.mean(predictions != labels).item(),
        "balanced_error": 1 - np.mean(list(recall.values())).item(),
        "majority_error": 1 - np.bincount(labels).max().item() / len(labels),
        "recall": recall,
        "labeled_error": np.mean(own_predictions != y[own_rows]).item(),
        "collapsed": has_collapsed(own_predictions),
    }
    if plan.target is not None:
        result["target"] = names[plan.target]
    if plan.settings.false_positive_rate:
        result["false_positive_rate"] = 1 - recall.get(result["target"], 1)
    if shifts.any():
        result["additions"].append("a moved threshold")
        result["logit_shifts"] = dict(zip(names, shifts.tolist(), strict=True))
    counts = dict(zip(names, np.bincount(labels, minlength=len(names)), strict=True))
    is_weighted = plan.settings.class_weights == "balanced" or bool(shifts.any())
    warnings = [*plan.warnings, *diagnose(result, counts, is_weighted), *_harm(plan, state)]
    if state.history and is_all_broken(
        state.method, state.history[-1].get("validation_pgd_error", 0)
    ):
        warnings.append(all_broken(plan.threat.radius, "validation"))
    return (
        (state.method.after_training(PlannedRun(plan), network) if state.step else {})
        | result
        | probe
        | _teachers_record(plan, network, lesson)
        | _proof(plan, network)
        | {
            "test_examples": len(split.test),
            "independent_examples": independent_count(plan.dataset.identities[split.test]),
            "labels": len(split.labeled),
            "unlabeled": 0 if plan.settings.labels_only else len(split.unlabeled),
            "validation_labels": len(split.validation),
            "input_space": plan.space.name,
            "class_names": list(plan.dataset.class_names),
            "warnings": warnings,
            "seconds": round(state.seconds, 1),
            "data_hash": plan.dataset.digest,
            "split_hash": split.digest,
            "versions": {
                "robustlab": VERSION,
                "python": platform.python_version(),
                "tensorflow": tf.__version__,
                "keras": keras.__version__,
                "numpy": np.__version__,
            },
        }
    )


def _additions(plan: Plan, lesson: Lesson | None) -> list[str]:
    """What this run did that the method's paper does not."""
    flags = plan.settings.values()
    if plan.settings.fits_only_a_head:
        return ["a pretrained backbone"]
    used = {
        "steering": flags.get("steer") and plan.guesses_labels,
        f"the teacher {lesson and Path(lesson.teacher).name}": lesson,
        "a pretrained backbone": is_on_hub(flags["network"]),
        "augmentation": any(flags.get(name) for name in ("augment", "shift", "flip")),
        "an adapted gamma": flags.get("target_radius"),
        "a bound on phi": flags.get("proved_phi"),
        "label skipping": flags.get("label_tolerance") and plan.guesses_labels,
        "Muon": flags["optimizer"] == "muon",
        "averaged weights": flags["weight_average"],
    }
    return [name for name, is_used in used.items() if is_used]


def _probe_record(plan: Plan, state: RunState, test_answers: np.ndarray) -> dict[str, Any]:
    """Where test rows are few, each random label counts too, answered by a head without it."""
    if not state.probe:
        return {}
    split, y, record = plan.split, plan.dataset.y, {"self_trained": state.probe.self_trains}
    is_random = ~np.isin(split.labeled, plan.dataset.suggested)
    if len(split.test) >= FEW_TEST_ROWS or not is_random.any():
        return record
    rows = np.concatenate([split.labeled[is_random], split.test])
    given = np.concatenate([state.probe.held_out.argmax(axis=1)[is_random], test_answers])
    return record | {
        "cross_validated_error": np.mean(given != y[rows]).item(),
        "cross_validated_examples": independent_count(plan.dataset.identities[rows]),
    }


def _proof(plan: Plan, network: keras.Model) -> dict[str, Any]:
    """For a network that comes with one, by the bound that it was trained for."""
    threat, rows, certificate = plan.threat, plan.split.test, own_certificate(plan)
    if not threat.box.can_move:
        return {"certified_error": None}
    if not certificate:
        return {}
    if certificate == "crown":  # These proofs take one row at a time.
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_PROVED_SINGLY]
    is_unproved = unproved_rows(plan, network, rows, 0, certificate)
    labels, names = plan.dataset.y[rows], plan.dataset.class_names
    return {
        "certified_error": is_unproved.mean().item(),
        "certified_recall": {
            names[k]: 1 - is_unproved[labels == k].mean().item() for k in np.unique(labels)
        },
        "certified_examples": independent_count(plan.dataset.identities[rows]),
        "eval_norm": threat.norm.name,
        "eval_epsilon": threat.radius,
    }


def _teachers_record(plan: Plan, student: keras.Model, lesson: Lesson | None) -> dict[str, Any]:
    if lesson and is_on_hub(lesson.teacher):
        return lesson.record | {"seconds_per_image": seconds_per_image(plan, student)}
    return lesson.record if lesson else {}


def seconds_per_image(plan: Plan, network: keras.Model) -> float:
    run = tf.function(network, autograph=False)
    x = tf.constant(plan.inputs(np.resize(plan.split.test, _TIMED_ROWS)))
    return min(timeit.repeat(lambda: run(x).numpy(), number=1, repeat=4)) / _TIMED_ROWS


def _harm(plan: Plan, state: RunState) -> Iterator[str]:
    """It only warns, so without validation rows the test rows may serve."""
    if state.warm_weights and make_sampler(plan, state.method).sizes["unlabeled_batch_size"]:
        rows = plan.split.validation if len(plan.split.validation) else plan.split.test[:2000]
        warm = make_network(plan)
        warm.set_weights(state.warm_weights)
        now, before = (predict(plan, network, rows) for network in (state.published, warm))
        yield from harm_since_warmup(now != plan.dataset.y[rows], before != plan.dataset.y[rows])


def predict(plan: Plan, network: keras.Model, rows: np.ndarray) -> np.ndarray:
    return logits_of(plan, network, rows).argmax(axis=1)


def has_collapsed(predictions: np.ndarray) -> bool:
    return bool(np.bincount(predictions).max() >= _COLLAPSED_SHARE * len(predictions))
