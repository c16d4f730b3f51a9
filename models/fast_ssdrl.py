"""The fast variant of SSDRL (Najafi, Maeda, Koyama and Miyato, NeurIPS 2019)."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from core.ranges import NUMBER
from models.guessing import SOFTMIN_LAMBDA, check_steering, guess_labels
from models.wasserstein import KAPPA, Wasserstein
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class FastSSDRL(Wasserstein):
    """DRL on the labelled rows, plus DRL on the unlabelled rows under one guessed label each.

    Args:
        softmin_lambda: only its sign counts. Below 0 the guess is the likeliest label on the
            clean input, and from 0 up the least likely one.
        steer: a moving average of the network guesses the labels, and only its confident guesses
            count. False is the paper's objective. By default it is on where lambda is below 0.

    Example:
        robustlab.FastSSDRL(network, eval_epsilon=1).fit(x, y, epochs=1)
    """

    names: ClassVar = "F-SSDRL", "pseudo-labels"

    def __init__(
        self,
        network: keras.Model,
        gamma: float | None = None,
        softmin_lambda: float = SOFTMIN_LAMBDA,
        kappa: float = KAPPA,
        ascent_steps: int | None = None,
        bounds: Bounds = (0.0, 1.0),
        *,
        steer: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(network, gamma, kappa, ascent_steps, bounds=bounds, **options)
        self.softmin_lambda = NUMBER.check("softmin_lambda", softmin_lambda)
        self.steer = check_steering(steer, softmin_lambda)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            prior = self.teachers_prior(step)
            guess = guess_labels(step, self.softmin_lambda, prior, not self.proved_phi)
            phi, cost = self.phi_of(step, guess.labels, guess.clean)
            step.add_loss("labeled_loss", phi, "labeled")
            step.add_loss("unlabeled_loss", phi, "unlabeled")
        self.adapt_gamma(step, cost)
        return self.finish_step(step)
