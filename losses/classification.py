"""Losses on logits. Each takes rows of logits and returns one value for each row."""

import numpy as np
import tensorflow as tf


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """`-log softmax(logits)[label]`, for each row.

    Args:
        logits: a row of scores for each example.
        labels: the class of each example.

    Example:
        losses = robustlab.cross_entropy(network(x), y)
    """
    return -label_entry(tf.nn.log_softmax(logits), labels)


def kl_divergence(p_logits: tf.Tensor, q_logits: tf.Tensor) -> tf.Tensor:
    """`KL(p || q) = sum p log(p / q)`, in logarithms so that saturated logits stay finite.

    Args:
        p_logits, q_logits: the logits of the two distributions, a row for each example.

    Example:
        divergences = robustlab.kl_divergence(network(x), network(x + 0.1))
    """
    log_p, log_q = tf.nn.log_softmax(p_logits), tf.nn.log_softmax(q_logits)
    return tf.reduce_sum(tf.exp(log_p) * (log_p - log_q), axis=-1)


def margin(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The label's logit less the largest other logit. Above 0, the answer is correct.

    Args:
        logits: a row of scores for each example.
        labels: the class of each example.

    Example:
        margins = robustlab.margin(network(x), y)
    """
    logits = tf.convert_to_tensor(logits)
    others = tf.where(is_label(labels, logits), logits.dtype.min, logits)
    # Not reduce_max: it shares the gradient among tied rivals, whose pulls can cancel.
    return label_entry(logits, labels) - label_entry(logits, tf.argmax(others, axis=-1))


def is_label(labels: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    """A mask with the shape of `table` that is true at each row's label."""
    classes = tf.convert_to_tensor(table).shape[-1] or tf.shape(table)[-1]
    return tf.one_hot(tf.cast(labels, tf.int32), classes, True, False)


def label_entry(table: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """`table[i, labels[i]]`."""
    return tf.reduce_sum(tf.where(is_label(labels, table), table, tf.zeros_like(table)), axis=-1)


def log_odds_against(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """`log((1 - p_label) / p_label)`, of which cross-entropy is the softplus.

    It ranks points as cross-entropy does and its gradient has the same direction, but that
    gradient does not round to zero when the model is sure.
    """
    others = tf.where(is_label(labels, logits), logits.dtype.min, logits)
    return tf.reduce_logsumexp(others, axis=-1) - label_entry(logits, labels)


def targeted_margin(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The label's logit less the target's. A target of -1 stands for the largest other."""
    gap = label_entry(logits, labels) - label_entry(logits, targets)
    return tf.where(targets < 0, margin(logits, labels), gap)


def targeted_dlr(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The targeted difference-of-logits ratio (Croce and Hein, 2020), which ignores scale.

    Its denominator needs four classes; with fewer this is the negative margin.
    """
    gap = targeted_margin(logits, labels, targets)
    if logits.shape[-1] < 4:
        return -gap
    top = tf.math.top_k(logits, 4).values
    return -gap / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def ramp_loss(margins: tf.Tensor, margin: float = 1.0) -> tf.Tensor:
    """1 up to a margin of 0, falling evenly to 0 at `margin`. It lies above the 0-1 loss.

    Args:
        margins: the margin of each example.
        margin: where the loss reaches 0.

    Example:
        losses = robustlab.ramp_loss(robustlab.margin(network(x), y), margin=1.0)
    """
    return tf.clip_by_value(1 - margins / margin, 0, 1)


def attackers_loss(logits: tf.Tensor, labels: tf.Tensor, target: int | None) -> tf.Tensor:
    """Cross-entropy; with a target, against it alone. The target's own rows have no slope."""
    if target is None:
        return cross_entropy(logits, labels)
    return tf.nn.softplus(logits[:, target] - label_entry(logits, labels))


def is_attacked(classes: int, target: int | None) -> np.ndarray:
    """A (labels, rivals) mask of the margins that an attacker tries to lower."""
    rivals = np.ones(classes, bool) if target is None else np.arange(classes) == target
    return rivals & ~np.eye(classes, dtype=bool)
