"""Virtual adversarial training (Miyato, Maeda, Koyama and Ishii, 2018)."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from attacks.ascent import Probe, ascend
from attacks.layer_swaps import all_layers
from core.ranges import NOT_NEGATIVE, POSITIVE_COUNT
from losses.classification import cross_entropy, kl_divergence
from models.base.method import Method
from models.base.step import Step
from threat.box import Bounds
from threat.norms import L2
from threat.rows import unit_length
from threat.threat import Threat

_FINITE_DIFFERENCE = 1e-2  # The paper's 1e-6 is rounding noise in float32.


@keras.saving.register_keras_serializable("robustlab")
class VAT(Method):
    """Virtual adversarial training (Miyato et al., 2018).

    Minimises `mean_labelled l(x, y) + mean_unlabelled KL(p(x) || p(x + r))`, with p(x) fixed.

    `r` has l2 length `epsilon` and points where the divergence grows fastest; `x + r` is then
    clipped to the bounds. All passes share one dropout mask, so the divergence measures `r`
    alone. In a batch without unlabelled rows, the labelled ones take their place.

    Args:
        epsilon: the length of `r`. By default twice the data's usual l2 radius.
        power_iterations: the rounds of the search for its direction.

    Example:
        robustlab.VAT(network, epsilon=2).fit(x, y, epochs=1)
    """

    search_space: ClassVar = {"epsilon": "1/3:3:times"}

    def __init__(
        self,
        network: keras.Model,
        epsilon: float | None = None,
        power_iterations: int = 1,
        bounds: Bounds = (0.0, 1.0),
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self.epsilon = NOT_NEGATIVE.check_given("epsilon", epsilon)
        self.power_iterations = POSITIVE_COUNT.check("power_iterations", power_iterations)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        return "VAT" if settings.epsilon else "ERM"

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            clean = tf.stop_gradient(step.clean_logits)
            z = self.box.clip(step.x + self.epsilon * self._direction(step, clean), step.x)
            divergence = kl_divergence(clean, step.forward(z, only=~step.is_labeled))
            step.add_loss("labeled_loss", cross_entropy(step.clean_logits, step.labels), "labeled")
            step.add_loss("unlabeled_loss", divergence, "unlabeled")
            stand_in = tf.where(step.count("unlabeled") > 0, 0.0, divergence)
            step.add_loss("labeled_divergence", stand_in, "labeled")
        return self.finish_step(step)

    def training_threat(self) -> Threat | None:
        return Threat(L2, self.epsilon, self.box)

    def _direction(self, step: Step, clean: tf.Tensor) -> tf.Tensor:
        """The top eigenvector of the divergence's Hessian, by finite differences of gradients."""
        is_exact = all(layer.compute_dtype == "float32" for layer in all_layers(self.network))
        # Sixteen bits would round a short probe away.
        length = _FINITE_DIFFERENCE if is_exact else max(_FINITE_DIFFERENCE, self.epsilon / 2)

        def free(vectors: tf.Tensor) -> tf.Tensor:
            return unit_length(tf.where(self.box.fixed, 0.0, vectors))

        def move(at: Probe, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            direction = free(at.gradient)
            return step.x + length * direction, direction

        start = free(step.noise())
        return ascend(
            lambda z, _: step.forward(z, only=~step.is_labeled),
            lambda logits: kl_divergence(clean, logits),
            move,
            step.x + length * start,
            self.power_iterations,
            memory=start,
        )[1]
