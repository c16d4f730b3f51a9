"""FGSM (Goodfellow et al., 2015) and projected gradient descent (Madry et al., 2018)."""

import math
from typing import Any

import tensorflow as tf

from attacks.ascent import Loss, Move, Probe
from attacks.worst_case import Found, Problem
from threat.norms import Ball


def fgsm(problem: Problem, loss: Loss) -> Found:
    """One step, to the point of the ball that is worst for the linearised loss."""
    return problem.search(loss, projected_steps(problem.ball, 0.0), problem.ball.x, steps=0)


def pgd(
    problem: Problem,
    loss: Loss,
    start: tf.Tensor,
    steps: int | tf.Tensor,
    first_size: Any,
    last_size: Any,
) -> Found:
    """Steepest steps whose size, in radii, goes from the first to the last along a cosine."""

    def move(at: Probe, memory: Any) -> tuple[tf.Tensor, Any]:
        left = (1 + tf.cos(math.pi * at.t / tf.cast(steps, tf.float32))) / 2
        size = (last_size + (first_size - last_size) * left) * problem.ball.radius
        return projected_steps(problem.ball, size)(at, memory)

    return problem.search(loss, move, start, steps)


def projected_steps(ball: Ball, size: Any) -> Move:
    """The rule that takes a steepest step of this size and projects it back."""
    return lambda at, memory: (
        ball.project(at.z + size * ball.direction(at.z, at.gradient)),
        memory,
    )
