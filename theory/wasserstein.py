"""The Wasserstein bound on the worst-case loss, and the tables of adversarial losses."""

import dataclasses
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax

from attacks.attacker import Attacker, Rows
from attacks.suite import PAPER_STEPS
from certificates.lipschitz import LipschitzVerifier
from losses.classification import margin as margin_operator
from losses.classification import ramp_loss
from losses.phi_bound import phi_bound

_RAMP_RADII, _RAMP_STEPS = 10, 20
_CELLS, _ROWS, _TABLE_ENTRIES = 32, 256, 2**16


@dataclasses.dataclass(frozen=True, repr=False)
class WassersteinBound:
    """A bound on some examples' mean cross-entropy, however they are moved.

    At a mean cost of rho, it is at most `gamma rho + mean phi` for every gamma. A distance r
    costs `r^2 / 2`. `at(rho)` gives the least of those values.

    Attributes:
        gammas, mean_phi: the lines whose lower envelope is the bound.
        is_proved: for each gamma, whether `mean_phi` is a proved upper bound. Otherwise an ascent
            found it from below, and the line is an estimate.
        costs, losses: the mean cost and loss that the attack at each gamma reached.

    Example:
        print(robustlab.wasserstein_bound(network, x, y, gammas=[0.3, 3]).at(0.5))
    """

    gammas: np.ndarray
    mean_phi: np.ndarray
    is_proved: np.ndarray
    costs: np.ndarray
    losses: np.ndarray

    def at(self, rho: ArrayLike, proved_only: bool = False) -> np.ndarray:
        """The bound at these costs. With `proved_only` it is infinite if no line is proved."""
        lines = np.multiply.outer(np.asarray(rho, float), self.gammas) + self.mean_phi
        return np.min(lines, axis=-1, initial=np.inf, where=self.is_proved | (not proved_only))

    def __repr__(self) -> str:
        rho = float(f"{np.median(self.costs):.2g}")
        kind = "proved" if self.at(rho, proved_only=True) == self.at(rho) else "estimate"
        return (
            f"However these examples are moved at a mean cost of {rho:g}, which is "
            f"{math.sqrt(2 * rho):.3g} in root mean square, their mean cross-entropy is at most "
            f"{self.at(rho):.4g} ({kind})."
        )


def wasserstein_lines(
    attacker: Attacker,
    rows: Rows,
    gammas: np.ndarray,
    kernel: np.ndarray | None,
    verifier: LipschitzVerifier | None = None,
) -> WassersteinBound:
    """`kernel` is the (classes, inputs) matrix of a linear model, for which phi can be proved.

    With a Lipschitz `verifier` it is proved for any model.
    """
    points = [rows.x, *(attacker.wasserstein(rows, gamma, PAPER_STEPS, 1.0).z for gamma in gammas)]
    losses, costs = np.array([loss_and_cost(attacker, rows, z) for z in points]).transpose(1, 0, 2)
    # Every point that any gamma found is a candidate for every other.
    phi = np.array([np.max(losses - gamma * costs, axis=0) for gamma in gammas])
    smoothness = (
        np.inf if kernel is None else np.linalg.norm(kernel - kernel.mean(axis=0), 2) ** 2 / 2
    )
    is_proved = gammas > smoothness
    for i in np.flatnonzero(is_proved):
        assert kernel is not None
        gain = _most_left_to_gain(
            attacker, rows, points[i + 1], kernel, gammas[i], gammas[i] - smoothness
        )
        phi[i] = np.maximum(phi[i], losses[i + 1] - gammas[i] * costs[i + 1] + gain)
    if verifier:
        phi, is_proved[:] = _phi_from_above(verifier, rows, gammas), True
    return WassersteinBound(
        gammas, phi.mean(axis=1), is_proved, costs[1:].mean(axis=1), losses[1:].mean(axis=1)
    )


def _from_above(verifier: LipschitzVerifier, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """The logits, their allowance for rounding, and the constants, in float64."""
    assert verifier.bound
    passes = (verifier.one_pass(piece) for piece in np.array_split(x, math.ceil(len(x) / _ROWS)))
    logits, allowance = (np.concatenate(parts, dtype=float) for parts in zip(*passes, strict=True))
    return logits, allowance, verifier.bound.constants.astype(float)


def _phi_from_above(verifier: LipschitzVerifier, rows: Rows, gammas: np.ndarray) -> np.ndarray:
    logits, allowance, constants = _from_above(verifier, rows.x)
    pieces = np.array_split(logits, math.ceil(logits.size / _TABLE_ENTRIES))
    tables = (
        np.concatenate([phi_bound(f, constants, g, cells=_CELLS)[0] for f in pieces])
        for g in gammas
    )
    return np.array([table[np.arange(len(rows)), rows.labels] for table in tables]) + allowance


def ramp_table_from_above(
    verifier: LipschitzVerifier, x: np.ndarray, gamma: float, margin: float
) -> np.ndarray:
    """phi under the ramp loss. Against each rival it is the top of a parabola."""
    (logits, allowance, by_label), columns = _from_above(verifier, x), []
    for label, constants in enumerate(by_label):
        margins = np.delete(logits[:, [label]] - logits - allowance[:, None], label, axis=1)
        slopes = np.delete(constants, label)
        t = np.clip(margins / slopes, 0, slopes / (margin * gamma))
        losses = np.minimum(1 - (margins - t * slopes) / margin, 1) - gamma * t**2 / 2
        columns.append(np.maximum(losses.max(axis=1), 0))
    return np.stack(columns, axis=1)


def _most_left_to_gain(
    attacker: Attacker,
    rows: Rows,
    z: np.ndarray,
    kernel: np.ndarray,
    gamma: float,
    concavity: float,
) -> np.ndarray:
    """By Lemma E.1 the objective is strongly concave, so it lies below a parabola through `z`."""
    residual = softmax(np.float64(attacker.logits(z)), axis=1) - np.eye(len(kernel))[rows.labels]
    gradient = (residual @ kernel).reshape(z.shape) - gamma * (np.float64(z) - rows.x)
    offset = np.clip(z + gradient / concavity, *attacker.threat.box.limits(rows.x, np.where)) - z
    return (gradient * offset - concavity / 2 * offset**2).reshape(len(z), -1).sum(axis=1)


def loss_and_cost(attacker: Attacker, rows: Rows, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cross-entropy at `z`, and the transport cost of getting there."""
    losses = -log_softmax(np.float64(attacker.logits(z)), axis=1)[np.arange(len(z)), rows.labels]
    return losses, np.sum(np.float64(z - rows.x).reshape(len(z), -1) ** 2, axis=1) / 2


def cross_entropy_table(
    attacker: Attacker, x: np.ndarray, gamma: float, kappa: float = 1.0
) -> np.ndarray:
    """phi for each (row, label), from below."""
    columns = []
    for label in range(attacker.classifier.classes):
        rows = Rows.untargeted(x, np.full(len(x), label))
        loss, cost = loss_and_cost(
            attacker, rows, attacker.wasserstein(rows, gamma, PAPER_STEPS, kappa).z
        )
        columns.append(np.maximum(loss - gamma * cost, loss_and_cost(attacker, rows, x)[0]))
    return np.stack(columns, axis=1)


def worst_ramp_table(attacker: Attacker, x: np.ndarray, radius: float, margin: float) -> np.ndarray:
    """The worst ramp loss found within an l2 radius. It is 1 but for the predicted label."""
    logits = attacker.logits(x)
    rows = Rows.untargeted(x, logits.argmax(axis=1))
    margins = np.minimum(
        margin_operator(logits, rows.labels), attacker.scouted_pgd(rows, radius, _RAMP_STEPS).score
    )
    table = np.ones(logits.shape)
    table[np.arange(len(x)), rows.labels] = ramp_loss(margins, margin)
    return table


def ramp_table(attacker: Attacker, x: np.ndarray, gamma: float, margin: float) -> np.ndarray:
    """phi under the ramp loss. Between two radii: the far one's loss at the near one's penalty."""
    radii = np.linspace(0, np.sqrt(2 / gamma), _RAMP_RADII + 1)
    steps = itertools.pairwise(radii)
    return np.max(
        [worst_ramp_table(attacker, x, far, margin) - gamma * near**2 / 2 for near, far in steps],
        axis=0,
    )
