"""Adversarial training with an l1 penalty (Yin, Ramchandran and Bartlett, ICML 2019)."""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from attacks.linear import is_fixed_linear_map, worst_linear_point
from core.ranges import NOT_NEGATIVE, POSITIVE_COUNT
from graph.reading import is_linear
from losses.classification import cross_entropy, log_odds_against
from losses.penalties import L1_CHOICES, kernels_of, l1_norm
from models.ball_adversary import ASCENT_STEPS
from models.ball_method import NORM, BallMethod
from models.base.run import Run
from threat.box import Bounds

_NEGLIGIBLE = 0.01  # Of a kernel's largest entry. Gradient steps never land exactly on zero.


@keras.saving.register_keras_serializable("robustlab")
class L1Adversarial(BallMethod):
    """Adversarial training with an l1 penalty (Yin et al., 2019).

    Minimises the paper's objective (8), over the labelled rows:

        mean max_{||z - x|| <= epsilon} l(z, y)  +  l1 * ||W||_1.

    With `l1=0` this is the training of Madry et al. For a linear network `z` is the closed-form
    point of least margin, as in the paper; it also maximises cross-entropy when there are two
    classes. For any other network, PGD looks for `z`.

    Args:
        l1: weighs the sum of the absolute values of all kernels. The authors' network code
            sums its loss over a batch of 50, so its coefficient is 50 times this one.
        gap_examples: the training and test rows that a run attacks for the robust gap.

    Example:
        robustlab.L1Adversarial(network, epsilon=0.1, l1=1e-4).fit(x, y, epochs=1)
    """

    search_space: ClassVar = {**BallMethod.search_space, "l1": L1_CHOICES}
    uses_unlabeled = False

    def __init__(
        self,
        network: keras.Model,
        epsilon: float | None = None,
        l1: float = 0.0,
        norm: str = NORM,
        ascent_steps: int = ASCENT_STEPS,
        bounds: Bounds = (0.0, 1.0),
        *,
        gap_examples: int = 1000,
        **options: Any,
    ) -> None:
        super().__init__(network, epsilon, norm, ascent_steps, bounds=bounds, **options)
        self.l1 = NOT_NEGATIVE.check("l1", l1)
        self.gap_examples = POSITIVE_COUNT.check("gap_examples", gap_examples)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        loss = "adversarial training" if settings.epsilon else "ERM"
        return f"l1-regularised {loss}" if settings.l1 else loss

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            if step.target is None and is_fixed_linear_map(self.network, step.x.shape[1:]):
                z = worst_linear_point(self.network, self.adversary.ball(step), step.labels)
            else:
                z = self.adversary.ascend(step, lambda f: log_odds_against(f, step.labels))
            loss = cross_entropy(step.forward(z, self.adversary.steps), step.labels)
            step.add_loss("labeled_loss", loss, "labeled")
            step.add_loss("l1_penalty", self.l1 * l1_norm(kernels_of(self.network)))
        return self.finish_step(step)

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        """What the paper measures. On a linear network it is exact, and on all rows."""
        most = None if is_linear(network) else self.gap_examples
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
