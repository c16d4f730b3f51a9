"""phi from above, in closed form, for a network whose Lipschitz constants are known.

Within distance t of x, `f_k - f_y` rises by at most `t K[y, k]`. So the loss there is at most

    g(t) = log sum_k exp(f_k - f_y + t K[y, k]),   and   phi(x, y) <= sup_t g(t) - gamma t^2 / 2.
"""

from typing import Any

import numpy as np
import tensorflow as tf

_TINY = 1e-300


def phi_bound(
    logits: tf.Tensor, constants: tf.Tensor, gamma: Any, leash: Any = None, cells: int = 4
) -> tuple[tf.Tensor, tf.Tensor]:
    """Two (rows, labels) tables: the bound, and the distance t at which it is reached.

    g is convex, so on each of the `cells` it lies below its chord, where the supremum is a
    parabola's. Thus any grid gives a proof. No input moves farther than a `leash`.
    """
    dtype = tf.convert_to_tensor(logits).dtype
    logits, constants, gamma = map(_double, (logits, constants, gamma))
    steepest = tf.stop_gradient(tf.reduce_max(constants, -1))
    farthest = steepest / gamma  # Beyond it the penalty grows faster than g can.
    farthest = farthest if leash is None else tf.minimum(farthest, _double(leash))
    t = farthest[:, None] * np.linspace(0, 1, cells + 1)

    # As a matrix product, so that nothing has the size of rows x labels x classes.
    logits -= tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
    growth = tf.exp(t[..., None] * (constants - steepest[:, None])[:, None])
    total = tf.einsum("nk,ytk->nyt", tf.exp(logits), growth) + _TINY
    g = tf.math.log(total) + t * steepest[:, None] - logits[..., None]

    near, far = t[:, :-1], t[:, 1:]
    slopes = tf.math.divide_no_nan(g[..., 1:] - g[..., :-1], far - near)
    best = tf.stop_gradient(tf.minimum(tf.maximum(slopes / gamma, near), far))
    values = g[..., :-1] + slopes * (best - near) - gamma * best**2 / 2
    is_highest = tf.one_hot(tf.argmax(values, -1), cells, dtype=tf.float64)
    phi, distances = (tf.cast(tf.reduce_sum(is_highest * v, -1), dtype) for v in (values, best))
    return phi, distances


def _double(values: Any) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(values, dtype_hint=tf.float64), tf.float64)
