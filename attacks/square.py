"""The Square attack (Andriushchenko, Croce, Flammarion and Hein, ECCV 2020). It needs no gradient.

A random search: each query changes one square window, and the change is kept if the margin
falls. An input that is not an image is treated as a strip one pixel high.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from attacks.worst_case import Found, Problem
from threat.norms import LINF, Ball
from threat.rows import row_sum, unit_length

_FIRST_SHARE = 0.8  # Of the pixels, in the first windows. The paper's choice for robust models.
_HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000]) / 10_000
_ROUNDING = 1e-3
DICE = 8
"""Uniform numbers that each row needs for each query."""


class _Search(NamedTuple):
    first: Callable[..., tf.Tensor]
    propose: Callable[..., tf.Tensor]
    least_side: int


def square_start(ball: Ball, noise: tf.Tensor) -> tf.Tensor:
    """The paper's first point. `noise` is shaped like the inputs, in [-1, 1]."""
    pattern = _search_in(ball).first(tf.sign(_as_image(noise)))
    return ball.x + ball.radius * tf.reshape(pattern, tf.shape(ball.x))


def square(problem: Problem, start: tf.Tensor, dice: tf.Tensor) -> Found:
    """`dice` is (rows, queries, DICE), in [0, 1)."""
    ball, queries = problem.ball, tf.shape(dice)[1]
    grid, (_, propose, least_side) = _as_image(start).shape[1:], _search_in(ball)

    def judged(offset: tf.Tensor) -> Found:
        return problem.judge(ball.project(ball.x + tf.reshape(offset, tf.shape(ball.x))))

    def query(t: tf.Tensor, best: Found) -> tuple[tf.Tensor, Found]:
        halvings = tf.reduce_sum(tf.cast(t / queries > _HALVINGS, tf.float32))
        sides = _window_sides(_FIRST_SHARE * 0.5**halvings, grid, least_side)
        offset = propose(_as_image(best.z - ball.x), ball, sides, dice[:, t])
        best = best.or_worse(judged(offset))
        return t + 1, Found(
            tf.ensure_shape(best.z, ball.x.shape), tf.ensure_shape(best.score, [None])
        )

    return tf.while_loop(
        lambda t, best: (t < queries) & tf.reduce_any(best.score >= 0),
        query,
        (0, problem.judge(ball.project(start))),
    )[1]


def _search_in(ball: Ball) -> _Search:
    """The paper has a search for l-inf and one for l2. Projected, the second serves any norm."""
    if ball.norm is LINF:
        return _Search(_stripes, _linf_proposal, 1)
    return _Search(_tiles, _l2_proposal, 3)


def _as_image(values: tf.Tensor) -> tf.Tensor:
    shape = tuple(values.shape[1:])
    return tf.reshape(values, [-1, *(shape if len(shape) == 3 else (1, math.prod(shape), 1))])


def _window_sides(share: tf.Tensor, grid: tuple[int, ...], least: int) -> tf.Tensor:
    area = share * grid[0] * grid[1]
    side = tf.round(area if grid[0] == 1 else tf.sqrt(area))
    return tf.minimum(tf.maximum(side, least), np.array(grid[:2], np.float32))


def _places(offset: tf.Tensor, sides: tf.Tensor, dice: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each pixel's row and column, counted from the corner of a window that the dice place."""
    height, width = offset.shape[1:3]
    corner = tf.floor(dice * (np.array([height, width], np.float32) - sides + 1))[:, None, None, :]
    rows, columns = tf.range(float(height))[:, None, None], tf.range(float(width))[:, None]
    return rows - corner[..., :1], columns - corner[..., 1:]


def _inside(places: tuple[tf.Tensor, tf.Tensor], sides: tf.Tensor) -> tf.Tensor:
    rows, columns = places
    return ((rows >= 0) & (rows < sides[0])) & ((columns >= 0) & (columns < sides[1]))


def _channel_signs(die: tf.Tensor, channels: int) -> tf.Tensor:
    """The binary digits of one uniform number, as a sign for each channel."""
    digits = tf.floor(die[:, None] * np.float32(2.0 ** (1 + np.arange(channels) % 16))) % 2
    return (2 * digits - 1)[:, None, None, :]


def _linf_proposal(offset: tf.Tensor, ball: Ball, sides: tf.Tensor, dice: tf.Tensor) -> tf.Tensor:
    """Sets a window to a corner of the ball."""
    window = _inside(_places(offset, sides, dice[:, :2]), sides)
    rises = _channel_signs(dice[:, 2], offset.shape[-1]) > 0
    low, high = (_as_image(ball.project(ball.x + side * ball.radius) - ball.x) for side in (-1, 1))
    # A query that changes nothing is wasted: take the opposite corner then.
    moves = tf.abs(tf.where(rises, high, low) - offset) > _ROUNDING * ball.radius
    changes = row_sum(tf.cast(window & moves, tf.float32)) > 0
    return tf.where(window, tf.where(tf.equal(rises, changes), high, low), offset)


def _l2_proposal(offset: tf.Tensor, ball: Ball, sides: tf.Tensor, dice: tf.Tensor) -> tf.Tensor:
    """Moves the length in a second window, and any that is unused, into a bump in the first."""
    places, channels = _places(offset, sides, dice[:, :2]), offset.shape[-1]
    first = _inside(places, sides)
    both = first | _inside(_places(offset, sides, dice[:, 3:5]), sides)

    def squares(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(values), axis=[1, 2], keepdims=True)

    def unit(values: tf.Tensor) -> tf.Tensor:
        return values * tf.math.rsqrt(squares(values) + 1e-20)

    upright = _dipole(*places, sides[0], sides[1])
    sideways = _dipole(*places[::-1], sides[1], sides[0])
    bump = tf.where(first, tf.where(dice[:, 5, None, None, None] < 0.5, upright, sideways), 0.0)
    pattern = unit(bump) * _channel_signs(dice[:, 2], channels) + unit(tf.where(first, offset, 0.0))
    unused = tf.nn.relu(tf.square(ball.radius) - row_sum(tf.square(offset))) / channels
    length = tf.sqrt(squares(tf.where(both, offset, 0.0)) + unused)
    return tf.where(both, length * unit(pattern), offset)


def _dipole(along: tf.Tensor, across: tf.Tensor, length: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Two peaks of opposite sign, one in each half of the window.

    The paper's rings of height `sum 1/j^2` are taken in their continuous form.
    """
    half = tf.floor(length / 2)
    is_first = along < half
    middle = tf.where(is_first, tf.floor(half / 2), half + tf.floor((length - half) / 2))
    ring = tf.maximum(tf.abs(along - middle), tf.abs(across - tf.floor(width / 2)))
    height = 1 / (ring + 0.6) - 1 / (tf.floor(tf.maximum(length, width) / 2) + 1.6)
    return tf.where(is_first, height, -height)


def _tiles(signs: tf.Tensor) -> tf.Tensor:
    """The l2 start: a five by five grid of bumps with random signs, of length 1 in all."""
    rows, columns = (np.arange(side) for side in signs.shape[1:3])
    tall, wide = max(len(rows) // 5, 1), max(len(columns) // 5, 1)
    tile_signs = tf.gather(
        tf.gather(signs, rows - rows % tall, axis=1), columns - columns % wide, axis=2
    )
    inside = (
        (rows % tall).astype(np.float32)[:, None, None],
        (columns % wide).astype(np.float32)[:, None],
    )
    return unit_length(tile_signs * _dipole(*inside, float(tall), float(wide)))


def _stripes(signs: tf.Tensor) -> tf.Tensor:
    return tf.broadcast_to(signs[:, :1], tf.shape(signs))
