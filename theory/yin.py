"""Theorems 2 to 6 and 8 of Yin, Ramchandran and Bartlett (2019), as numbers for one model.

The theorems are about classes without biases whose norm limits are fixed before the data is
seen. Biases become the weights of a constant input and of constant hidden units. Limits that
the caller did not fix are the model's norms rounded up to powers of two, and the confidence
pays for having picked one of all those classes.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from certificates.sdp import lemma_1_bound
from core.errors import InputError
from core.ranges import NOT_NEGATIVE, POSITIVE, Rule
from graph.builder import NotCertifiable
from graph.stack import Stack, run_stack
from losses.classification import margin as margin_operator
from losses.classification import ramp_loss
from theory.bound import Bound
from theory.rademacher import LOWER_CONSTANT, linear_complexities, mean_signed_norm
from threat.norms import dual

PROBABILITY = Rule("between 0 and 1", lambda value: 0 < value < 1)

_BIASES = "Biases are folded in as the weights of a constant input."
_PICKED = (
    "Norm limits are the model's, rounded up to powers of two; a union bound lowers delta to "
    "pay for that."
)
_SAMPLE = "The rows must be independent draws, and the margin must be fixed in advance."
_MOST_FOR_A_FULL_SVD = 2**22


def linear_complexity_bound(
    stack: Stack, x: np.ndarray, y: np.ndarray, epsilon: float, p: float
) -> Bound:
    """Theorem 2, for the model's first class against the others."""
    (matrix,) = _linear_matrices(stack)
    limit = float(np.linalg.norm(matrix[0] - matrix[1:].mean(axis=0), p)) or 1.0
    found = linear_complexities(_with_constant(x), y == 0, epsilon, p, weight_limit=limit)
    return Bound(
        f"Yin, Theorem 2 (p = {p:g}): upper side of the adversarial Rademacher complexity",
        {
            "natural complexity": found.natural,
            "epsilon W d^(1/q) / sqrt(n)": found.upper - found.natural,
        },
        {
            "adversarial complexity": found.adversarial,
            "lower side": found.lower,
            "W": limit,
            "n": len(x),
        },
        ("The theorem is about two classes: this is the first against the rest.", _BIASES),
        vacuous_from=math.inf,
    )


def linear_margin_bound(
    stack: Stack,
    x: np.ndarray,
    y: np.ndarray,
    epsilon: float | None,
    p: float = 2.0,
    margin: float = 1.0,
    delta: float = 0.05,
    weight_limit: float | None = None,
) -> Bound:
    """Theorem 3 on the clean error if `epsilon` is None, else Theorem 4 on the l-inf error."""
    (matrix,), rows, q = _linear_matrices(stack), _with_constant(x), dual(p)
    (count, dimension), classes = rows.shape, len(matrix)
    norm = float(np.linalg.norm(matrix, p, axis=1).max())
    limit, share = _limit(norm) if weight_limit is None else (weight_limit, 1.0)
    if norm > limit:
        raise InputError(f"The model's norm is {norm:.4g}, so it is outside weight_limit={limit}.")
    scale = limit * classes / POSITIVE.check("margin", margin)
    logits = rows @ matrix.T
    if epsilon is None:
        name, terms = "Theorem 3", {"complexity": 4 * scale / count * mean_signed_norm(rows, q)}
    else:
        NOT_NEGATIVE.check("epsilon", epsilon)
        distances = np.array([np.abs(matrix - row)[:, :-1].sum(axis=1) for row in matrix])
        logits = logits + epsilon * distances[y]
        by_class = sum(mean_signed_norm(rows[y == label], q) for label in np.unique(y))
        reach = epsilon * math.sqrt(classes / count) * dimension ** (1 / q)
        name = "Theorem 4"
        terms = {
            "complexity of the data": 2 * scale * by_class / count,
            "complexity of the adversary": 2 * scale * reach,
        }
    margins = np.asarray(margin_operator(logits, y))
    return Bound(
        f"Yin, {name} (p = {p:g}): {'clean' if epsilon is None else 'robust'} error",
        {
            "rows within the margin": np.mean(margins <= margin).item(),
            **terms,
            "confidence": _confidence(delta, share, count),
        },
        {
            "ramp loss": _mean_ramp(margins, margin),
            "norm": norm,
            "W": limit,
            "margin": margin,
            "n": count,
            "delta": delta,
        },
        (_SAMPLE, _BIASES, *[_PICKED] * (weight_limit is None)),
    )


def spectral_complexity_bound(stack: Stack, x: np.ndarray, margin: float = 1.0) -> Bound:
    """Theorem 5 (Bartlett, Foster and Telgarsky): the natural complexity of a ReLU network."""
    matrices, rows = _matrices(stack), _with_constant(x)
    spectral, by_rows = [_spectral_norm(m) for m in matrices], [_row_norm_sum(m) for m in matrices]
    return Bound(
        "Yin, Theorem 5: natural Rademacher complexity, from above",
        _covering_terms(26, rows, matrices, spectral, by_rows),
        {
            f"{symbol}{i + 1}": v
            for symbol, values in (("s", spectral), ("b", by_rows))
            for i, v in enumerate(values)
        }
        | {"n": len(rows)},
        (
            f"It holds for each logit. From half the margin ({margin:g}) up, any error bound "
            "built on it exceeds 1.",
            _BIASES,
        ),
        vacuous_from=margin / 2,
    )


def adversarial_complexity_floor(
    stack: Stack, x: np.ndarray, y: np.ndarray, epsilon: float
) -> Bound:
    """Theorem 6: a lower bound for networks whose spectral norms multiply to this one's."""
    product = math.prod(map(_spectral_norm, _matrices(stack)))
    rows = x.reshape(len(x), -1).astype(np.float64)
    count, dimension = rows.shape
    # relu(t) - relu(-t) makes a linear function of norm W at a product of 2W. Of Theorem 2's
    # two lower sides the first is at least W ||X|| / (n sqrt 2); their weighted mean gives c.
    limit, constant = product / 2, 2 / 3 * LOWER_CONSTANT / 2
    linear = linear_complexities(rows, y == y[0], epsilon, weight_limit=limit or 1.0)
    return Bound(
        "Yin, Theorem 6: adversarial Rademacher complexity, from below",
        {
            "c r ||X|| / n": constant * product * float(np.linalg.norm(rows)) / count,
            "c r epsilon sqrt(d / n)": constant * product * epsilon * math.sqrt(dimension / count),
        },
        {
            "complexity of the linear subclass": linear.adversarial,
            "r": product,
            "c": constant,
            "n": count,
        },
        ("No bound by the product of spectral norms can go below this.", _BIASES),
        vacuous_from=math.inf,
    )


def sdp_margin_bound(
    stack: Stack,
    x: np.ndarray,
    y: np.ndarray,
    epsilon: float,
    margin: float = 1.0,
    delta: float = 0.05,
) -> Bound:
    """Theorem 8: the robust error of a network with one hidden layer, through Lemma 1."""
    if len(stack) != 2:
        raise NotCertifiable("Theorem 8 is about networks with one hidden ReLU layer.")
    NOT_NEGATIVE.check("epsilon", epsilon)
    POSITIVE.check("margin", margin)
    first, second = (m.toarray() if sparse.issparse(m) else m for m in _matrices(stack))
    rows = _with_constant(x)
    norms = {
        "s1": _spectral_norm(first),
        "s2": _spectral_norm(second),
        "b1": np.abs(first).sum().item(),
        "b2": _row_norm_sum(second),
    }
    (s1, s2, b1, b2), shares = zip(*map(_limit, norms.values()), strict=True)
    surrogate = epsilon / 2 * lemma_1_bound(first, second)
    margins = np.asarray(margin_operator(run_stack(stack, x), y)) - surrogate
    covering = _covering_terms(60, rows, [first, second], [s1, s2], [b1, b2])
    return Bound(
        "Yin, Theorem 8: robust error",
        {
            "rows within the margin": np.mean(~(margins > margin)).item(),
            "complexity of the data": sum(covering.values()) / margin,
            "complexity of the adversary": 2 * epsilon * b1 * b2 / math.sqrt(len(rows)) / margin,
            "confidence": _confidence(delta, math.prod(shares), len(rows)),
        },
        {
            "ramp loss": _mean_ramp(margins, margin),
            "Lemma 1's surrogate": surrogate,
            **norms,
            "margin": margin,
            "n": len(rows),
            "delta": delta,
        },
        (_SAMPLE, _BIASES, _PICKED),
    )


def _mean_ramp(margins: np.ndarray, margin: float) -> float:
    return float(np.mean(ramp_loss(margins, margin)))


def _covering_terms(
    constant: float, rows: np.ndarray, matrices: list[Any], spectral: list[float], sums: list[float]
) -> dict[str, float]:
    count, width = len(rows), max(max(matrix.shape) for matrix in matrices)
    spread = sum((b / s) ** (2 / 3) for b, s in zip(sums, spectral, strict=True) if s) ** 1.5
    size = float(np.linalg.norm(rows)) * math.prod(spectral) * spread
    return {
        "4 / n^(3/2)": 4 / count**1.5,
        "covering numbers": constant * math.log(count) * math.log(2 * width) / count * size,
    }


def _limit(norm: float) -> tuple[float, float]:
    """The next power of two, and its share of delta. Over all powers the shares sum to under 1."""
    power = math.ceil(math.log2(max(norm, 2.0**-40)))
    return 2.0**power, 1 / (2 * (abs(power) + 1) * (abs(power) + 2))


def _confidence(delta: float, share: float, count: int) -> float:
    return 3 * math.sqrt(math.log(2 / (PROBABILITY.check("delta", delta) * share)) / (2 * count))


def _with_constant(x: np.ndarray) -> np.ndarray:
    return np.hstack([x.reshape(len(x), -1).astype(np.float64), np.ones((len(x), 1))])


def _linear_matrices(stack: Stack) -> list[np.ndarray]:
    if len(stack) > 1:
        raise NotCertifiable("Theorems 2 to 4 are about linear models, and this is none.")
    return _matrices(stack)


def _matrices(stack: Stack) -> list[Any]:
    """The bias-free network that computes the same from inputs with a constant appended."""
    hidden = [
        sparse.block_array(
            [[sparse.csr_array(m.matrix), m.bias[:, None]], [None, np.ones((1, 1))]], format="csr"
        )
        for m in stack[:-1]
    ]
    return [*hidden, np.hstack([stack[-1].dense, stack[-1].bias[:, None]])]


def _spectral_norm(matrix: Any) -> float:
    if math.prod(matrix.shape) > _MOST_FOR_A_FULL_SVD and min(matrix.shape) > 1:
        return float(svds(matrix, k=1, return_singular_vectors=False, random_state=0)[0])
    return float(np.linalg.norm(sparse.csr_array(matrix).toarray(), 2))


def _row_norm_sum(matrix: Any) -> float:
    """The (2, 1) norm of the transpose."""
    return float(np.sqrt((matrix * matrix).sum(axis=1)).sum())
