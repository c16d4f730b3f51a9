"""Sets a finished network's threshold. It is a shift of the last bias, so every runtime has it."""

import math

import keras
import numpy as np

from attacks.classifier import logits_in
from core.errors import InputError
from evaluation.scores import threshold_for
from training.frozen import logits_of
from training.plan import Plan

_RARE = 3  # The ratio of the commonest class to a rare one.
_LEAST_ANSWERS = 0.75  # Of how often a rare class occurs.
_MOST_ROWS, _ROUNDS = 20_000, 3


def set_operating_point(plan: Plan, network: keras.Model) -> np.ndarray:
    """Returns what was added to each class's logit."""
    shifts = np.zeros(plan.facts.classes)
    if plan.settings.false_positive_rate:
        shifts = _for_the_rate(plan, network, plan.settings.false_positive_rate)
    elif plan.settings.class_weights == "threshold":
        shifts = _for_rare_classes(plan, network)
    bias = _last_bias(plan, network) if shifts.any() else None
    if bias is None:
        return 0 * shifts
    bias.assign_add(shifts.astype(np.float32))
    return shifts


def check_has_a_threshold(plan: Plan, network: keras.Model) -> None:
    if _last_bias(plan, network) is None:
        raise InputError("--false_positive_rate needs a network whose last layer has a bias.")


def _for_the_rate(plan: Plan, network: keras.Model, rate: float) -> np.ndarray:
    """From the validation rows of the target class, which no step has trained on."""
    rows = plan.split.validation[plan.dataset.y[plan.split.validation] == plan.target]
    is_target = np.arange(2) == plan.target
    scores = logits_of(plan, network, rows) @ np.where(is_target, -1, 1)
    return is_target * threshold_for(scores, rate)


def _for_rare_classes(plan: Plan, network: keras.Model) -> np.ndarray:
    """The least error may lie in never giving a rare answer, and the more so under attack."""
    counts = np.bincount(plan.dataset.y[plan.split.labeled], minlength=plan.facts.classes)
    rare, shifts = np.flatnonzero((counts > 0) & (_RARE * counts <= counts.max())), 0.0 * counts
    if not len(rare):
        return shifts
    rows = np.random.default_rng(0).permutation(plan.split.training)[:_MOST_ROWS]
    logits = logits_of(plan, network, rows)
    for label in np.tile(rare, _ROUNDS):
        shifted = logits + shifts
        lacks = np.sort(np.delete(shifted, label, axis=1).max(axis=1) - shifted[:, label])
        wanted = math.ceil(_LEAST_ANSWERS * len(rows) * counts[label] / counts.sum())
        shifts[label] += max(lacks[wanted], 0)
    return shifts


def _last_bias(plan: Plan, network: keras.Model) -> keras.Variable | None:
    """The weight that is added to the logits, as a trial shows."""
    x = plan.inputs(plan.split.labeled[:2])
    before = logits_in(network(x, training=False))
    for weight in reversed(network.weights):
        if weight.name in ("bias", "beta") and weight.shape == (plan.facts.classes,):
            kept, trial = weight.numpy(), np.arange(weight.shape[0], dtype=np.float32)
            weight.assign(kept + trial)
            after = logits_in(network(x, training=False))
            weight.assign(kept)
            return weight if np.allclose(after - before, trial, atol=1e-2) else None
    return None
