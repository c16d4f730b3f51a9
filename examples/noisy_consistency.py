"""A method of your own. Train with it like this:

python train.py --method=examples/noisy_consistency.py:NoisyConsistency --method_args="sigma=0.3"
"""

from typing import Any, ClassVar

import keras
import tensorflow as tf

import robustlab


@keras.saving.register_keras_serializable("my_methods")
class NoisyConsistency(robustlab.Method):
    """Cross-entropy on the labelled rows, plus `beta * KL(p(x) || p(x + noise))` on all rows."""

    search_space: ClassVar = {"sigma": "0.05:1:log"}  # For tune.py.

    def __init__(
        self, network: keras.Model, sigma: float = 0.2, beta: float = 1.0, **options: Any
    ) -> None:
        super().__init__(network, **options)
        self.sigma, self.beta = sigma, beta

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            clean = step.clean_logits
            noisy = step.forward(step.box.clip(step.x + self.sigma * step.noise(), step.x))
            divergence = robustlab.kl_divergence(tf.stop_gradient(clean), noisy)
            step.add_loss("labeled_loss", robustlab.cross_entropy(clean, step.labels), "labeled")
            step.add_loss("consistency", self.beta * divergence)
        return self.finish_step(step)
