"""The base class of the methods that run PGD within a norm ball."""

import functools
from typing import Any, ClassVar

import keras

from core.ranges import COUNT, NOT_NEGATIVE, POSITIVE
from models.ball_adversary import BallAdversary
from models.base.method import Method
from threat.norms import norm_named

NORM = "linf"


class BallMethod(Method):
    """Trains against PGD within a norm ball.

    Args:
        epsilon: the ball's radius.
        norm: "linf" or "l2".
        ascent_steps: 1 is the fast mode, a single long step from a random start.
        step_size: in radii. The default is 2.5 / ascent_steps, and 1.25 for a single step.
        ramp_steps: the radius grows from 0 over this many steps.
    """

    search_space: ClassVar = {"epsilon": "1/2:2.5:times"}

    def __init__(
        self,
        network: keras.Model,
        epsilon: float | None,
        norm: str,
        ascent_steps: int,
        *,
        step_size: float | None = None,
        ramp_steps: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        self.epsilon = NOT_NEGATIVE.check_given("epsilon", epsilon)
        self.norm = norm_named(norm).name
        self.ascent_steps = COUNT.check("ascent_steps", ascent_steps)
        self.step_size = POSITIVE.check_given("step_size", step_size)
        self.ramp_steps = COUNT.check_given("ramp_steps", ramp_steps)

    @functools.cached_property
    def adversary(self) -> BallAdversary:
        return BallAdversary(
            self.epsilon, self.norm, self.ascent_steps, self.step_size, self.ramp_steps
        )
