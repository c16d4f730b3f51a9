"""The one ascent loop. Every gradient attack, in training and in evaluation, plugs into it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from losses.classification import attackers_loss, cross_entropy
from losses.transport import transport_cost
from threat.box import Box
from threat.norms import L2, Ball

Forward = Callable[[tf.Tensor, Any], tf.Tensor]
"""From inputs and the iteration's number (which picks dropout masks) to logits."""

Loss = Callable[[tf.Tensor], tf.Tensor]
"""From logits to the value to raise, for each row."""

# A power of two changes nothing in float32, and keeps float16 gradients from underflowing.
_GRADIENT_SCALE = 128.0


class Probe(NamedTuple):
    """What one forward and one backward pass tell about the point `z` at iteration `t`."""

    t: tf.Tensor
    z: tf.Tensor
    logits: tf.Tensor
    value: tf.Tensor
    gradient: tf.Tensor


Move = Callable[[Probe, Any], tuple[tf.Tensor, Any]]
"""From a probe and the rule's memory to the next point and the next memory."""


def probe(forward: Forward, loss: Loss, z: tf.Tensor, t: Any = 0) -> Probe:
    """Only the input is watched: by Danskin's theorem the weights need no gradient here."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(z)
        logits = forward(z, t)
        value = loss(logits)
        total = _GRADIENT_SCALE * tf.reduce_sum(value)
    gradient = tape.gradient(total, z, unconnected_gradients="zero") / _GRADIENT_SCALE
    found = tf.cast(t, tf.float32), z, logits, value, gradient
    return Probe(*map(tf.stop_gradient, found))


def ascend(
    forward: Forward,
    loss: Loss,
    move: Move,
    start: tf.Tensor,
    steps: int | tf.Tensor,
    memory: Any = (),
    first: Probe | None = None,
) -> tuple[tf.Tensor, Any]:
    """Probes and moves `steps` times. Returns the last point and the memory, as constants.

    A caller that has already probed `start` passes that as `first`, and saves a pass.
    """

    def iterate(t: tf.Tensor, z: tf.Tensor, memory: Any) -> tuple[tf.Tensor, tf.Tensor, Any]:
        moved, memory = move(probe(forward, loss, z, t), memory)
        return t + 1, tf.ensure_shape(moved, z.shape), memory

    done = 0
    if first is not None and steps != 0:
        (start, memory), done = move(first, memory), 1
    z = start
    if tf.is_tensor(steps) or steps > done:  # A loop that never runs would still be traced.
        _, z, memory = tf.while_loop(
            lambda t, *_: t < steps, iterate, (done, z, memory), parallel_iterations=1
        )
    return tf.stop_gradient(z), tf.nest.map_structure(tf.stop_gradient, memory)


class WassersteinAdversary(NamedTuple):
    """Moves an input at a penalty of `gamma/2 ||z - x||^2`, and no farther than a `leash`."""

    gamma: tf.Tensor | float
    kappa: float
    steps: int
    box: Box
    leash: float | None = None
    target: int | None = None

    def ascend(
        self, forward: Forward, x: tf.Tensor, labels: tf.Tensor, first: Probe | None = None
    ) -> tf.Tensor:
        """Eq. A.2 of Najafi et al.: from `z = x`, in steps of `kappa / (gamma (t + 1))`."""

        def move(at: Probe, memory: Any) -> tuple[tf.Tensor, Any]:
            rate = self.kappa / (at.t + 1)
            z = at.z + (rate / self.gamma) * at.gradient - rate * (at.z - x)
            if self.leash is None:
                return self.box.clip(z, x), memory
            return Ball(x, self.leash, L2, self.box).project(z), memory

        loss = functools.partial(attackers_loss, labels=labels, target=self.target)
        return ascend(forward, loss, move, x, self.steps, first=first)[0]

    def phi(self, forward: Forward, z: tf.Tensor, x: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """`l(z, y) - gamma/2 ||z - x||^2`, at the end `z` of an ascent."""
        return cross_entropy(forward(z, self.steps), labels) - self.gamma * transport_cost(z, x)
