"""The fast variant of SSDRL (Najafi, Maeda, Koyama and Miyato, NeurIPS 2019)."""

from typing import Any

import keras
import tensorflow as tf

from attacks.ascent import WassersteinAdversary, probe
from core.errors import InputError
from core.ranges import FRACTION, NUMBER
from data.augment import Augmentation
from flags.najafi_methods import FULL_SSDRL
from losses.classification import cross_entropy
from models.drl import DRL
from models.steering import Steering
from models.step import Step
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class FastSSDRL(DRL):
    """DRL on the labelled rows, plus DRL on the unlabelled rows under one guessed label each.

    Args:
        softmin_lambda: only its sign counts. Below 0 the guess is the likeliest label on the
            clean input, and from 0 up the least likely one.
        warp: our addition, for images. Labels are guessed on the plain image, and the ascent
            starts from a random affine warp of it, of this strength. 0.2 is strong for digits.
        steer: our addition. A moving average of the network guesses the labels on the inputs as
            they were before `augment`, and only the rows that it is sure of count.

    The other arguments are those of `DRL`.
    """

    uses_unlabeled = True

    def __init__(
        self,
        network: keras.Model,
        gamma: float = FULL_SSDRL.gamma,
        softmin_lambda: float = FULL_SSDRL.softmin_lambda,
        kappa: float = FULL_SSDRL.kappa,
        ascent_steps: int = FULL_SSDRL.ascent_steps,
        bounds: Bounds = (0.0, 1.0),
        *,
        warp: float = FULL_SSDRL.warp,
        steer: bool = FULL_SSDRL.steer,
        **options: Any,
    ) -> None:
        super().__init__(network, gamma, kappa, ascent_steps, bounds, **options)
        self.softmin_lambda = float(NUMBER.check("softmin_lambda", softmin_lambda))
        self.warp = float(FRACTION.check("warp", warp))
        if steer and self.softmin_lambda >= 0:
            raise InputError(f"Steering needs a softmin_lambda below 0, not {softmin_lambda}.")
        self.steering = Steering(network) if steer else None

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        adversary = self._wasserstein()
        with self.begin_step(data) as step:
            _, labels, z = self._ascend_on_guesses(step, adversary)
            phi = adversary.phi(step.forward, z, step.x, labels)
            step.add_loss("labeled_loss", phi, "labeled")
            step.add_loss("unlabeled_loss", phi, "unlabeled")
        self._track_transport(step, z, "all")
        return self.finish_step(step)

    def _ascend_on_guesses(
        self, step: Step, adversary: WassersteinAdversary
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The logits that guess, each row's true or guessed label, and the ascent's end for it.

        Without a warp or a teacher, the pass that guesses is also the ascent's first.
        """

        def guess(logits: tf.Tensor) -> tf.Tensor:
            guesses = tf.argmax(logits if self.softmin_lambda < 0 else -logits, -1, tf.int32)
            return tf.where(step.is_labeled, step.labels, guesses)

        if self.warp:
            step.augment(Augmentation(warp=self.warp))
        if self.warp or self.steering:
            logits = tf.stop_gradient(step.clean_logits)
            if self.steering:
                (logits,) = self.steering.narrow(step, self.network, self.warmup_steps)
            return logits, guess(logits), adversary.ascend(step.forward, step.x, guess(logits))
        clean = probe(step.forward, lambda logits: cross_entropy(logits, guess(logits)), step.x)
        labels = guess(clean.logits)
        return clean.logits, labels, adversary.ascend(step.forward, step.x, labels, first=clean)
