"""Robust self-training (Carmon, Raghunathan, Schmidt, Liang and Duchi, NeurIPS 2019)."""

from typing import Any, Self

import keras
import tensorflow as tf

from core.errors import InputError
from core.ranges import POSITIVE_COUNT
from losses.classification import cross_entropy
from models.base.run import Run
from models.trades import TRADES


@keras.saving.register_keras_serializable("robustlab")
class RST(TRADES):
    """Robust self-training (Carmon et al., 2019).

    TRADES on all rows, the unlabelled ones under the labels that a trained `teacher` gives.

    The teacher is never changed. It labels each batch as it comes, augmentation included;
    the paper labels each image once.

    Args:
        teacher: a trained Keras model.
        teacher_steps: the plain steps with which a run trains its own teacher.

    Example:
        robustlab.RST(network, teacher=linear, epsilon=0.1).fit(x, y, epochs=1)
    """

    def __init__(
        self,
        network: keras.Model,
        teacher: keras.Model,
        *args: Any,
        teacher_steps: int = 1400,
        **options: Any,
    ) -> None:
        super().__init__(network, *args, **options)
        labeler = getattr(teacher, "network", teacher)
        if not isinstance(labeler, keras.Model) or labeler is network:
            raise InputError("teacher must be a trained Keras model other than the network.")
        self.teacher = labeler
        self.teacher_steps = POSITIVE_COUNT.check("teacher_steps", teacher_steps)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        plain = super().objective(settings, False)
        name = "RST" if plain == "TRADES" else f"{plain} on a teacher's labels"
        return name if has_unlabeled_rows else plain

    @classmethod
    def for_run(cls, run: Run, network: keras.Model, **arguments: Any) -> Self:
        return cls(network, run.new_network(), **arguments)

    def before_training(self, run: Run) -> None:
        teacher = run.new_network()
        teacher.set_weights(self.network.get_weights())
        run.train_plainly(teacher, self.teacher_steps, "Training the teacher")
        self.teacher.set_weights(teacher.get_weights())

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        return self.network.trainable_weights

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            guesses = tf.argmax(self.teacher(step.x, training=False), -1, tf.int32)
            labels = tf.where(step.is_labeled, step.labels, guesses)
            loss = cross_entropy(step.clean_logits, labels) + self._robustness(step)
            step.add_loss("labeled_loss", loss, "labeled")
            step.add_loss("unlabeled_loss", loss, "unlabeled")
        return self.finish_step(step)
