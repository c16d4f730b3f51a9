"""Semi-supervised distributionally robust learning (Najafi et al., NeurIPS 2019)."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from attacks.ascent import Forward
from core.ranges import FRACTION, NUMBER, POSITIVE_COUNT
from losses.classification import cross_entropy, is_label, label_entry
from losses.softmin import labels_that_weigh, softmin, weight_lost
from losses.transport import transport_cost
from models.base.step import Step
from models.guessing import SOFTMIN_LAMBDA, Guess, attack_labels, check_steering, guess_labels
from models.wasserstein import KAPPA, Wasserstein
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class SSDRL(Wasserstein):
    """Semi-supervised distributionally robust learning (Najafi et al., 2019).

    Minimises

        mean_labelled phi(x, y)  +  mean_unlabelled softmin_y phi(x, y),
        phi(x, y) = sup_z  l(z, y) - gamma/2 ||z - x||^2.

    A batch's `y` may be `{"labels": y, "prior": log q}`, with a teacher's probabilities q. The
    softmin then weighs each label by q, and hard labels are the limit of a teacher that is sure.

    Args:
        softmin_lambda: -inf trusts the best label, 0 averages, +inf fears the worst.
        steer: weighs the labels by a prior from a moving average of the network. False gives
            the paper's objective. By default it is on where lambda is below 0.
        label_tolerance: skips a label whose weight is bounded by this share of the largest.
            0 attacks every label, as the paper does.
        chunk_size: the (row, label) pairs in one pass. It bounds the memory, and changes no result.

    Example:
        robustlab.SSDRL(network, eval_epsilon=1).fit(x, y, epochs=1)
    """

    # From 0 up every label needs an ascent, and the paper found that much worse.
    search_space: ClassVar = {**Wasserstein.search_space, "softmin_lambda": "-10,-3,-1,-0.5"}
    names: ClassVar = "SSDRL", "soft pseudo-labels"

    def __init__(
        self,
        network: keras.Model,
        gamma: float | None = None,
        softmin_lambda: float = SOFTMIN_LAMBDA,
        kappa: float = KAPPA,
        ascent_steps: int | None = None,
        bounds: Bounds = (0.0, 1.0),
        label_tolerance: float | None = None,
        *,
        steer: bool | None = None,
        chunk_size: int = 128,
        **options: Any,
    ) -> None:
        super().__init__(network, gamma, kappa, ascent_steps, bounds=bounds, **options)
        self.softmin_lambda = NUMBER.check("softmin_lambda", softmin_lambda)
        self.steer = check_steering(steer, softmin_lambda)
        self.label_tolerance = FRACTION.check_given("label_tolerance", label_tolerance)
        self.chunk_size = POSITIVE_COUNT.check("chunk_size", chunk_size)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape, self.begin_step(data, tape) as step:
            prior = self.teachers_prior(step)
            guess = guess_labels(step, self.softmin_lambda, prior, not self.proved_phi)
            kept = self.skip_labels(step, guess)
            if self.proved_phi:
                phi, cost = self.phi_from_above(step, guess.labels)
            else:
                phi, cost = self.phi_by_ascent(step, guess, kept)

            # The two means. `phi` has a row for each input, and a column for each label.
            step.add_loss("labeled_loss", label_entry(phi, step.labels), "labeled")
            step.add_loss(
                "unlabeled_loss", softmin(phi, self.softmin_lambda, kept, prior), "unlabeled"
            )

        if not self.proved_phi:
            self._log_skipping(step, guess, phi, kept)
        self.adapt_gamma(step, cost)
        gradients = tape.gradient(step.loss, self.trainable_weights, step.loss_scale)
        step.update_weights(self.optimizer, gradients, self.trainable_weights)
        return self.finish_step(step)

    def phi_by_ascent(
        self, step: Step, guess: Guess, kept: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """From below, for the `kept` labels; and the cost of the move under the guessed one."""
        adversary = self.make_adversary()  # Its ascent, in attacks/ascent.py, finds the sup.

        def phi_at(forward: Forward, z: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
            loss = cross_entropy(forward(z, self.ascent_steps), y)
            return loss - adversary.gamma * transport_cost(z, x)

        phi, z = attack_labels(step, adversary, phi_at, guess, kept, self.chunk_size)
        return phi, transport_cost(z, step.x)

    def skip_labels(self, step: Step, guess: Guess) -> tf.Tensor:
        """Which labels get an ascent: the guess, and the others that can weigh in the softmin."""
        weighs = labels_that_weigh(guess.logits, self.softmin_lambda, self.label_tolerance)
        return is_label(guess.labels, weighs) | (weighs & self._takes_softmin(step)[:, None])

    def _takes_softmin(self, step: Step) -> tf.Tensor:
        return ~step.is_labeled & step.counts & (step.number >= self.warmup_steps)

    def _log_skipping(self, step: Step, guess: Guess, phi: tf.Tensor, kept: tf.Tensor) -> None:
        if not self.steer:
            lost = weight_lost(-tf.nn.log_softmax(guess.logits), phi, self.softmin_lambda, kept)
            step.log("weight_lost", tf.where(self._takes_softmin(step), lost, 0.0), "unlabeled")
        step.log("ascents", tf.reduce_sum(tf.cast(kept, tf.float32), axis=-1), "unlabeled")
