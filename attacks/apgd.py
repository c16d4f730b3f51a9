"""Auto-PGD (Croce and Hein, ICML 2020, Algorithm 1): PGD with momentum and no step size to pick."""

from typing import NamedTuple

import tensorflow as tf

from attacks.ascent import Loss, Probe
from attacks.worst_case import Found, Problem
from threat.rows import per_row

_MOMENTUM = 0.25  # 1 - alpha in the paper.
_LEAST_GAINS = 0.75  # rho in the paper.


class _Memory(NamedTuple):
    previous_z: tf.Tensor
    previous_value: tf.Tensor
    best_z: tf.Tensor
    best_gradient: tf.Tensor
    best_value: tf.Tensor
    size: tf.Tensor
    gains: tf.Tensor  # Steps since the last checkpoint that raised the loss.
    value_to_beat: tf.Tensor  # The best at the last checkpoint, or -inf if the size fell there.


def apgd(problem: Problem, loss: Loss, start: tf.Tensor, steps: int) -> Found:
    """At each checkpoint, a row that has stalled halves its step and returns to its best point."""
    ball, windows = problem.ball, tf.constant(checkpoint_windows(steps), tf.float32)

    def move(at: Probe, past: _Memory) -> tuple[tf.Tensor, _Memory]:
        def pick(rows: tf.Tensor, these: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
            return tf.where(per_row(rows, these), these, others)

        is_best = at.value > past.best_value
        best_z = pick(is_best, at.z, past.best_z)
        best_value = pick(is_best, at.value, past.best_value)
        best_gradient = pick(is_best, at.gradient, past.best_gradient)
        gains = past.gains + tf.cast((at.value > past.previous_value) & (at.t > 0), tf.float32)

        window = tf.gather(windows, tf.cast(at.t, tf.int32))
        has_stalled = (gains < _LEAST_GAINS * window) | (best_value <= past.value_to_beat)
        halves = (window > 0) & has_stalled
        size = tf.where(halves, past.size / 2, past.size)
        z, gradient = pick(halves, best_z, at.z), pick(halves, best_gradient, at.gradient)

        plain = ball.project(z + per_row(size, z) * ball.direction(z, gradient))
        momentum = tf.where(at.t > 0, _MOMENTUM, 0.0)
        moved = ball.project(z + (1 - momentum) * (plain - z) + momentum * (z - past.previous_z))
        to_beat = tf.where(halves, tf.float32.min, best_value)
        return moved, _Memory(
            z,
            at.value,
            best_z,
            best_gradient,
            best_value,
            size,
            gains=tf.where(window > 0, 0.0, gains),
            value_to_beat=tf.where((window > 0) | (at.t == 0), to_beat, past.value_to_beat),
        )

    zeros = tf.zeros_like(problem.labels, tf.float32)
    lowest = zeros + tf.float32.min
    memory = _Memory(
        start, lowest, start, tf.zeros_like(start), lowest, zeros + 2 * ball.radius, zeros, lowest
    )
    return problem.search(loss, move, start, steps, memory)


def checkpoint_windows(steps: int) -> list[int]:
    """For each step, 0, or at a checkpoint the number of steps since the one before."""
    windows, last, percent, gap = [0] * steps, 0, 22, 22
    while (checkpoint := -(-percent * steps // 100)) < steps:
        if checkpoint > last:
            windows[checkpoint], last = checkpoint - last, checkpoint
        gap = max(gap - 3, 6)
        percent += gap
    return windows
