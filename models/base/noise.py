"""Stateless noise that is the same in graph mode and under XLA."""

from typing import Any

import tensorflow as tf

_LEVELS = 2**23


def derive_key(key: Any, number: Any) -> tf.Tensor:
    """A new pair of int64 seeds, unrelated to `key` and to that of any other `number`."""
    seed = tf.stack([tf.cast(key[0], tf.int64) * 2**31 + key[1], tf.cast(number, tf.int64)])
    return tf.random.stateless_uniform([2], seed, 0, 2**31 - 1, tf.int64, alg="philox")


def uniform_noise(shape: Any, key: tf.Tensor) -> tf.Tensor:
    """Uniform in (-1, 1). The two compilers draw the same integers, but not the same floats."""
    levels = tf.random.stateless_uniform(shape, key, 0, _LEVELS, tf.int32, alg="philox")
    return (tf.cast(levels, tf.float32) + 0.5) * (2 / _LEVELS) - 1


def normal_noise(shape: Any, key: tf.Tensor) -> tf.Tensor:
    return 2**0.5 * tf.math.erfinv(uniform_noise(shape, key))
