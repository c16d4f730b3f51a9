"""Keeps a kernel's rows or columns orthonormal in training.

Proofs do not rely on that: they measure the weights.
"""

import keras
import tensorflow as tf

PREFIX = "orthonormal"
"""A stock layer cannot hold our constraint, so this start of its name stands for that."""


@keras.saving.register_keras_serializable("robustlab")
class Orthonormal(keras.constraints.Constraint):
    """A `kernel_constraint` under which a layer stretches no distance.

    It suits a dense layer, and a convolution whose stride is the size of its kernel. Start the
    kernel with `kernel_initializer="orthogonal"`. It works under Keras' own `fit` too.

    Example:
        constraint = robustlab.Orthonormal()
        keras.layers.Dense(128, kernel_initializer="orthogonal", kernel_constraint=constraint)
    """

    def __call__(self, kernel: tf.Tensor) -> tf.Tensor:
        return retracted(kernel)


def is_orthonormal(weight: keras.Variable) -> bool:
    is_marked = weight.name == "kernel" and weight.path.split("/")[-2:][0].startswith(f"{PREFIX}_")
    return is_marked or isinstance(weight.constraint, Orthonormal)


def tangent(gradient: tf.Tensor, kernel: keras.Variable) -> tf.Tensor:
    """The part of the gradient that turns the kernel. The rest would only stretch it."""
    g, w = _matrix(gradient), _matrix(kernel)
    product = _gram(w, g)
    return tf.reshape(g - _times(w, (product + tf.transpose(product)) / 2), kernel.shape)


def retracted(kernel: keras.Variable) -> tf.Tensor:
    """One Newton-Schulz step, which takes a singular value s to `(3 s - s^3) / 2`.

    That is at most 1 in size for any s up to 2, and 1 to second order after a small update.
    """
    w = _matrix(kernel)
    gram = _gram(w, w)
    identity = tf.eye(gram.shape[0])
    shrink = tf.minimum(4 / (1 + tf.norm(gram - identity)), 1.0)
    factor = tf.sqrt(shrink) * (1.5 * identity - shrink / 2 * gram)
    return tf.reshape(_times(w, factor), kernel.shape)


def _matrix(kernel: tf.Tensor | keras.Variable) -> tf.Tensor:
    return tf.reshape(kernel, [-1, kernel.shape[-1]])


def _gram(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The smaller of `a' b` and `a b'`."""
    is_tall = a.shape[0] >= a.shape[1]
    return tf.matmul(a, b, transpose_a=is_tall, transpose_b=not is_tall)


def _times(w: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
    return w @ square if w.shape[0] >= w.shape[1] else square @ w
