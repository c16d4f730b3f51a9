"""The bounds that --certify adds to a report."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from attacks.attacker import Attacker
from data.labels import UNLABELED
from evaluation.proofs import Prover
from evaluation.subjects.subject import Subject
from evaluation.sweep import Sweep
from graph.builder import NotCertifiable
from graph.reading import is_linear, read_arrays
from graph.stack import stack_of
from theory import yin
from theory.bound import Bound
from theory.supervision import least_safe_lambda, rho_lambda, semi_supervised_bound
from theory.wasserstein import (
    WassersteinBound,
    cross_entropy_table,
    ramp_table,
    ramp_table_from_above,
    wasserstein_lines,
    worst_ramp_table,
)
from threat.norms import LINF

_ATTACKED_ROWS, _TABLE_ROWS, _MARGIN_ROWS = 500, 300, 20_000
_MOST_TABLE_CLASSES = 100
_PENALTY = 0.2  # gamma * rho in Theorem 3: its share of a bound that must stay below 1.


def model_theory(
    prover: Prover, sample: Subject, attacker: Attacker, sweep: Sweep, flags: dict[str, Any]
) -> dict[str, Any]:
    """`sample` holds the rows for Yin's bounds, `attacker` works in l2, `flags` are the run's."""
    subject = prover.subject
    l2_radius = sweep.l2_radius(subject.input_shape)
    linf_radius = sweep.threat.radius if sweep.threat.norm is LINF else None
    lines = wasserstein_for(prover, attacker, default_gammas(l2_radius), _ATTACKED_ROWS)
    record: dict[str, Any] = {
        "wasserstein": {
            name: values.tolist() for name, values in dataclasses.asdict(lines).items()
        },
        "bounds": [bound_record(bound) for bound in _yin_bounds(sample, linf_radius)],
        "optimism": None,
    }
    if subject.classifier.classes <= _MOST_TABLE_CLASSES:
        rows = subject.spread(_TABLE_ROWS)
        gamma = flags.get("gamma", 1 / l2_radius**2)
        power = flags.get("softmin_lambda", -1.0)
        phi = cross_entropy_table(attacker, rows.x, gamma, flags.get("kappa", 1.0))
        record["optimism"] = _as_json(
            {
                "gamma": gamma,
                "lambda": power,
                "rho_lambda": rho_lambda(phi, rows.labels, power),
                "least_safe_lambda": least_safe_lambda(phi, rows.labels),
            }
        )
    return record


def set_theory(
    provers: Sequence[Prover],
    attackers: Sequence[Attacker],
    sweep: Sweep,
    softmin_lambda: float,
) -> list[dict[str, Any]]:
    """Theorem 3 for the models of a report, on test rows: only those are new to every model."""
    subjects = [prover.subject for prover in provers]
    rows = [subject.spread(3 * _TABLE_ROWS) for subject in subjects]
    if len(rows[0]) < 3 or len({subject.class_names for subject in subjects}) > 1:
        return []
    order, third = np.random.default_rng(0).permutation(len(rows[0])), len(rows[0]) // 3
    labels = rows[0].labels[order]
    y = np.concatenate([labels[:third], np.full(third, UNLABELED)])
    l2_radius = sweep.l2_radius(subjects[0].input_shape)
    rho = l2_radius**2 / 2
    models = list(zip(provers, attackers, (some.x[order] for some in rows), strict=True))
    bound = theorem_3(models, y, labels[2 * third :], _PENALTY / rho, rho, softmin_lambda)
    note = (
        f"Within l2 radius {l2_radius:.3g}, on test rows: a third labelled, a third unlabelled, a "
        "third held out."
    )
    return [bound_record(dataclasses.replace(bound, notes=(*bound.notes, note)))]


def theorem_3(
    models: Sequence[tuple[Prover, Attacker, np.ndarray]],
    y: np.ndarray,
    held_out_y: np.ndarray,
    gamma: float,
    rho: float,
    softmin_lambda: float,
    margin: float = 1.0,
    delta: float = 0.05,
) -> Bound:
    """Each model comes with its inputs: first those of `y`, then the held-out ones."""
    verifiers = [prover.tight_lipschitz(attacker) for prover, attacker, _ in models]
    phis, worst = [], []
    for (_, attacker, x), verifier in zip(models, verifiers, strict=True):
        if verifier and all(verifiers):
            # The theorem is then about these bounds, and so is its complexity.
            phis.append(ramp_table_from_above(verifier, x, gamma, margin))
            worst.append(phis[-1][: len(y)])
        else:
            phis.append(ramp_table(attacker, x, gamma, margin))
            worst.append(worst_ramp_table(attacker, x[: len(y)], math.sqrt(2 * rho), margin))
    own, held_out = np.split(np.array(phis), [len(y)], axis=1)
    return semi_supervised_bound(
        own,
        np.array(worst),
        y,
        (held_out, held_out_y),
        gamma * rho,
        softmin_lambda,
        delta,
        all(verifiers),
    )


def default_gammas(l2_radius: float) -> np.ndarray:
    return np.geomspace(200, 0.05, 12) / l2_radius**2


def wasserstein_for(
    prover: Prover, attacker: Attacker, gammas: np.ndarray, most: int
) -> WassersteinBound:
    subject, network, kernel = prover.subject, prover.subject.classifier.network, None
    if is_linear(network, subject.input_shape):
        kernel = stack_of(read_arrays(network, subject.input_shape))[0].dense
    verifier = prover.tight_lipschitz(attacker) if kernel is None else None
    return wasserstein_lines(attacker, subject.spread(most), gammas, kernel, verifier)


def _yin_bounds(sample: Subject, epsilon: float | None) -> list[Bound]:
    """Those that apply to the model. The adversarial ones need an l-inf radius."""
    rows, bounds = sample.spread(_MARGIN_ROWS), []
    x, y = rows.x, rows.labels
    with contextlib.suppress(NotCertifiable):
        stack = stack_of(read_arrays(sample.classifier.network, sample.input_shape))
        if len(stack) == 1:
            for p in (1, 2):
                bounds.append(yin.linear_margin_bound(stack, x, y, None, p))
                if epsilon is not None:
                    bounds += [
                        yin.linear_margin_bound(stack, x, y, epsilon, p),
                        yin.linear_complexity_bound(stack, x, y, epsilon, p),
                    ]
            return bounds
        bounds.append(yin.spectral_complexity_bound(stack, x))
        if epsilon is not None:
            bounds.append(yin.adversarial_complexity_floor(stack, x, y, epsilon))
        if epsilon is not None and len(stack) == 2:
            bounds.append(yin.sdp_margin_bound(stack, x, y, epsilon))
    return bounds


def bound_record(bound: Bound) -> dict[str, Any]:
    return {
        **_as_json({"name": bound.name, "value": bound.value, "is_vacuous": bound.is_vacuous}),
        "terms": _as_json(bound.terms),
        "quantities": _as_json(bound.quantities),
        "status": bound.status,
        "notes": list(bound.notes),
    }


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinities, so they become the text that `float` reads."""
    return {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
