"""Many linear models of `l1_adversarial`, trained on the same batches as one computation.

Against class k, the worst point of a row with label y is `x - epsilon sign(w_y - w_k)`. Those
points are never built: what they add to the logits and to the gradient depends on (y, k) alone.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class LinearModels(NamedTuple):
    """`kernels` is (models, classes, inputs), `biases` (models, classes); the rest (models,)."""

    kernels: tf.Tensor
    biases: tf.Tensor
    epsilons: tf.Tensor
    l1s: tf.Tensor

    @classmethod
    def zeros(
        cls, settings: list[tuple[float, float]], classes: int, inputs: int
    ) -> "LinearModels":
        """One model for each (epsilon, l1)."""
        count = len(settings)
        rest = tf.unstack(tf.constant(settings, tf.float32), axis=1)
        return cls(tf.zeros([count, classes, inputs]), tf.zeros([count, classes]), *rest)

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        """Of shape (models, rows, classes)."""
        return tf.einsum("nd,mkd->mnk", x, self.kernels) + self.biases[:, None]

    def robust_errors(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Exact, in l-inf without a box."""
        lengths = tf.reduce_sum(tf.abs(self.kernels[:, :, None] - self.kernels[:, None]), axis=-1)
        worst = self.logits(x) + self.epsilons[:, None, None] * tf.gather(lengths, y, axis=1)
        return np.mean(np.argmax(worst, axis=-1) != y, axis=1)


@tf.function(autograph=False)
def train_together(
    models: LinearModels, x: tf.Tensor, y: tf.Tensor, batches: tf.Tensor, rate: float
) -> LinearModels:
    """One SGD step for each row of `batches`, which holds positions in `x`."""

    def step(i: tf.Tensor, models: LinearModels) -> tuple[tf.Tensor, LinearModels]:
        return i + 1, _step(models, tf.gather(x, batches[i]), tf.gather(y, batches[i]), rate)

    return tf.while_loop(
        lambda i, _: i < tf.shape(batches)[0], step, (0, models), parallel_iterations=1
    )[1]


def _step(models: LinearModels, x: tf.Tensor, y: tf.Tensor, rate: float) -> LinearModels:
    kernels, classes = models.kernels, models.kernels.shape[1]
    epsilons, l1s = models.epsilons[:, None, None], models.l1s[:, None, None]
    # Each pair of classes is held once; `sides[y, k]` picks it out, with its sign.
    first, second = np.eye(classes, dtype=np.float32)[np.array(np.triu_indices(classes, 1))]
    pairs = first - second
    sides = np.einsum("py,pk->ykp", first, second) - np.einsum("py,pk->ykp", second, first)

    signs = tf.sign(tf.matmul(pairs, kernels))
    effects = epsilons * tf.matmul(signs, kernels, transpose_b=True)  # On each logit, by pair.
    reach = tf.einsum("ykp,mp->myk", np.abs(sides), tf.reduce_sum(effects * pairs, axis=-1))
    logits, truth = models.logits(x), tf.one_hot(y, classes)
    threats = tf.where(truth > 0, tf.float32.min, logits + tf.gather(reach, y, axis=1))
    rivals = tf.argmax(threats, axis=-1, output_type=tf.int32)
    picks = tf.gather(sides.reshape(classes**2, -1), y * classes + rivals)

    slopes = (tf.nn.softmax(logits - picks @ effects) - truth) / tf.cast(tf.size(y), tf.float32)
    by_pair = epsilons * tf.matmul(slopes, picks, transpose_a=True)
    gradient = tf.einsum("mnk,nd->mkd", slopes, x) - by_pair @ signs + l1s * tf.sign(kernels)
    return models._replace(
        kernels=kernels - rate * gradient,
        biases=models.biases - rate * tf.reduce_sum(slopes, axis=1),
    )
