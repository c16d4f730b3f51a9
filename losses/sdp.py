"""The SDP relaxation of Raghunathan, Steinhardt and Liang (2018), in low-rank form.

For a network `W2 relu(W1 x)` and a combination `v` of the hidden units, let `A = diag(v) W1`
and let `B` be `A` with its column sums as an extra first row. Within l-inf distance epsilon,
`v . relu(W1 x)` moves by at most `epsilon / 4 * SDP`, where

    SDP = max 2 <Z, B U>   over matrices Z and U with rows of length 1.

Eq. (7) of Yin et al. takes the sums of A's rows in place of its columns, which is unsound.

`first` is (hidden, inputs) and `combinations` is (hidden, problems). Factors are
(rows, problems, rank), so that all problems share each matrix product.
"""

import tensorflow as tf


def hidden_products(first: tf.Tensor, combinations: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
    """`B U`, of shape (1 + hidden, problems, rank)."""
    rows = combinations[..., None] * tf.tensordot(first, u, 1)
    return tf.concat([tf.reduce_sum(rows, axis=0, keepdims=True), rows], axis=0)


def input_products(first: tf.Tensor, combinations: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    """`B' Z`, of shape (inputs, problems, rank)."""
    return tf.tensordot(first, combinations[..., None] * (z[:1] + z[1:]), [[0], [0]])


def unit_rows(factor: tf.Tensor) -> tf.Tensor:
    return factor * tf.math.rsqrt(tf.reduce_sum(tf.square(factor), -1, keepdims=True) + 1e-36)


def sdp_estimate(
    first: tf.Tensor, combinations: tf.Tensor, z: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """One round of alternating maximisation: each problem's value, and the better Z.

    The value approaches the SDP from below, so it can train a network but not certify one.
    Its gradient holds the factors fixed.
    """
    u = tf.stop_gradient(unit_rows(input_products(first, combinations, z)))
    products = hidden_products(first, combinations, u)
    z = tf.stop_gradient(unit_rows(products))
    return 2 * tf.reduce_sum(z * products, axis=[0, 2]), z
