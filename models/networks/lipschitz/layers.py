"""The activation for a Lipschitz network of your own, and that network's form in stock Keras."""

import itertools
from typing import Any

import keras
import numpy as np

from attacks.layer_swaps import all_layers
from graph.rules import RULES
from models.networks.lipschitz.orthonormal import PREFIX, Orthonormal


@keras.saving.register_keras_serializable("robustlab")
class RotatedMaxMin(keras.layers.PReLU):
    """Takes the absolute value of every second channel, and so keeps the length of gradients.

    Between `Orthonormal` layers it can do all that MaxMin (Anil et al., 2019) does, since a pair's
    maximum and minimum are a rotation of its sum and the size of its difference.

    Args:
        **options: those of any Keras layer, such as `name`.

    Example:
        activation = robustlab.RotatedMaxMin()
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"trainable": False})

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.alpha_initializer = keras.initializers.Constant(folding_slopes(input_shape[-1]))
        self.shared_axes = list(range(1, len(input_shape) - 1)) or None
        super().build(input_shape)


RULES[RotatedMaxMin] = RULES[keras.layers.PReLU]


def folding_slopes(channels: int) -> list[float]:
    return np.resize([-1.0, 1.0], channels).tolist()


def as_stock(network: keras.Model) -> keras.Model:
    """A copy of a Lipschitz network that loads without robustlab.

    Args:
        network: a model with `Orthonormal` or `RotatedMaxMin`. Any other is returned as it is.

    Example:
        robustlab.as_stock(network).save("network.keras")
    """
    layers = all_layers(network)
    if not any(_is_constrained(one) or isinstance(one, RotatedMaxMin) for one in layers):
        return network
    numbers = itertools.count()

    def stock(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if _is_constrained(layer):
            config |= {"kernel_constraint": None, "name": f"{PREFIX}_{next(numbers)}_{layer.name}"}
        kind = keras.layers.PReLU if isinstance(layer, RotatedMaxMin) else type(layer)
        return kind.from_config(config)

    copy = keras.models.clone_model(network, clone_function=stock, recursive=True)
    copy.set_weights(network.get_weights())
    return copy


def _is_constrained(layer: keras.Layer) -> bool:
    return isinstance(getattr(layer, "kernel_constraint", None), Orthonormal)
