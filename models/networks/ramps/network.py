"""--network=ramps: stock layers that cut each column where its data lies, as trees do.

A number is spread over ramps `clip((x - k[i]) / (k[i + 1] - k[i]), 0, 1)` between its quantiles
(Gorishniy et al., 2022). Anything linear in those is a sum of one function of each column, so its
range under a threat is the sum of those functions' ranges.
"""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

_RAMPS, _UNITS, _MOST_UNITS = 12, 32, 128
_L1, _FEW_ROWS = 0.035, 500
_NARROWEST = 1e-3  # Of a ramp's distance from 0. Rounding would matter on a steeper one.
_LAYERS = {
    "to_ramps": layers.Dense,
    "ramps": layers.ReLU,
    "centred": layers.Rescaling,
    "hidden": layers.Dense,
    "by_column": layers.Dense,
    "head": layers.Dense,
    "logits": layers.Add,
}


class Ramps(NamedTuple):
    """Such a network, as `head(relu(hidden(r))) + by_column(r)` of its ramps `r`.

    Attributes:
        features: the input that each ramp takes, in rising order.
        starts, widths: of each ramp, in the units of that input.
        sizes: the largest number on the way to each ramp, in those units. Rounding grows with it.
        offsets: what is added to each ramp, to centre it.
    """

    features: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray
    hidden: layers.Dense
    by_column: layers.Dense
    head: layers.Dense

    def of(self, x: tf.Tensor) -> tf.Tensor:
        taken = tf.transpose(tf.gather(tf.transpose(x), self.features))
        heights = (taken - np.float32(self.starts)) / np.float32(self.widths)
        return tf.clip_by_value(heights, 0.0, 1.0)


def ramps_network(sample: np.ndarray, classes: int, rows: int | None = None) -> keras.Model:
    """The network for tables, which spreads each column over ramps between its quantiles.

    Args:
        sample: rows of the table, as numbers. The ramps lie between their quantiles.
        classes: the number of outputs.
        rows: how many rows will train it. Fewer rows get a larger l1 penalty.

    Example:
        ramps = robustlab.ramps_network(np.random.default_rng(0).normal(size=(500, 8)), classes=2)
    """
    l1 = _L1 / math.sqrt(max(rows or len(sample), _FEW_ROWS)) / max(classes / 2, 1)
    knots = [_knots(values) for values in sample.T]
    features = np.repeat(np.arange(len(knots)), [len(own) - 1 for own in knots])
    starts = np.concatenate([own[:-1] for own in knots])
    widths = np.concatenate([np.diff(own) for own in knots])

    inputs = keras.Input((len(knots),))
    to_ramps = layers.Dense(len(starts), trainable=False, name="to_ramps")
    ramps = layers.ReLU(max_value=1.0, name="ramps")(to_ramps(inputs))
    to_ramps.set_weights([(np.c_[: len(knots)] == features) / widths, -starts / widths])
    # Uncentred, the ramps rise together, and one step of the optimizer can switch a unit off.
    means = np.clip((sample[:, features] - starts) / widths, 0, 1).mean(axis=0)
    ramps = layers.Rescaling(1.0, (-means).tolist(), name="centred")(ramps)
    sparse, sparser = (keras.regularizers.L1(strength) for strength in (l1, 2 * l1))
    units = min(_UNITS * math.ceil(classes / 2), _MOST_UNITS)
    hidden = layers.Dense(units, "relu", kernel_regularizer=sparse, name="hidden")(ramps)
    by_column = layers.Dense(
        classes,
        use_bias=False,
        kernel_initializer="zeros",
        kernel_regularizer=sparser,
        name="by_column",
    )
    parts = [
        by_column(ramps),
        layers.Dense(classes, kernel_regularizer=sparse, name="head")(hidden),
    ]
    return keras.Model(inputs, layers.Add(name="logits")(parts), name="network")


def ramps_of(network: keras.Model | None) -> Ramps | None:
    """None for any other network. Layers in front may scale and shift the inputs."""
    *front, last = _in_sequence(network)
    found = {layer.name: layer for layer in getattr(last, "layers", [])[1:]}
    if {name: type(layer) for name, layer in found.items()} != _LAYERS:
        return None
    if any(type(layer) not in (layers.Rescaling, layers.Normalization) for layer in front):
        return None
    with tf.init_scope():
        kernel, bias = (np.asarray(weights, float) for weights in found["to_ramps"].get_weights())
        scales, shifts, zeros = _affine_map(front, len(kernel))
    kernel, bias = kernel * scales[:, None], bias + shifts @ kernel
    features, slopes = kernel.argmax(axis=0), kernel.max(axis=0)
    if np.count_nonzero(kernel) != len(slopes) or slopes.min() <= 0:
        return None
    starts, widths = -bias / slopes, 1 / slopes
    is_inner = np.diff(features) == 0
    gaps = (starts[1:] - starts[:-1] - widths[:-1])[is_inner]
    sizes = np.abs(starts) + widths + zeros[features]
    is_chain = np.all(np.diff(features) >= 0) and np.all(
        np.abs(gaps) <= 2.0**-21 * sizes[:-1][is_inner]
    )
    if not is_chain or found["ramps"].max_value != 1 or found["centred"].scale != 1:
        return None
    if found["by_column"].use_bias or found["hidden"].activation is not keras.activations.relu:
        return None
    offsets = np.asarray(found["centred"].offset, np.float32)
    trained = found["hidden"], found["by_column"], found["head"]
    return Ramps(features, starts, widths, sizes, offsets, *trained)


def _in_sequence(layer: Any) -> list[Any]:
    if not isinstance(layer, keras.Sequential) or not layer.layers:
        return [layer]
    return [part for inner in layer.layers for part in _in_sequence(inner)]


def _affine_map(front: list[keras.Layer], features: int) -> tuple[np.ndarray, ...]:
    """The scales and shifts that these layers come to, and the largest shift on the way."""
    scales, shifts, zeros = np.ones(features), np.zeros(features), np.zeros(features)
    for layer in front:
        if isinstance(layer, layers.Rescaling):
            scale, shift = np.asarray(layer.scale, float), np.asarray(layer.offset, float)
        else:
            mean, variance = (np.ravel(v).astype(float) for v in (layer.mean, layer.variance))
            unit = np.maximum(np.sqrt(variance), keras.config.epsilon())
            scale, shift = (unit, mean) if layer.invert else (1 / unit, -mean / unit)
        scales, shifts = scales * scale, shifts * scale + shift
        zeros = np.maximum(zeros, np.abs(shifts) / np.maximum(np.abs(scales), 1e-30))
    return scales, shifts, zeros


def _knots(values: np.ndarray) -> np.ndarray:
    """Values that occur, so that a count's knots are whole. A column that is mostly 0 has fewer."""
    shares = np.linspace(0, 1, _RAMPS + 1)
    candidates = np.unique(values)
    if len(candidates) > len(shares):
        candidates = np.unique(np.quantile(values, shares, method="inverted_cdf"))
    knots = [float(candidates[0])]
    for knot in candidates[1:].tolist():
        if knot - knots[-1] > _NARROWEST * max(abs(knot), abs(knots[-1]), 1e-3):
            knots.append(knot)
    return np.array(knots if len(knots) > 1 else [knots[0], knots[0] + max(abs(knots[0]), 1)])
