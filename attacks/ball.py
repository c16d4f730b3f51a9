"""The geometry of a threat: a norm ball around each input, cut by the box."""

import dataclasses

import tensorflow as tf

from attacks.box import Box
from losses.transport import row_max, row_sum


def unit_length(vectors: tf.Tensor) -> tf.Tensor:
    """Each row scaled to l2 length 1; a zero row stays zero."""
    # Dividing by the largest entry first keeps the squares of tiny entries from vanishing.
    scaled = tf.math.divide_no_nan(vectors, row_max(tf.abs(vectors)))
    return tf.math.divide_no_nan(scaled, tf.sqrt(row_sum(tf.square(scaled))))


@dataclasses.dataclass(frozen=True)
class Ball:
    """The points in `box` within `radius` of each row of `x`, in the norm "linf" or "l2"."""

    x: tf.Tensor
    radius: tf.Tensor | float
    norm: str
    box: Box

    def project(self, z: tf.Tensor) -> tf.Tensor:
        """The point of the ball nearest to `z`; in l2 it may fall just inside."""
        if self.norm == "linf":
            inside = tf.minimum(tf.maximum(z, self.x - self.radius), self.x + self.radius)
            return self.box.clip(inside, self.x)
        return self._along(z - self.x, first=1.0, longest=1.0, rounds=3)

    def direction(self, z: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        """The steepest step from `z`, scaled so that what the box does not block has length 1."""
        if self.norm == "linf":
            return tf.sign(gradient)
        low, high = self.box.limits(self.x)
        heading = unit_length(gradient)
        free = tf.where(tf.where(heading > 0, z >= high, z <= low), 0.0, heading)
        return heading * tf.math.rsqrt(tf.maximum(row_sum(tf.square(free)), 1e-4))

    def farthest(self, gradient: tf.Tensor) -> tf.Tensor:
        """The point of the ball that maximises the linear function `gradient . z`."""
        if self.norm == "linf":
            return self.box.clip(self.x + self.radius * tf.sign(gradient), self.x)
        return self._along(unit_length(gradient), first=0.0, longest=1e15, rounds=24)

    def _along(self, heading: tf.Tensor, first: float, longest: float, rounds: int) -> tf.Tensor:
        """`clip(x + t * heading)` for the largest `t <= longest` that stays in the l2 ball.

        Scaling first and clipping after would throw away the length that the box cuts off.
        The squared distance is concave and piecewise linear in t^2, so Newton's method
        lands inside the ball from any `first` guess, and then climbs to the radius from below.
        """
        low, high = self.box.limits(self.x)
        room = tf.square(tf.where(heading > 0, high - self.x, low - self.x))
        pace = tf.square(heading)

        def newton(t_squared: tf.Tensor) -> tuple[tf.Tensor]:
            reach = t_squared * pace
            spare = tf.square(self.radius) - row_sum(tf.minimum(reach, room))
            slope = tf.maximum(row_sum(tf.where(reach < room, pace, 0.0)), 1e-30)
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
        return self.box.clip(self.x + tf.sqrt(t_squared) * heading, self.x)
