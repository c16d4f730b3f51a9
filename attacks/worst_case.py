"""Keeps, for each row, the worst point that an attack has passed through."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from attacks.ascent import Forward, Loss, Move, Probe, ascend, probe
from losses.classification import margin, targeted_margin
from threat.norms import Ball
from threat.rows import per_row

_TINY = 1e-30
_CLASSES = tf.TensorSpec([None], tf.int32)


class Found(NamedTuple):
    """For each row a point and its score: below 0 it is misclassified, else how near it came."""

    z: Any
    score: Any

    def or_worse(self, other: "Found") -> "Found":
        is_worse = other.score < self.score
        z = tf.where(per_row(is_worse, self.z), other.z, self.z)
        return Found(z, tf.where(is_worse, other.score, self.score))


@dataclasses.dataclass(frozen=True)
class Problem:
    """A batch to attack. A target of -1 means any class but the label."""

    forward: Forward
    ball: Ball
    labels: tf.Tensor
    targets: tf.Tensor

    def judge(self, z: tf.Tensor, logits: tf.Tensor | None = None) -> Found:
        logits = self.forward(z, 0) if logits is None else logits
        return Found(z, _score(logits, self.labels, self.targets))

    def search(
        self, loss: Loss, move: Move, start: tf.Tensor, steps: int | tf.Tensor, memory: Any = ()
    ) -> Found:
        """The worst of all iterates of an ascent, and of one last full step from its end.

        That last step is exact where the model is linear over the ball.
        """

        def tracking(at: Probe, memories: tuple[Found, Any]) -> tuple[tf.Tensor, Any]:
            z, memory = move(at._replace(gradient=finite(at.gradient)), memories[1])
            return z, (memories[0].or_worse(self.judge(at.z, at.logits)), memory)

        nothing = Found(start, tf.fill(tf.shape(self.labels), tf.float32.max))
        z, (worst, _) = ascend(self.forward, loss, tracking, start, steps, (nothing, memory))
        end = probe(self.forward, loss, z)
        worst = worst.or_worse(self.judge(z, end.logits))
        return worst.or_worse(self.judge(self.ball.farthest(finite(end.gradient))))


# Traced once, and not at each of its uses in each attack.
@tf.function(input_signature=[tf.TensorSpec([None, None]), _CLASSES, _CLASSES], autograph=False)
def _score(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Any wrong class counts, whatever the target. So does an output that is not a number."""
    is_wrong = tf.argmax(logits, -1, tf.int32) != labels
    depth = tf.minimum(margin(logits, labels), -_TINY)
    score = tf.where(is_wrong, depth, targeted_margin(logits, labels, targets))
    return tf.where(tf.reduce_any(tf.math.is_nan(logits), -1), -_TINY, score)


def finite(gradient: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_finite(gradient), gradient, 0.0)
