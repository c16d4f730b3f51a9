"""The norms. Training, attacks, certificates and reports know one only through `Norm`."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from core.ranges import Rule, one_of
from threat.box import Box
from threat.rows import masked, row_sum, unit_length


class Ball(NamedTuple):
    """The points in `box` within `radius` of each row of `x`."""

    x: tf.Tensor
    radius: Any
    norm: "Norm"
    box: Box

    def project(self, z: tf.Tensor) -> tf.Tensor:
        return self.norm.project(self, z)

    def direction(self, z: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        return self.norm.steepest_step(self, z, gradient)

    def farthest(self, gradient: tf.Tensor) -> tf.Tensor:
        return self.norm.farthest(self, gradient)


class Norm(abc.ABC):
    """A p-norm. A new one is a subclass under `@register`, with `order` as its p."""

    name: str
    label: str
    order: float

    @abc.abstractmethod
    def project(self, ball: Ball, z: tf.Tensor) -> tf.Tensor:
        """The point of the ball nearest to `z`. It may fall just inside."""

    @abc.abstractmethod
    def steepest_step(self, ball: Ball, z: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        """The steepest step from `z`, scaled so that what the box does not block has length 1."""

    @abc.abstractmethod
    def random_start(self, ball: Ball, noise: Callable[[str], tf.Tensor]) -> tf.Tensor:
        """An offset for training. `noise` draws "uniform" or "normal" numbers shaped like `x`."""

    def farthest(self, ball: Ball, gradient: tf.Tensor) -> tf.Tensor:
        """The point of the ball that maximises `gradient . z`, or one close to it."""
        return self.project(ball, ball.x + ball.radius * ball.direction(ball.x, gradient))

    @property
    def dual(self) -> float:
        return dual(self.order)

    def diagonal(self, features: int) -> float:
        """The length of the unit cube's diagonal."""
        return features ** (1 / self.order)

    def in_l2(self, features: int) -> float:
        """An l2 radius about as hard as 1 in this norm: in l-inf, half the way to a corner."""
        corner = features ** (1 / 2 - 1 / self.order)
        return min(max(corner / 2, 1), 2 * corner)


NORMS: dict[str, Norm] = {}


def register(kind: type[Norm]) -> type[Norm]:
    NORMS[kind.name] = kind()
    return kind


def norm_named(name: str, flag: str = "norm") -> Norm:
    return NORMS[one_of(*NORMS).check(flag, name)]


def dual(p: float) -> float:
    """The q with 1/p + 1/q = 1."""
    is_norm = Rule("1 or more, or inf", lambda p: p >= 1)
    return math.inf if is_norm.check("p", p) == 1 else 1 / (1 - 1 / p)


@register
class _Linf(Norm):
    name, label, order = "linf", "l-inf", math.inf

    def project(self, ball: Ball, z: tf.Tensor) -> tf.Tensor:
        inside = tf.minimum(tf.maximum(z, ball.x - ball.radius), ball.x + ball.radius)
        return ball.box.clip(inside, ball.x)

    def steepest_step(self, ball: Ball, z: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        return tf.sign(gradient)

    def random_start(self, ball: Ball, noise: Callable[[str], tf.Tensor]) -> tf.Tensor:
        return ball.radius * noise("uniform")


@register
class _L2(Norm):
    name, label, order = "l2", "l2", 2

    def project(self, ball: Ball, z: tf.Tensor) -> tf.Tensor:
        return self._along(ball, z - ball.x, first=1.0, longest=1.0, rounds=3)

    def steepest_step(self, ball: Ball, z: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        low, high = ball.box.limits(ball.x)
        heading = unit_length(gradient)
        free = masked(heading, ((heading > 0) & (z < high)) | ((heading < 0) & (z > low)))
        return heading * tf.math.rsqrt(tf.maximum(row_sum(tf.square(free)), 1e-4))

    def random_start(self, ball: Ball, noise: Callable[[str], tf.Tensor]) -> tf.Tensor:
        return ball.radius / 2 * unit_length(noise("normal"))

    def farthest(self, ball: Ball, gradient: tf.Tensor) -> tf.Tensor:
        return self._along(ball, unit_length(gradient), first=0.0, longest=1e15, rounds=24)

    def _along(
        self, ball: Ball, heading: tf.Tensor, first: float, longest: float, rounds: int
    ) -> tf.Tensor:
        """`clip(x + t * heading)` for the largest `t <= longest` that stays in the l2 ball.

        Scaling first and clipping after would throw away the length that the box cuts off.
        The squared distance is concave and piecewise linear in t^2, so Newton's method
        lands inside the ball from any `first` guess, and then climbs to the radius from below.
        """
        low, high = ball.box.limits(ball.x)
        room = tf.square(masked(high - ball.x, heading > 0) + masked(low - ball.x, heading <= 0))
        pace = tf.square(heading)

        def newton(t_squared: tf.Tensor) -> tuple[tf.Tensor]:
            reach = t_squared * pace
            spare = tf.square(ball.radius) - row_sum(tf.minimum(reach, room))
            slope = tf.maximum(row_sum(masked(pace, reach < room)), 1e-30)
            return (tf.clip_by_value(t_squared + spare / slope, 0.0, longest**2),)

        # Unrolled, these rounds would take longer to trace than a small attack takes to run.
        start = newton(tf.constant(first**2))
        (t_squared,) = tf.while_loop(
            lambda _: True,
            newton,
            start,
            shape_invariants=(tf.TensorShape([None, *[1] * (len(heading.shape) - 1)]),),
            maximum_iterations=rounds - 1,
        )
        return ball.box.clip(ball.x + tf.sqrt(t_squared) * heading, ball.x)


LINF, L2 = NORMS["linf"], NORMS["l2"]
