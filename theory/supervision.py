"""The theory in the supplement of Najafi et al. (2019), on tables of losses.

A table holds a loss for each (row, label). A set of models is a sequence of such tables.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from core.errors import InputError
from core.ranges import NOT_NEGATIVE, NUMBER
from data.labels import UNLABELED, as_labels
from losses.softmin import softmin
from theory.bound import Bound
from theory.rademacher import DRAWS, sign_draws
from theory.yin import PROBABILITY

_FARTHEST_LAMBDA = 1e9


def rho_lambda(phi: ArrayLike, y: ArrayLike, softmin_lambda: float) -> float:
    """`mean softmin_y phi(x, y) - mean phi(x, true y)` on held-out labelled rows (Definition C.2).

    Where it is not negative, the unlabelled term does not understate the true risk.

    Args:
        phi: the table from `adversarial_losses`.
        y: the labels of its rows.
        softmin_lambda: that of SSDRL's objective.

    Example:
        phi = robustlab.adversarial_losses(network, x, gamma=1)
        print(robustlab.rho_lambda(phi, y, softmin_lambda=-1))
    """
    (table,), labels = _tables([phi], y)
    soft = np.asarray(softmin(table, NUMBER.check("softmin_lambda", softmin_lambda)))
    return float(np.mean(soft - _at(table, labels)))


def least_safe_lambda(phi: ArrayLike, y: ArrayLike) -> float:
    """The least lambda at which `rho_lambda` is not negative (Eq. C.10). It may be infinite.

    For a set of models, take the largest of theirs.

    Args:
        phi: the table from `adversarial_losses`.
        y: the labels of its rows.

    Example:
        phi = robustlab.adversarial_losses(network, x, gamma=1)
        print(robustlab.least_safe_lambda(phi, y))
    """
    if rho_lambda(phi, y, -_FARTHEST_LAMBDA) >= 0 and rho_lambda(phi, y, -math.inf) >= 0:
        return -math.inf
    if rho_lambda(phi, y, _FARTHEST_LAMBDA) < 0:
        return math.inf
    if rho_lambda(phi, y, -_FARTHEST_LAMBDA) >= 0:
        return -_FARTHEST_LAMBDA
    end = math.asinh(_FARTHEST_LAMBDA)
    return math.sinh(brentq(lambda t: rho_lambda(phi, y, math.sinh(t)), -end, end))


def minimum_supervision_ratio(
    phis: Sequence[ArrayLike], y: ArrayLike, softmin_lambda: float, zeta: float = 0.0
) -> float:
    """The least labelled share that keeps the minimiser among the safe models (Definition C.4).

    The safe models are those with `rho_lambda >= 0`. GAP and Gamma are the least excess, among
    the others, of mean phi and of rho_lambda over the model with the least mean phi. This is the
    least eta in [0, 1] with `GAP + (1 - eta) min(Gamma, 0) >= zeta`, or 1 if there is none.

    Args:
        phis: for each model, the table from `adversarial_losses`.
        y: the labels of their rows.
        softmin_lambda: that of SSDRL's objective.
        zeta: the gap that the theorem asks for.

    Example:
        phi = robustlab.adversarial_losses(network, x, gamma=1)
        print(robustlab.minimum_supervision_ratio([phi], y, softmin_lambda=-1))
    """
    tables, labels = _tables(phis, y)
    risks = np.array([_at(table, labels).mean() for table in tables])
    rhos = np.array([rho_lambda(table, labels, softmin_lambda) for table in tables])
    unsafe, best = rhos < 0, risks.argmin()
    if not unsafe.any():
        return 0.0
    spare = risks[unsafe].min() - risks[best] - NOT_NEGATIVE.check("zeta", zeta)
    shortfall = rhos[best] - rhos[unsafe].min()
    if unsafe.all() or spare < 0:
        return 1.0
    return 0.0 if shortfall <= spare else float(1 - spare / shortfall)


def monge_complexity(
    worst_losses: Sequence[ArrayLike], y: ArrayLike, *, loss_bound: float = 1.0, seed: int = 0
) -> Bound:
    """The semi-supervised Monge complexity `eta g_l + (1 - eta) g_ul` of a finite set of models.

    `g_l` is the Rademacher complexity on the labelled rows. `g_ul` is that on the unlabelled rows,
    summed over the labels.

    Args:
        worst_losses: for each model, the table from `worst_ramp_losses`.
        y: the labels of their rows, with -1 for an unlabelled row.
        loss_bound: the largest value that the loss can take.
        seed: decides the sign vectors.

    Example:
        worst = robustlab.worst_ramp_losses(network, x, rho=0.1)
        print(robustlab.monge_complexity([worst], y))
    """
    tables, labels = _tables(worst_losses, y, may_be_unlabeled=True)
    is_labeled, classes = labels != UNLABELED, tables.shape[-1]
    eta = is_labeled.mean().item()
    labeled = _complexity(np.array([_at(table, labels)[is_labeled] for table in tables]), seed)
    unlabeled = sum(_complexity(tables[:, ~is_labeled, label], seed) for label in range(classes))

    def massart(count: int) -> float:
        return loss_bound * math.sqrt(2 * math.log(len(tables)) / count) if count else 0.0

    labeled_rows, unlabeled_rows = int(is_labeled.sum()), int((~is_labeled).sum())
    limit = eta * massart(labeled_rows) + (1 - eta) * classes * massart(unlabeled_rows)
    return Bound(
        "Najafi, semi-supervised Monge complexity",
        {"eta g_l": eta * labeled, "(1 - eta) g_ul": (1 - eta) * unlabeled},
        {"Lemma E.3's upper bound": limit, "eta": eta, "models": len(tables)},
        ("A Monte Carlo estimate. Lemma E.3 is applied to Massart's bound for a finite set.",),
        vacuous_from=loss_bound / 2,
    )


def semi_supervised_bound(
    phis: np.ndarray,
    worst_losses: np.ndarray,
    y: np.ndarray,
    held_out: tuple[np.ndarray, np.ndarray],
    penalty: float,
    softmin_lambda: float,
    delta: float,
    is_from_above: bool = False,
) -> Bound:
    """Theorem 3 for a loss in [0, 1]. `penalty` is gamma * rho; `held_out` is phi and labels."""
    is_labeled = y != UNLABELED
    eta, complexity = is_labeled.mean().item(), monge_complexity(list(worst_losses), y)
    risks = [
        np.where(is_labeled, _at(phi, y), softmin(phi, softmin_lambda)).mean().item()
        for phi in phis
    ]
    deviation = math.sqrt(math.log(1 / PROBABILITY.check("delta", delta)) / (2 * len(y)))
    ratio = minimum_supervision_ratio(
        list(held_out[0]), held_out[1], softmin_lambda, 4 * (deviation + complexity.value)
    )
    holds = eta >= ratio
    return Bound(
        "Najafi, Theorem 3: the worst-case ramp loss of the best model of the set",
        {
            "gamma rho": penalty,
            "least empirical risk": min(risks),
            "confidence": 2 * deviation,
            "twice the Monge complexity": 2 * complexity.value,
        },
        {
            "minimum supervision ratio": ratio,
            **complexity.quantities,
            **complexity.terms,
            "best model": int(np.argmin(risks)) + 1,
            "lambda": softmin_lambda,
            "n": len(y),
            "delta": delta,
        },
        (
            "The labelled share eta reaches the minimum supervision ratio."
            if holds
            else (
                "The labelled share eta is below the minimum supervision ratio, so the theorem "
                "does not apply."
            ),
            "The set of models must be fixed before these rows are seen.",
            "Proved: a Lipschitz constant bounds each supremum from above. The complexity and "
            "the supervision ratio are those of these rows."
            if is_from_above
            else "An estimate: an attack gives each supremum from below.",
        ),
        vacuous_from=1.0 if holds else -math.inf,
        status="proved" if is_from_above else "estimate",
    )


def _complexity(losses: np.ndarray, seed: int) -> float:
    """`E sup_f mean_i sigma_i f_i`, each draw paired with its negative."""
    if not losses.shape[1]:
        return 0.0
    spreads = [
        np.ptp(signs @ losses.T, axis=1) / 2 for signs in sign_draws(losses.shape[1], DRAWS, seed)
    ]
    return np.concatenate(spreads).mean().item() / losses.shape[1]


def _at(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return table[np.arange(len(labels)), labels]


def _tables(
    tables: Sequence[ArrayLike], y: ArrayLike, may_be_unlabeled: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    stacked = np.asarray(tables, np.float64)
    if stacked.ndim != 3 or not stacked.size or not np.isfinite(stacked).all():
        raise InputError("Each table must hold a finite loss for every (row, label).")
    labels = as_labels(y, *stacked.shape[1:])
    if not may_be_unlabeled and np.any(labels == UNLABELED):
        raise InputError("This is estimated on held-out rows with labels, and y holds -1.")
    return stacked, labels
