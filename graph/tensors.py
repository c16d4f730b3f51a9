"""The graph's arithmetic in TensorFlow, where it has gradients."""

from typing import Any

import keras
import tensorflow as tf

from graph.activations import Function, Relu


class Tensors:
    """The counterpart of `graph.maps.Arrays`."""

    reshape, transpose, maximum, minimum = tf.reshape, tf.transpose, tf.maximum, tf.minimum

    @staticmethod
    def activate(function: Function, z: tf.Tensor) -> tf.Tensor:
        if function == Relu():
            return tf.nn.relu(z)
        return keras.activations.get(function.name)(z, *function.arguments)

    @staticmethod
    def convolve(x: tf.Tensor, kernel: Any, strides: tuple[int, ...], padding: Any) -> tf.Tensor:
        return tf.nn.conv2d(x, kernel, strides, [(0, 0), *padding, (0, 0)])
