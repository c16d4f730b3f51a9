"""The two attacks of Najafi et al. (2019), as their supplement defines them."""

import math
from typing import Any

import tensorflow as tf

from attacks.ascent import Forward, Probe, ascend
from attacks.ball import Ball, unit_length
from attacks.box import Box
from losses.classification import cross_entropy
from losses.transport import row_sum

PAPER_STEPS = 15  # Of either attack, in evaluation.
PAPER_GAMMAS = (20.0, 10.0, 5.0, 2.0, 1.0, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)


def wasserstein_ascent(
    forward: Forward,
    x: tf.Tensor,
    labels: tf.Tensor,
    gamma: tf.Tensor | float,
    kappa: float,
    steps: int,
    box: Box,
    first: Probe | None = None,
    leash: float | None = None,
) -> tf.Tensor:
    """The last iterate of an ascent on `l(z, y) - gamma/2 ||z - x||^2` from `z = x` (Eq. A.2).

    Step t has the size `kappa / (gamma (t + 1))`. With a `leash`, no input moves farther in l2.
    """

    def move(at: Probe, memory: Any) -> tuple[tf.Tensor, Any]:
        rate = kappa / (at.t + 1)
        z = at.z + (rate / gamma) * at.gradient - rate * (at.z - x)
        return box.clip(z, x) if leash is None else Ball(x, leash, "l2", box).project(z), memory

    return ascend(forward, lambda f: cross_entropy(f, labels), move, x, steps, first=first)[0]


def projected_gradient_method(
    forward: Forward, ball: Ball, labels: tf.Tensor, steps: int
) -> tf.Tensor:
    """The last of `steps` normalised l2 steps of `radius / log(steps)` on cross-entropy (Eq. A.3).

    It scales into the ball and then clips, as the paper's code does. That gives up some of
    the radius, so it serves to reproduce figures and not to measure robustness.
    """
    size = ball.radius / math.log(max(steps, math.e))

    def move(at: Probe, memory: Any) -> tuple[tf.Tensor, Any]:
        offset = at.z + size * unit_length(at.gradient) - ball.x
        length = tf.sqrt(row_sum(tf.square(offset)))
        shrink = tf.math.divide_no_nan(ball.radius, tf.maximum(length, ball.radius))
        return ball.box.clip(ball.x + shrink * offset, ball.x), memory

    return ascend(forward, lambda f: cross_entropy(f, labels), move, ball.x, steps)[0]
