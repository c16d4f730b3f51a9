"""Tells a linear model, on which one step for each class is an exact attack."""

import keras
from keras import layers

from attacks.layer_swaps import all_layers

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
