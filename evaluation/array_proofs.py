"""Certificates and bounds as functions of a model and arrays."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from attacks.attacker import Attacker, Rows
from core.errors import InputError
from core.ranges import NOT_NEGATIVE, NUMBER, POSITIVE, one_of
from data.labels import as_labels
from evaluation.array_attacks import array_subject, checked_sweep
from evaluation.attacking import attacker_for
from evaluation.bounds import default_gammas, theorem_3, wasserstein_for
from evaluation.evaluate import Model
from evaluation.proofs import Prover
from evaluation.sweep import sweep_for
from flags.evaluation import AttackConfig, attack_config
from graph.reading import read_arrays
from graph.stack import Stack, stack_of
from storage.opening import open_model
from theory import yin
from theory.bound import Bound
from theory.wasserstein import WassersteinBound, cross_entropy_table, ramp_table, worst_ramp_table


def certify(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float | None = None,
    norm: str | None = None,
    *,
    certificate: str | None = None,
    seconds: float | None = None,
    **threat: Any,
) -> np.ndarray:
    """For each row, whether it is proved to be classified correctly everywhere within `epsilon`.

    If no verifier covers a layer of the model, it raises an `InputError` that names the layer.

    Args:
        model: a Keras model, or the path of a run folder or of a .keras or .onnx file.
        x, y: the inputs and their labels.
        epsilon, norm: the radius, and "linf" or "l2". A run and a fitted method have their own.
            For other models the norm defaults to "linf". A run's radius is in its input space.
        certificate: "ramps", "lipschitz", "linear", "sdp", "lemma_1", "crown" or "beta_crown". By
            default it uses all that apply.
        seconds: the search's time for each row. By default the rows share half a minute.
        **threat: `bounds`, `fixed_features` and `target`, as for `strong_attack`.

    Example:
        is_proved = robustlab.certify(network, x, y, epsilon=0.01, seconds=0)
    """
    config = attack_config(
        epsilon=epsilon,
        norm=norm,
        certify=True,
        certificate=certificate,
        certify_seconds=seconds,
    )
    subject = array_subject(model, x, y, **threat)
    if epsilon is None and not (subject.card or subject.fitted_threat):
        raise InputError("This model has no radius of its own. Pass epsilon.")
    within = checked_sweep(subject, config).threat
    return Prover(subject, within.norm, certificate).proved(within, config.certify_seconds)


def wasserstein_bound(
    model: Model, x: ArrayLike, y: ArrayLike, gammas: ArrayLike | None = None, **threat: Any
) -> WassersteinBound:
    """Najafi's Lemma D.1: a bound on these examples' mean cross-entropy, however they are moved.

    Args:
        model, x, y: as for `certify`.
        gammas: the penalties to try. Each gives one line, and the bound is their lower envelope.
        **threat: `bounds` and `fixed_features`, as for `strong_attack`.

    Example:
        print(robustlab.wasserstein_bound(network, x, y, gammas=[0.3, 3]))
    """
    subject = array_subject(model, x, y, **threat)
    if gammas is None:
        gammas = default_gammas(sweep_for(subject, AttackConfig(norm="l2")).threat.radius)
    checked = np.array([POSITIVE.check("gamma", gamma) for gamma in np.ravel(gammas)], float)
    return wasserstein_for(
        Prover(subject), attacker_for(subject, AttackConfig()), checked, len(subject.labels)
    )


def linear_margin_bound(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float | None = None,
    p: float = 2.0,
    *,
    margin: float = 1.0,
    delta: float = 0.05,
    weight_limit: float | None = None,
) -> Bound:
    """Yin's Theorem 3 on a linear model's error, or with `epsilon` Theorem 4 on its l-inf error.

    Args:
        model, x, y: a model, its raw inputs and their labels.
        epsilon: the l-inf radius.
        p: the norm that limits each class's weights.
        margin: that of the ramp loss. Fix it before you see the data.
        delta: the probability with which the bound may fail.
        weight_limit: that limit, if you fixed one before seeing `x`.

    Example:
        print(robustlab.linear_margin_bound(linear, x, y, epsilon=0.01))
    """
    return yin.linear_margin_bound(
        *_stack_and_rows(model, x, y), epsilon, p, margin, delta, weight_limit
    )


def spectral_complexity_bound(model: Model, x: ArrayLike, *, margin: float = 1.0) -> Bound:
    """Yin's Theorem 5: an upper bound on a ReLU network's natural Rademacher complexity.

    Args:
        model, x: a model and its raw inputs.
        margin: that of the ramp loss.

    Example:
        print(robustlab.spectral_complexity_bound(network, x))
    """
    stack, rows, _ = _stack_and_rows(model, x, None)
    return yin.spectral_complexity_bound(stack, rows, POSITIVE.check("margin", margin))


def adversarial_complexity_floor(model: Model, x: ArrayLike, y: ArrayLike, epsilon: float) -> Bound:
    """Yin's Theorem 6: a lower bound on a ReLU network's adversarial Rademacher complexity.

    Args:
        model, x, y: a model, its raw inputs and their labels.
        epsilon: the l-inf radius.

    Example:
        print(robustlab.adversarial_complexity_floor(network, x, y, epsilon=0.1))
    """
    return yin.adversarial_complexity_floor(*_stack_and_rows(model, x, y), epsilon)


def sdp_margin_bound(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float,
    *,
    margin: float = 1.0,
    delta: float = 0.05,
) -> Bound:
    """Yin's Theorem 8 on the l-inf error of a network with one hidden ReLU layer.

    Args:
        model, x, y: a model, its raw inputs and their labels.
        epsilon: the l-inf radius.
        margin: that of the ramp loss. Fix it before you see the data.
        delta: the probability with which the bound may fail.

    Example:
        print(robustlab.sdp_margin_bound(network, x, y, epsilon=0.01))
    """
    return yin.sdp_margin_bound(*_stack_and_rows(model, x, y), epsilon, margin, delta)


def adversarial_losses(
    model: Model,
    x: ArrayLike,
    gamma: float,
    loss: str = "cross_entropy",
    *,
    margin: float = 1.0,
    **threat: Any,
) -> np.ndarray:
    """The table of the adversarial loss `phi(x, y)`, for every row and label.

    Args:
        model, x: as for `certify`.
        gamma: the penalty on moving an input.
        loss, margin: "cross_entropy", or "ramp" and its margin.
        **threat: `bounds` and `fixed_features`, as for `strong_attack`.

    Example:
        phi = robustlab.adversarial_losses(network, x, gamma=1)
    """
    attacker, rows = _attacker_and_rows(model, x, threat)
    POSITIVE.check("gamma", gamma)
    if one_of("cross_entropy", "ramp").check("loss", loss) == "ramp":
        return ramp_table(attacker, rows.x, gamma, POSITIVE.check("margin", margin))
    return cross_entropy_table(attacker, rows.x, gamma)


def worst_ramp_losses(
    model: Model, x: ArrayLike, rho: float, *, margin: float = 1.0, **threat: Any
) -> np.ndarray:
    """The table of the worst ramp loss, for every row and label, which `monge_complexity` takes.

    Args:
        model, x: as for `certify`.
        rho: the largest transport cost. A distance r costs `r^2 / 2`.
        margin: that of the ramp loss.
        **threat: `bounds` and `fixed_features`, as for `strong_attack`.

    Example:
        worst = robustlab.worst_ramp_losses(network, x, rho=0.1)
    """
    attacker, rows = _attacker_and_rows(model, x, threat)
    return worst_ramp_table(
        attacker,
        rows.x,
        math.sqrt(2 * NOT_NEGATIVE.check("rho", rho)),
        POSITIVE.check("margin", margin),
    )


def ssdrl_bound(
    models: Sequence[Model],
    x: ArrayLike,
    y: ArrayLike,
    held_out: tuple[ArrayLike, ArrayLike],
    *,
    gamma: float,
    rho: float,
    softmin_lambda: float = -1.0,
    margin: float = 1.0,
    delta: float = 0.05,
    **threat: Any,
) -> Bound:
    """Najafi's Theorem 3: a bound on the best model's worst-case ramp loss.

    Args:
        models: a finite set, fixed before you saw `x`.
        x, y: the inputs, and their labels with -1 for an unlabelled row.
        held_out: other inputs and labels, which estimate the minimum supervision ratio.
        gamma, softmin_lambda: those of SSDRL's objective.
        rho: the adversary's mean transport cost.
        margin: that of the ramp loss. Fix it before you see the data.
        delta: the probability with which the bound may fail.
        **threat: `bounds` and `fixed_features`, as for `strong_attack`.

    Example:
        held_out = x[100:], y[100:]
        print(robustlab.ssdrl_bound([network], x[:100], y[:100], held_out, gamma=1, rho=0.1))
    """
    POSITIVE.check("gamma", gamma)
    POSITIVE.check("margin", margin)
    NOT_NEGATIVE.check("rho", rho)
    NUMBER.check("softmin_lambda", softmin_lambda)
    inputs = np.concatenate([np.asarray(part, np.float32) for part in (x, held_out[0])])
    subjects = [array_subject(model, inputs, None, **threat) for model in models]
    count, classes = len(np.asarray(x)), subjects[0].classifier.classes
    labels = as_labels(y, count, classes), as_labels(held_out[1], len(inputs) - count, classes)
    rows = np.arange(len(inputs))
    return theorem_3(
        [(Prover(s), attacker_for(s, AttackConfig()), s.inputs(rows)) for s in subjects],
        *labels,
        gamma,
        rho,
        softmin_lambda,
        margin,
        delta,
    )


def _stack_and_rows(
    model: Model, x: ArrayLike, y: ArrayLike | None
) -> tuple[Stack, np.ndarray, np.ndarray]:
    subject = array_subject(dataclasses.replace(open_model(model), card=None), x, y, bounds=None)
    return (
        stack_of(read_arrays(subject.classifier.network, subject.input_shape)),
        np.asarray(x),
        subject.labels,
    )


def _attacker_and_rows(model: Model, x: ArrayLike, threat: dict[str, Any]) -> tuple[Attacker, Rows]:
    subject = array_subject(model, x, None, **threat)
    return attacker_for(subject, AttackConfig()), subject.rows(np.arange(len(subject.labels)))
