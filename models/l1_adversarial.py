"""Adversarial training with an l1 penalty (Yin, Ramchandran and Bartlett, ICML 2019)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.linear import is_fixed_linear_map, worst_linear_point
from core.ranges import NOT_NEGATIVE
from flags.ball_methods import FULL_TRADES, L1AdversarialSettings
from graph.reading import is_linear
from losses.classification import cross_entropy, log_odds_against
from losses.penalties import kernels_of, l1_norm
from models.ball_adversary import BallAdversary
from models.method import Method
from models.run import Run
from threat.box import Bounds

_NEGLIGIBLE = 0.01  # Of a kernel's largest entry. Gradient steps never land exactly on zero.


@keras.saving.register_keras_serializable("robustlab")
class L1Adversarial(Method):
    """Minimises the paper's objective (8), over the labelled rows:

        mean max_{||z - x|| <= epsilon} l(z, y)  +  l1 * ||W||_1.

    With `l1=0` this is the training of Madry et al. For a linear network `z` is the closed-form
    point of least margin, as in the paper; it also maximises cross-entropy when there are two
    classes. For any other network, PGD looks for `z`.

    Args:
        l1: weighs the sum of the absolute values of all kernels. The authors' network code
            sums its loss over a batch of 50, so its coefficient is 50 times this one.

    `epsilon`, `norm`, `ascent_steps`, `step_size` and `ramp_steps` are those of `BallAdversary`.
    """

    uses_unlabeled = False

    def __init__(
        self,
        network: keras.Model,
        epsilon: float = FULL_TRADES.epsilon,
        l1: float = L1AdversarialSettings.l1,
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
        self.l1 = float(NOT_NEGATIVE.check("l1", l1))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            if is_fixed_linear_map(self.network, step.x.shape[1:]):
                z = worst_linear_point(self.network, self.adversary.ball(step), step.labels)
            else:
                z = self.adversary.ascend(step, lambda f: log_odds_against(f, step.labels))
            loss = cross_entropy(step.forward(z, self.adversary.steps), step.labels)
            step.add_loss("labeled_loss", loss, "labeled")
            step.add_loss("l1_penalty", self.l1 * l1_norm(kernels_of(self.network)))
        return self.finish_step(step)

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        """What the paper measures. On a linear network it is exact, and on all rows."""
        most = None if is_linear(network) else run.settings.gap_examples
        threat, kernels = self.adversary.threat(self.box), kernels_of(network)
        train, test = (run.broken_rows(network, part, threat, most) for part in ("labeled", "test"))
        sizes = [np.abs(kernel.numpy()).ravel() for kernel in kernels]
        is_negligible = np.concatenate([size <= _NEGLIGIBLE * size.max() for size in sizes])
        return {
            "norm": threat.norm.name,
            "epsilon": threat.radius,
            "robust_train_error": train.mean().item(),
            "robust_train_examples": train.size,
            "robust_test_error": test.mean().item(),
            "robust_test_examples": test.size,
            "robust_gap": (test.mean() - train.mean()).item(),
            "l1_norm": float(l1_norm(kernels)),
            "sparsity": is_negligible.mean().item(),
        }
