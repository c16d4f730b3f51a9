"""Adversarial training with an l1 penalty (Yin, Ramchandran and Bartlett, ICML 2019)."""

from typing import Any

import keras
import tensorflow as tf

from attacks.box import Bounds
from attacks.linear import is_fixed_linear_map, worst_linear_point
from flags.errors import NOT_NEGATIVE
from losses.classification import cross_entropy, log_odds_against
from losses.penalties import kernels_of, l1_norm
from models.ball_adversary import BallAdversary
from models.method import Method


@keras.saving.register_keras_serializable("robustlab")
class L1Adversarial(Method):
    """Minimises the paper's objective (8), over the labelled rows:

        mean max_{||z - x|| <= epsilon} l(z, y)  +  l1 * ||W||_1.

    With `l1=0` this is the training of Madry et al. For a linear network `z` is the closed-form
    point of least margin, as in the paper; it also maximises cross-entropy when there are two
    classes. For any other network, PGD looks for `z`.

    Args:
        l1: weighs the sum of the absolute values of all kernels. The authors' network code
            sums its loss over a batch of 50, so its coefficient is 50 times this one.

    `epsilon`, `norm`, `ascent_steps`, `step_size` and `ramp_steps` are those of `BallAdversary`.
    """

    uses_unlabeled = False

    def __init__(
        self,
        network: keras.Model,
        epsilon: float = 0.1,
        l1: float = 0.0,
        norm: str = "linf",
        ascent_steps: int = 10,
        bounds: Bounds = (0.0, 1.0),
        *,
        step_size: float | None = None,
        ramp_steps: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self.adversary = BallAdversary(epsilon, norm, ascent_steps, step_size, ramp_steps)
        self.l1 = float(NOT_NEGATIVE.check("l1", l1))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            if is_fixed_linear_map(self.network):
                z = worst_linear_point(self.network, self.adversary._ball(step), step.labels)
            else:
                z = self.adversary.ascend(step, lambda f: log_odds_against(f, step.labels))
            loss = cross_entropy(step.forward(z, self.adversary.steps), step.labels)
            step.add_loss("labeled_loss", loss, "labeled")
            step.add_loss("l1_penalty", self.l1 * l1_norm(kernels_of(self.network)))
        return self.finish_step(step)
