"""Measures a finished run on the test split, and records it."""

import importlib.metadata
import platform
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.attacker import Attacker
from attacks.classifier import Classifier
from training.hooks import PlannedRun
from training.plan import Plan
from training.state import RunState

_COLLAPSED_SHARE = 0.999


def result_of(plan: Plan, state: RunState) -> dict[str, Any]:
    config, split = plan.config, plan.split
    predictions, labels = predict(plan, state, split.test), plan.dataset.y[split.test]
    collapsed = has_collapsed(predict(plan, state, split.labeled[:2000]))
    warnings = list(plan.doubts)
    if collapsed:
        warnings.append(
            "Training collapsed: the model gives one class for every labelled row. That looks "
            "robust and is useless. Try a weaker adversary, more warm-up or a lower learning rate."
        )
    return state.method.after_training(PlannedRun(plan), state.published) | {
        "method": config.method.rpartition(":")[2],
        "steps": state.step,
        "clean_error": float(np.mean(predictions != labels)),
        "balanced_error": float(
            np.mean([np.mean(predictions[labels == k] != k) for k in np.unique(labels)])
        ),
        "test_examples": len(split.test),
        "labels": len(split.labeled),
        "unlabeled": len(split.unlabeled),
        "validation_labels": len(split.validation),
        "input_space": plan.space.name,
        "class_names": list(plan.dataset.class_names),
        "collapsed": collapsed,
        "warnings": warnings,
        "seconds": round(state.seconds, 1),
        "data_hash": plan.dataset.digest,
        "split_hash": split.digest,
        "versions": {
            "robustlab": _own_version(),
            "python": platform.python_version(),
            "tensorflow": tf.__version__,
            "keras": keras.__version__,
            "numpy": np.__version__,
        },
    }


def predict(plan: Plan, state: RunState, rows: np.ndarray) -> np.ndarray:
    classifier = Classifier.of(state.published, plan.inputs(rows[:2]))
    runner = Attacker(classifier, plan.threat)
    return np.concatenate([runner.logits(x).argmax(axis=1) for x, _ in plan.blocks(rows)])


def has_collapsed(predictions: np.ndarray) -> bool:
    return bool(np.bincount(predictions).max() >= _COLLAPSED_SHARE * len(predictions))


def _own_version() -> str:
    try:
        return importlib.metadata.version("robustlab")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
