"""TRADES (Zhang et al., ICML 2019)."""

from typing import Any

import keras
import tensorflow as tf

from core.ranges import NOT_NEGATIVE
from flags.ball_methods import FULL_TRADES
from losses.classification import cross_entropy, kl_divergence
from models.ball_adversary import BallAdversary
from models.method import Method
from models.step import Step
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class TRADES(Method):
    """With `R(x) = beta * max_{||z - x|| <= epsilon} KL(p(x) || p(z))`, minimises

        mean_labelled [l(x, y) + R(x)]  +  mean_unlabelled R(x).

    The weights' gradient flows through both arguments of the divergence. All passes share one
    dropout mask, so that it measures the perturbation alone.

    `epsilon`, `norm`, `ascent_steps`, `step_size` and `ramp_steps` are those of `BallAdversary`.
    """

    def __init__(
        self,
        network: keras.Model,
        epsilon: float = FULL_TRADES.epsilon,
        beta: float = FULL_TRADES.beta,
        norm: str = FULL_TRADES.norm,
        ascent_steps: int = FULL_TRADES.ascent_steps,
        bounds: Bounds = (0.0, 1.0),
        *,
        step_size: float | None = None,
        ramp_steps: int = FULL_TRADES.ramp_steps,
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self.adversary = BallAdversary(epsilon, norm, ascent_steps, step_size, ramp_steps)
        self.beta = float(NOT_NEGATIVE.check("beta", beta))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            robustness = self._robustness(step)
            step.add_loss("labeled_loss", cross_entropy(step.clean_logits, step.labels), "labeled")
            step.add_loss("labeled_divergence", robustness, "labeled")
            step.add_loss("unlabeled_loss", robustness, "unlabeled")
        return self.finish_step(step)

    def _robustness(self, step: Step) -> tf.Tensor:
        clean = tf.stop_gradient(step.clean_logits)
        z = self.adversary.ascend(step, lambda logits: kl_divergence(clean, logits), "clean")
        return self.beta * kl_divergence(step.clean_logits, step.forward(z))
