"""Linear models, whose worst point has a closed form."""

import keras
import tensorflow as tf
from keras import layers

from attacks.ascent import probe
from attacks.classifier import logits_in
from attacks.layer_swaps import all_layers
from losses.classification import is_label
from threat.norms import Ball
from threat.rows import row_sum

_AFFINE = (
    layers.Activation,
    layers.AveragePooling2D,
    layers.BatchNormalization,
    layers.Conv2D,
    layers.Dense,
    layers.Dropout,
    layers.Flatten,
    layers.GlobalAveragePooling2D,
    layers.Identity,
    layers.InputLayer,
    layers.Normalization,
    layers.Rescaling,
    layers.Reshape,
    layers.ZeroPadding2D,
)


def is_linear(network: keras.Model | None) -> bool:
    """Whether, by its layers, the network's logits are an affine function of its input."""
    if network is None:
        return False
    parts = all_layers(network)
    models = [part for part in parts if isinstance(part, keras.Model)]
    if not all(hasattr(model, "operations") or type(model) is keras.Sequential for model in models):
        return False  # A subclass can do anything in its `call`.
    parts += [operation for model in models for operation in getattr(model, "operations", ())]
    last = network.layers[-1]
    while isinstance(last, keras.Model):
        last = last.layers[-1]

    def is_affine(part: keras.Operation) -> bool:
        activation = getattr(getattr(part, "activation", None), "__name__", "linear")
        if part is last and (type(part) is layers.Softmax or activation in ("softmax", "sigmoid")):
            return type(part) in (layers.Softmax, layers.Dense, layers.Activation)
        return type(part) in _AFFINE and activation == "linear"

    return all(is_affine(part) for part in parts if not isinstance(part, keras.Model))


def is_fixed_linear_map(network: keras.Model) -> bool:
    """Whether it is also the same linear map in training as in inference."""
    changing = layers.BatchNormalization, layers.Dropout
    return is_linear(network) and not any(isinstance(p, changing) for p in all_layers(network))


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
