"""The training adversary that keeps to a norm ball."""

import dataclasses
import functools

import tensorflow as tf

from attacks.ascent import Forward, Loss, ascend
from attacks.pgd import projected_steps
from core.choices import usual_step_size
from core.ranges import COUNT, NOT_NEGATIVE, POSITIVE, one_of
from losses.classification import attackers_loss
from models.base.step import Step
from threat.box import Box
from threat.norms import Ball, norm_named
from threat.threat import Threat

ASCENT_STEPS = 5

_NUDGE = 1e-3


@dataclasses.dataclass(frozen=True)
class BallAdversary:
    """Projected gradient ascent within `epsilon` of each input, for use in a `train_step`.

    `ascend(step, loss)` returns the worst inputs, where `loss` maps logits to a value for each row.

    Attributes:
        epsilon: the radius of the ball.
        norm: "linf" or "l2".
        steps: 1 is the fast mode, a single long step from a random start.
        step_size: in radii. The default is 2.5 / steps, and 1.25 for a single step.
        ramp_steps: the radius grows from 0 to `epsilon` over this many training steps.

    Example:
        adversary = robustlab.BallAdversary(epsilon=0.1, norm="linf", steps=5)
    """

    epsilon: float
    norm: str = "linf"
    steps: int = ASCENT_STEPS
    step_size: float | None = None
    ramp_steps: int = 0

    def __post_init__(self) -> None:
        NOT_NEGATIVE.check("epsilon", self.epsilon)
        norm_named(self.norm)
        COUNT.check("ascent_steps", self.steps)
        COUNT.check("ramp_steps", self.ramp_steps)
        POSITIVE.check_given("step_size", self.step_size)

    def ascend(
        self, step: Step, loss: Loss, start: str = "random", noise: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The last iterate of an ascent on `loss`, a function from logits to a value for each row.

        `start` is "random", or "clean" for a point next to the input: just far enough that a
        divergence from the clean prediction has a gradient. Then all passes keep the
        clean pass's dropout masks. `noise` takes the place of a draw by `step.noise`.

        With a target, the ascent is toward that class instead, and spares the rows that have it.
        """
        ball = self.ball(step)
        forward: Forward = step.forward
        draw = step.noise if noise is None else lambda _: noise
        if one_of("random", "clean").check("start", start) == "clean":
            offset, forward = _NUDGE * draw("normal"), lambda z, _: step.forward(z)
        else:
            offset = ball.norm.random_start(ball, draw)
        size = self.step_size or usual_step_size(self.steps)
        move = projected_steps(ball, size * ball.radius)
        start_point = ball.project(step.x + offset)
        if step.target is None:
            return ascend(forward, loss, move, start_point, self.steps)[0]
        labels = tf.where(step.is_labeled, step.labels, tf.argmax(step.clean_logits, -1, tf.int32))
        loss = functools.partial(attackers_loss, labels=labels, target=step.target)
        return step.spare_the_target(
            ascend(forward, loss, move, start_point, self.steps)[0], labels
        )

    def ball(self, step: Step) -> Ball:
        """Where this step's inputs may go. It logs the radius."""
        radius = self.epsilon * step.ramp(self.ramp_steps)
        step.log("epsilon", radius)
        return self.threat(step.box).at(radius).around(step.x)

    def threat(self, box: Box) -> Threat:
        return Threat(norm_named(self.norm), self.epsilon, box)
