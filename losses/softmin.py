"""SSDRL's soft minimum over labels, and the rule for which labels it can do without."""

import math

import tensorflow as tf


def softmin(
    values: tf.Tensor,
    softmin_lambda: float,
    kept: tf.Tensor | None = None,
    prior_logits: tf.Tensor | None = None,
) -> tf.Tensor:
    """`log(mean_y exp(lambda * values_y)) / lambda`, over the last axis.

    Args:
        values: a row of losses for each example, one for each label.
        softmin_lambda: -inf gives the minimum, 0 the mean and inf the maximum.
        kept: a mask. Other entries weigh nothing, but the mean still divides by all entries.
        prior_logits: weighs the mean by their softmax over the kept entries.

    Example:
        soft = robustlab.softmin(tf.constant([[0.1, 2.0, 3.0]]), softmin_lambda=-1.0)
    """
    values = tf.convert_to_tensor(values)
    kept = tf.ones_like(values, tf.bool) if kept is None else kept
    if prior_logits is not None and math.isfinite(softmin_lambda):
        prior = tf.nn.log_softmax(tf.where(kept, prior_logits, -1e9))
        if softmin_lambda == 0:
            return tf.reduce_sum(tf.exp(prior) * values, axis=-1)
        return tf.reduce_logsumexp(prior + softmin_lambda * values, axis=-1) / softmin_lambda
    if softmin_lambda == 0:
        return tf.reduce_mean(tf.where(kept, values, 0.0), axis=-1)
    sign = math.copysign(1.0, softmin_lambda)
    extreme = sign * tf.reduce_max(tf.where(kept, sign * values, values.dtype.min), axis=-1)
    if math.isinf(softmin_lambda):
        return extreme
    extreme = tf.stop_gradient(extreme)
    exponents = softmin_lambda * tf.where(kept, values - extreme[..., None], 0.0)
    # With expm1 and log1p a small |lambda| loses no digits.
    excess = tf.reduce_mean(tf.where(kept, tf.math.expm1(exponents), -1.0), axis=-1)
    return extreme + tf.math.log1p(excess) / softmin_lambda


def labels_that_weigh(logits: tf.Tensor, softmin_lambda: float, tolerance: float) -> tf.Tensor:
    """A mask of the labels whose weight in the softmin can matter, from clean logits alone.

    The adversarial loss is at least the clean one, so for lambda < 0 a label's unnormalised
    weight is at most `p(y|x)^|lambda|`. A label is kept where that reaches `tolerance` times
    its largest value. Below lambda = -1 this would keep too few, so the power stops at 1.
    """
    if tolerance == 0 or softmin_lambda >= 0 or math.isinf(softmin_lambda):
        return tf.ones_like(logits, tf.bool)
    log_ratio = logits - tf.reduce_max(logits, axis=-1, keepdims=True)
    return min(-softmin_lambda, 1.0) * log_ratio >= math.log(tolerance)


def weight_lost(
    clean_losses: tf.Tensor, phi: tf.Tensor, softmin_lambda: float, kept: tf.Tensor
) -> tf.Tensor:
    """`sum_skipped exp(lambda l) / sum_kept exp(lambda phi)` for each row, and at most 1.

    For the exact phi of a deterministic network this bounds the weight of the skipped labels.
    """
    if softmin_lambda >= 0 or math.isinf(softmin_lambda):
        return tf.zeros_like(phi[:, 0])
    held = tf.reduce_logsumexp(tf.where(kept, softmin_lambda * phi, phi.dtype.min), axis=-1)
    skipped = tf.exp(softmin_lambda * clean_losses - held[:, None])
    return tf.minimum(tf.reduce_sum(tf.where(kept, 0.0, skipped), axis=-1), 1.0)
