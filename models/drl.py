"""Distributionally robust learning (Sinha, Namkoong and Duchi, ICLR 2018)."""

from typing import Any

import keras
import tensorflow as tf

from models.wasserstein import KAPPA, Wasserstein
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class DRL(Wasserstein):
    """Distributionally robust learning, from the labelled rows alone.

    Minimises the mean over labelled rows of the adversarial loss

    phi(x, y) = sup_z  l(z, y) - gamma/2 ||z - x||^2.

    Example:
        robustlab.DRL(network, eval_epsilon=1).fit(x, y, epochs=1)
    """

    uses_unlabeled = False

    def __init__(
        self,
        network: keras.Model,
        gamma: float | None = None,
        kappa: float = KAPPA,
        ascent_steps: int | None = None,
        bounds: Bounds = (0.0, 1.0),
        **options: Any,
    ) -> None:
        super().__init__(network, gamma, kappa, ascent_steps, bounds=bounds, **options)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            phi, cost = self.phi_of(step, step.labels)
            step.add_loss("labeled_loss", phi, "labeled")
        self.adapt_gamma(step, cost, "labeled")
        return self.finish_step(step)
