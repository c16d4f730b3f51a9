"""The fast variant of SSDRL (Najafi, Maeda, Koyama and Miyato, NeurIPS 2019)."""

from typing import Any

import keras
import tensorflow as tf

from core.ranges import NUMBER
from models.drl import DRL
from models.guessing import SOFTMIN_LAMBDA, check_steering, guess_labels
from models.wasserstein import KAPPA, Wasserstein
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class FastSSDRL(Wasserstein):
    """DRL on the labelled rows, plus DRL on the unlabelled rows under one guessed label each.

    Args:
        softmin_lambda: only its sign counts. Below 0 the guess is the likeliest label on the
            clean input, and from 0 up the least likely one.
        steer: a teacher guesses, and only the rows that it is sure of count. False is the
            paper's objective. By default it is on where lambda is below 0.

    The other arguments are those of `Wasserstein`.
    """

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
            adversary = self.make_adversary()
            guess = guess_labels(step, self.softmin_lambda, self.teachers_prior(step))
            z = adversary.ascend(step.forward, step.x, guess.labels, guess.clean)
            phi = adversary.phi(step.forward, z, step.x, guess.labels)
            step.add_loss("labeled_loss", phi, "labeled")
            step.add_loss("unlabeled_loss", phi, "unlabeled")
        self.adapt_gamma(step, z)
        return self.finish_step(step)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        if not has_unlabeled_rows:
            return DRL.objective(settings, False)
        name = "F-SSDRL" if settings.ascent_steps else "pseudo-labels"
        return f"steered {name}" if settings.steer else name
