"""The cost of moving an input."""

import tensorflow as tf

from threat.rows import row_sum


def transport_cost(z: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`c = 1/2 ||z - x||^2`.

    The supplement of Najafi et al. omits the half. Their code, their gammas and their
    theory (a 1-strongly convex cost) all have it.

    Args:
        z, x: the moved inputs and the clean ones.

    Example:
        costs = robustlab.transport_cost(x + 0.1, x)
    """
    return 0.5 * tf.reshape(row_sum(tf.square(z - x)), [-1])
