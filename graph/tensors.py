"""The graph's arithmetic in TensorFlow, where it has gradients."""

import keras
import tensorflow as tf

from graph.activations import SQUARE, Function, Relu
from graph.convolutions import convolve
from graph.maps import Mix
from graph.nodes import Graph


class Tensors:
    """The counterpart of `graph.maps.Arrays`."""

    reshape, transpose, maximum, minimum = tf.reshape, tf.transpose, tf.maximum, tf.minimum
    convolve = staticmethod(convolve)

    @staticmethod
    def activate(function: Function, z: tf.Tensor) -> tf.Tensor:
        if function == Relu():
            return tf.nn.relu(z)
        if function is SQUARE:
            return tf.square(z)
        return keras.activations.get(function.name)(z, *function.arguments)


def interval_margins(graph: Graph, low: tf.Tensor, high: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Lower bounds on `f_label - f_k` by row and k, for training. It ignores rounding."""
    last, intervals = graph.nodes[-1], graph.intervals(low, high, Tensors)
    if not (isinstance(last.map, Mix) and last.map.before == last.map.after == 1):
        lowest = tf.gather(intervals[-1][0], labels, batch_dims=1)[:, None] - intervals[-1][1]
        return lowest * (1 - tf.one_hot(labels, graph.classes))
    # Folding the differences into the last layer lets what the classes share cancel.
    (low, high), kernel = intervals[last.source], last.map.weights
    middle = last.forward({last.source: (low + high) / 2}, Tensors)
    sizes = tf.abs(tf.gather(tf.transpose(kernel), labels)[:, :, None] - kernel)
    spread = tf.reduce_sum((high - low)[:, :, None] / 2 * sizes, axis=1)
    return tf.gather(middle, labels, batch_dims=1)[:, None] - middle - spread


def interval_margins_by_label(graph: Graph, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """The same by row, label and k, for a network that ends in a dense layer."""
    last = graph.nodes[-1]
    (low, high), kernel = graph.intervals(low, high, Tensors)[last.source], last.map.weights
    middle = last.forward({last.source: (low + high) / 2}, Tensors)
    spread = tf.tensordot((high - low) / 2, tf.abs(kernel[:, :, None] - kernel[:, None]), 1)
    return middle[:, :, None] - middle[:, None] - spread
