"""The fast variant of SSDRL (Najafi, Maeda, Koyama and Miyato, NeurIPS 2019)."""

from typing import Any

import keras
import tensorflow as tf

from attacks.ascent import probe
from attacks.box import Bounds
from flags.errors import FRACTION, NUMBER
from losses.classification import cross_entropy
from models.drl import DRL
from models.step import Step


@keras.saving.register_keras_serializable("robustlab")
class FastSSDRL(DRL):
    """DRL on the labelled rows, plus DRL on the unlabelled rows under one guessed label each.

    Args:
        softmin_lambda: only its sign counts. Below 0 the guess is the likeliest label on the
            clean input, and from 0 up the least likely one.
        warp: our addition, for images. Labels are guessed on the plain image, and the ascent
            starts from a random affine warp of it, of this strength. 0.2 is strong for digits.

    The other arguments are those of `DRL`.
    """

    uses_unlabeled = True

    def __init__(
        self,
        network: keras.Model,
        gamma: float = 0.5,
        softmin_lambda: float = -1.0,
        kappa: float = 1.0,
        ascent_steps: int = 5,
        bounds: Bounds = (0.0, 1.0),
        *,
        warp: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(network, gamma, kappa, ascent_steps, bounds, **options)
        self.softmin_lambda = float(NUMBER.check("softmin_lambda", softmin_lambda))
        self.warp = float(FRACTION.check("warp", warp))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            _, labels, z = self._ascend_on_guesses(step)
            phi = self._phi(step.forward, z, step.x, labels)
            step.add_loss("labeled_loss", phi, "labeled")
            step.add_loss("unlabeled_loss", phi, "unlabeled")
        self._track_transport(step, z, "all")
        return self.finish_step(step)

    def _ascend_on_guesses(self, step: Step) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The clean logits, each row's true or guessed label, and the ascent's end for it.

        Without a warp, the pass that guesses is also the ascent's first.
        """

        def guess(logits: tf.Tensor) -> tf.Tensor:
            guesses = tf.argmax(logits if self.softmin_lambda < 0 else -logits, -1, tf.int32)
            return tf.where(step.is_labeled, step.labels, guesses)

        if self.warp:
            step._warp(self.warp)
            logits = tf.stop_gradient(step.clean_logits)
            return logits, guess(logits), self._ascend(step.forward, step.x, guess(logits))
        clean = probe(step.forward, lambda logits: cross_entropy(logits, guess(logits)), step.x)
        labels = guess(clean.logits)
        return clean.logits, labels, self._ascend(step.forward, step.x, labels, first=clean)
