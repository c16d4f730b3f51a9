"""The projected gradient method of Najafi et al. (2019), as their supplement defines it."""

import math
from typing import Any

import tensorflow as tf

from attacks.ascent import Forward, Probe, ascend
from losses.classification import cross_entropy
from threat.norms import Ball
from threat.rows import row_sum, unit_length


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
