"""Certificates and bounds as functions of a model and arrays.

`model` is a Keras model or a path, `x` holds its raw inputs, and radii are in the units of `x`.
Except in Yin's bounds, a run keeps its own input space and threat, as in `evaluate`.
`threat` may hold `bounds` (default `(0, 1)`) and `fixed_features`; for `certify` also `target`.
"""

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
    """For each row, whether it is proved to be classified right everywhere within `epsilon`.

    A run and a fitted method have their own `epsilon` and `norm`. For others `norm` is "linf".
    `certificate` is "lipschitz", "linear", "sdp", "lemma_1", "crown" or "beta_crown"; by default
    all that apply. `seconds` is the search's time for each row; by default they share half a
    minute. A layer that none of them covers raises an InputError that names it.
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
    """The bound on these examples' worst-case cross-entropy, for any model."""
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

    `weight_limit` bounds each class's p-norm, and must have been fixed before seeing `x`.
    """
    return yin.linear_margin_bound(
        *_stack_and_rows(model, x, y), epsilon, p, margin, delta, weight_limit
    )


def spectral_complexity_bound(model: Model, x: ArrayLike, *, margin: float = 1.0) -> Bound:
    """Yin's Theorem 5: an upper bound on a ReLU network's natural Rademacher complexity."""
    stack, rows, _ = _stack_and_rows(model, x, None)
    return yin.spectral_complexity_bound(stack, rows, POSITIVE.check("margin", margin))


def adversarial_complexity_floor(model: Model, x: ArrayLike, y: ArrayLike, epsilon: float) -> Bound:
    """Yin's Theorem 6: a lower bound on its adversarial complexity, which grows with dimension."""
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
    """Yin's Theorem 8 on the l-inf error of a network with one hidden ReLU layer."""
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
    """`phi(x, y)` for every row and label, under "cross_entropy" or the "ramp" loss."""
    attacker, rows = _attacker_and_rows(model, x, threat)
    POSITIVE.check("gamma", gamma)
    if one_of("cross_entropy", "ramp").check("loss", loss) == "ramp":
        return ramp_table(attacker, rows.x, gamma, POSITIVE.check("margin", margin))
    return cross_entropy_table(attacker, rows.x, gamma)


def worst_ramp_losses(
    model: Model, x: ArrayLike, rho: float, *, margin: float = 1.0, **threat: Any
) -> np.ndarray:
    """The table of the worst ramp loss within transport cost `rho`, for `monge_complexity`."""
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
    """Najafi's Theorem 3 under the ramp loss, for a finite set of models fixed before seeing `x`.

    `y` is -1 for an unlabelled row. The labelled rows in `held_out` estimate the minimum
    supervision ratio.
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
