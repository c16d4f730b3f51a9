"""Linear models, whose worst point has a closed form."""

import keras
import tensorflow as tf
from keras import layers

from attacks.ascent import probe
from attacks.classifier import logits_in
from attacks.layer_swaps import all_layers
from graph.reading import is_linear
from losses.classification import is_label
from threat.norms import Ball
from threat.rows import row_sum


def is_fixed_linear_map(network: keras.Model, shape: tuple[int, ...]) -> bool:
    """Whether it is the same linear map in training as in inference."""
    is_random = any(weight.name == "seed_generator_state" for weight in network.variables)
    has_norms = any(isinstance(part, layers.BatchNormalization) for part in all_layers(network))
    return not is_random and not has_norms and is_linear(network, shape)


def worst_linear_point(network: keras.Model, ball: Ball, labels: tf.Tensor) -> tf.Tensor:
    """The point of each row's ball with the least margin.

    Against class k that is the ball's farthest point along `w_k - w_y`. The rival is chosen
    after the box has had its say.
    """
    logits = tf.stop_gradient(logits_in(network(ball.x)))
    classes, shape = logits.shape[-1], ball.x.shape[1:]
    zeros = tf.zeros([classes, *shape])
    kernel = probe(lambda z, _: logits_in(network(z)), tf.linalg.diag_part, zeros).gradient
    headings = tf.reshape(kernel[None] - tf.gather(kernel, labels)[:, None], [-1, *shape])
    x = tf.repeat(ball.x, classes, axis=0)
    points = ball._replace(x=x).farthest(headings)
    gains = tf.reshape(row_sum(headings * (points - x)), [-1, classes])
    rivals = tf.argmax(
        tf.where(is_label(labels, logits), tf.float32.min, logits + gains), -1, tf.int32
    )
    return tf.gather(points, tf.range(tf.size(labels)) * classes + rivals)
