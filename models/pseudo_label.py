"""Pseudo-labels (Lee, 2013), in the form that Najafi et al. compare with."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from core.ranges import FRACTION
from losses.classification import cross_entropy
from models.base.method import Method
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class PseudoLabel(Method):
    """Cross-entropy on the labelled rows, plus on the unlabelled rows under their own prediction.

    That is `FastSSDRL` without an ascent.

    Args:
        threshold: an unlabelled row counts only if its prediction is at least this probable.

    Example:
        robustlab.PseudoLabel(network, threshold=0.9).fit(x, y, epochs=1)
    """

    search_space: ClassVar = {"threshold": "0:0.99"}

    def __init__(
        self,
        network: keras.Model,
        threshold: float = 0.0,
        *,
        bounds: Bounds = None,
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self.threshold = FRACTION.check("threshold", threshold)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        return "pseudo-labels" if has_unlabeled_rows else "ERM"

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            logits = step.clean_logits
            labels = tf.where(step.is_labeled, step.labels, tf.argmax(logits, -1, tf.int32))
            loss = cross_entropy(logits, labels)
            is_sure = tf.exp(-loss) >= self.threshold
            step.add_loss("labeled_loss", loss, "labeled")
            step.add_loss("unlabeled_loss", tf.where(is_sure, loss, 0.0), "unlabeled")
        return self.finish_step(step)
