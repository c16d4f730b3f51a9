"""Rademacher complexities of linear classifiers, with and without an l-inf adversary."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from core.errors import InputError
from core.ranges import NOT_NEGATIVE, POSITIVE, POSITIVE_COUNT
from threat.norms import dual

LOWER_CONSTANT = 1 / (2 * math.sqrt(2))
DRAWS = 500

_DRAWS_AT_ONCE = 50


class Complexities(NamedTuple):
    """Theorem 2 of Yin et al. says `lower <= adversarial <= upper`.

    Attributes:
        natural, adversarial: the two Rademacher complexities.
        lower, upper: the two sides of the theorem.

    Example:
        found = robustlab.linear_complexities(x, y % 2, epsilon=0.1)
        print(found.lower, found.adversarial, found.upper)
    """

    natural: float
    adversarial: float
    lower: float
    upper: float


def linear_complexities(
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float,
    p: float = 2.0,
    *,
    weight_limit: float = 1.0,
    draws: int = DRAWS,
    seed: int = 0,
) -> Complexities:
    """The Rademacher complexities of linear classifiers, by Monte Carlo, and Yin's Theorem 2.

    Both complexities use the same draws, each with its negative. With separate draws, noise alone
    could break the theorem's inequality.

    Args:
        x, y: the inputs, and labels of two classes.
        epsilon: the l-inf radius.
        p, weight_limit: the classifiers are those with `||w||_p <= weight_limit`.
        draws, seed: how many sign vectors are drawn, and their seed.

    Example:
        print(robustlab.linear_complexities(x, y % 2, epsilon=0.1, p=1))
    """
    rows, labels = np.asarray(x, np.float64).reshape(len(np.asarray(x)), -1), np.ravel(y)
    if len(labels) != len(rows) or len(np.unique(labels)) > 2:
        raise InputError(
            "Theorem 2 is about two classes: y must hold one of two labels for each row."
        )
    NOT_NEGATIVE.check("epsilon", epsilon)
    POSITIVE.check("weight_limit", weight_limit)
    q, (count, dimension) = dual(p), rows.shape
    signed = np.where(labels == labels.max(), 1, -1)[:, None] * rows
    natural, adversarial = [], []
    for signs in sign_draws(count, draws, seed):
        u, v = signs @ signed, epsilon * signs.sum(axis=1, keepdims=True)
        natural.append(np.linalg.norm(u, q, axis=1))
        adversarial.append((penalized_supremum(u, v, q) + penalized_supremum(u, -v, q)) / 2)
    plain, attacked = (
        weight_limit * np.concatenate(v).mean().item() / count for v in (natural, adversarial)
    )
    reach = epsilon * weight_limit * dimension ** (1 / q) / math.sqrt(count)
    return Complexities(plain, attacked, max(plain, LOWER_CONSTANT * reach), plain + reach)


def penalized_supremum(u: np.ndarray, v: np.ndarray | float, q: float) -> np.ndarray:
    """`sup <w, u> - v ||w||_1` over `||w||_p <= 1`, which is `||max(|u| - v, 0)||_q`.

    Eq. (10) of the paper prints `||u - v sgn u||_q`. That is too large wherever `v > |u_i|`:
    there the best weight is zero.
    """
    return np.linalg.norm(np.maximum(np.abs(u) - v, 0), q, axis=-1)


def mean_signed_norm(rows: np.ndarray, q: float, seed: int = 0) -> float:
    """`E ||sum_i sigma_i x_i||_q`, by Monte Carlo."""
    norms = [
        np.linalg.norm(signs @ rows, q, axis=1) for signs in sign_draws(len(rows), DRAWS, seed)
    ]
    return np.concatenate(norms).mean().item()


def sign_draws(count: int, draws: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    for done in range(0, POSITIVE_COUNT.check("draws", draws), _DRAWS_AT_ONCE):
        yield random.choice([-1.0, 1.0], (min(_DRAWS_AT_ONCE, draws - done), count))
