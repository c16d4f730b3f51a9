"""TRADES (Zhang et al., ICML 2019)."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from core.ranges import NOT_NEGATIVE
from losses.classification import cross_entropy, kl_divergence
from models.ball_adversary import ASCENT_STEPS
from models.ball_method import NORM, BallMethod
from models.base.step import Step
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class TRADES(BallMethod):
    """The trade-off between accuracy and robustness of Zhang et al. (2019).

    With `R(x) = beta * max_{||z - x|| <= epsilon} KL(p(x) || p(z))`, minimises

        mean_labelled [l(x, y) + R(x)]  +  mean_unlabelled R(x).

    The weights' gradient flows through both arguments of the divergence. All passes share one
    dropout mask, so that it measures the perturbation alone.

    Args:
        beta: weighs the divergence under attack.

    Example:
        robustlab.TRADES(network, epsilon=0.1, beta=6).fit(x, y, epochs=1)
    """

    search_space: ClassVar = {**BallMethod.search_space, "beta": "1/2:10:times"}

    def __init__(
        self,
        network: keras.Model,
        epsilon: float | None = None,
        beta: float = 1.0,
        norm: str = NORM,
        ascent_steps: int = ASCENT_STEPS,
        bounds: Bounds = (0.0, 1.0),
        **options: Any,
    ) -> None:
        super().__init__(network, epsilon, norm, ascent_steps, bounds=bounds, **options)
        self.beta = NOT_NEGATIVE.check("beta", beta)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        name = "TRADES" if settings.ascent_steps else "TRADES without an ascent"
        return name if settings.epsilon and settings.beta else "ERM"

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
