"""Semi-supervised distributionally robust learning (Najafi et al., NeurIPS 2019)."""

from typing import Any

import keras
import tensorflow as tf

from attacks.ascent import WassersteinAdversary
from core.ranges import FRACTION, POSITIVE_COUNT
from flags.najafi_methods import FULL_SSDRL
from losses.classification import is_label
from losses.softmin import labels_that_weigh, softmin, weight_lost
from models.fast_ssdrl import FastSSDRL
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class SSDRL(FastSSDRL):
    """Minimises, with the adversarial loss `phi` of `DRL`,

        mean_labelled phi(x, y)  +  mean_unlabelled softmin_y phi(x, y).

    The paper runs an ascent for every label of every unlabelled row. This runs those that can
    carry weight in the softmin; `label_tolerance=0` runs them all. With `steer=True` the
    softmin's mean over labels is weighted by a teacher's prior, in place of evenly.

    Args:
        softmin_lambda: -inf trusts the best label, 0 averages, +inf fears the worst.
        label_tolerance: skips a label whose weight is bounded by this share of the largest.
        chunk_size: how many further (row, label) pairs go through the network at once. It
            bounds the memory and does not change the result.

    The other arguments are those of `DRL`.
    """

    def __init__(
        self,
        network: keras.Model,
        gamma: float = FULL_SSDRL.gamma,
        softmin_lambda: float = FULL_SSDRL.softmin_lambda,
        kappa: float = FULL_SSDRL.kappa,
        ascent_steps: int = FULL_SSDRL.ascent_steps,
        bounds: Bounds = (0.0, 1.0),
        label_tolerance: float = FULL_SSDRL.label_tolerance,
        *,
        chunk_size: int = FULL_SSDRL.chunk_size,
        **options: Any,
    ) -> None:
        super().__init__(network, gamma, softmin_lambda, kappa, ascent_steps, bounds, **options)
        self.label_tolerance = float(FRACTION.check("label_tolerance", label_tolerance))
        self.chunk_size = POSITIVE_COUNT.check("chunk_size", chunk_size)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        adversary: WassersteinAdversary = self._wasserstein()
        with self.begin_step(data) as step:
            # One label for each row is always needed: that much is the fast variant's work.
            logits, labels, z = self._ascend_on_guesses(step, adversary)
            first_phi = adversary.phi(step.forward, z, step.x, labels)
            is_first = is_label(labels, logits)

            weighs = labels_that_weigh(logits, self.softmin_lambda, self.label_tolerance)
            in_play = ~step.is_labeled & (step.number >= self.warmup_steps)
            in_play &= step.counts
            kept = is_first | (weighs & in_play[:, None])
            other_phi = step.pair_losses(
                kept & ~is_first, adversary.ascend, adversary.phi, self.chunk_size
            )
            phi = tf.where(is_first, first_phi[:, None], other_phi)

            step.add_loss("labeled_loss", first_phi, "labeled")
            prior = logits if self.steering else None
            step.add_loss(
                "unlabeled_loss", softmin(phi, self.softmin_lambda, kept, prior), "unlabeled"
            )
        if not self.steering:
            lost = weight_lost(-tf.nn.log_softmax(logits), phi, self.softmin_lambda, kept)
            step.log("weight_lost", tf.where(in_play, lost, 0.0), "unlabeled")
        step.log("ascents", tf.reduce_sum(tf.cast(kept, tf.float32), axis=-1), "unlabeled")
        self._track_transport(step, z, "all")
        return self.finish_step(step)
