"""Plain supervised training."""

from typing import Any

import keras
import tensorflow as tf

from losses.classification import cross_entropy
from models.base.method import Method
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class ERM(Method):
    """Empirical risk minimisation: the mean cross-entropy of the labelled rows.

    Example:
        robustlab.ERM(network).fit(x, y, epochs=1)
    """

    uses_unlabeled = False

    def __init__(self, network: keras.Model, *, bounds: Bounds = None, **options: Any) -> None:
        super().__init__(network, bounds=bounds, **options)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            step.add_loss("labeled_loss", cross_entropy(step.clean_logits, step.labels), "labeled")
        return self.finish_step(step)
