"""Input spaces: the units in which the adversary moves, and in which radii and gamma are given."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from data.dataset import Dataset
from data.tables.columns import Column, by_feature, is_number

LAYER_NAME = "input_space"

_TINY = 1e-7
_MOST_ZCA_FEATURES = 12_288
# Below the variance of rounding to 8 bits, whitening would only blow up that rounding.
_LEAST_VARIANCE = 1 / (12 * 255**2)


@dataclasses.dataclass(frozen=True, eq=False)
class InputSpace:
    """The map `(x - mean) / deviation`, followed by a whitening matrix in the ZCA space.

    Under a threat file `deviation` holds its changes, and `spread` the true deviations in those.
    """

    name: str
    bounds: tuple[float, float] | None
    mean: np.ndarray | float = 0.0
    deviation: np.ndarray | float = 1.0
    whitening: np.ndarray | None = None
    spread: np.ndarray | float = 1.0

    def apply(self, x: tf.Tensor) -> tf.Tensor:
        x = (x - np.float32(self.mean)) / np.float32(self.deviation)
        if self.whitening is None:
            return x
        flat = tf.reshape(x, [-1, len(self.whitening)])
        return tf.reshape(flat @ self.whitening, tf.shape(x))

    def in_front_of(self, network: keras.Model) -> keras.Model:
        """A stock Keras model that takes raw inputs, and shares its weights with `network`."""
        if self.name == "pixel":
            return network
        shape = network.input_shape[1:]
        return keras.Sequential([keras.Input(shape), self._layer(shape), network], name="model")

    def undoing(self, shape: tuple[int, ...]) -> list[keras.Layer]:
        """Layers from this space back to raw inputs, for a network that was made for those."""
        if self.whitening is not None:
            raise InputError(
                "Your own network takes raw inputs, so it cannot use --input_space=zca."
            )
        return [] if self.name == "pixel" else [self._layer(shape, invert=True)]

    def _layer(self, shape: tuple[int, ...], invert: bool = False) -> keras.Layer:
        if self.whitening is None:
            mean, variance = (
                np.broadcast_to(v, shape[-1:]).tolist() for v in (self.mean, self.deviation**2)
            )
            if np.min(self.deviation) < 10 * _TINY:  # Keras would divide by no less than that.
                unit = np.sqrt(variance)
                scale, offset = (
                    (unit, np.array(mean)) if invert else (1 / unit, -np.array(mean) / unit)
                )
                return keras.layers.Rescaling(scale.tolist(), offset.tolist(), name=LAYER_NAME)
            return keras.layers.Normalization(
                mean=mean, variance=variance, invert=invert, name=LAYER_NAME
            )
        dense = keras.layers.Dense(len(self.whitening), trainable=False)
        stack = [keras.Input(shape), keras.layers.Flatten(), dense, keras.layers.Reshape(shape)]
        layer = keras.Sequential(stack, name=LAYER_NAME)
        dense.set_weights([self.whitening, -np.ravel(self.mean) @ self.whitening])
        return layer


def fit_space(name: str, dataset: Dataset, rows: np.ndarray) -> InputSpace:
    """The space of this name, with whatever it estimates taken from `rows` alone."""
    if dataset.columns and name != "standard":
        raise InputError(f"--input_space={name} is for pixels. A table is in the standard space.")
    if name != "standard":
        check_pixels(dataset, f"--input_space={name}", "pass --input_space=standard")
    return _SPACES[name](dataset, rows)


def check_pixels(dataset: Dataset, needed_by: str, other_fix: str) -> None:
    if dataset.x.dtype != np.uint8:
        arrays = [array for array in dataset.x.arrays if len(array)]
        low, high = min(a.min() for a in arrays), max(a.max() for a in arrays)
        if low < 0 or high > 1:
            raise InputError(
                f"The inputs run from {low:g} to {high:g}, but {needed_by} takes pixels in [0, 1]. "
                f"Scale them so and let the model normalise, or {other_fix}."
            )


def _standard(dataset: Dataset, rows: np.ndarray) -> InputSpace:
    """Standard deviations from the mean, for each column or channel."""
    width = dataset.input_shape[-1]
    count = len(rows) * np.prod(dataset.input_shape[:-1], dtype=int)
    mean = sum(x.reshape(-1, width).sum(axis=0) for x in _blocks(dataset, rows)) / count
    squares = sum(((x.reshape(-1, width) - mean) ** 2).sum(axis=0) for x in _blocks(dataset, rows))
    deviation = np.sqrt(squares / count)
    if dataset.columns:  # Zeros and ones stay as they are: a rare one would become a huge input.
        mean, deviation = mean * is_number(dataset.columns), deviation * is_number(dataset.columns)
    deviation = np.where(deviation > _TINY * np.minimum(np.abs(mean), 1), deviation, 1.0)
    unit = units_of(dataset.columns, deviation)
    return InputSpace("standard", None, mean, unit, spread=deviation / unit)


def units_of(columns: Sequence[Column] | None, otherwise: np.ndarray) -> np.ndarray:
    """What a radius of 1 means for each feature: a threat file's change, where there is one."""
    changes = by_feature(columns, [column.change for column in columns], 0) if columns else 0
    return np.where(changes, changes, otherwise)


def _zca(dataset: Dataset, rows: np.ndarray) -> InputSpace:
    features = int(np.prod(dataset.input_shape))
    if features > _MOST_ZCA_FEATURES:
        raise InputError(
            f"--input_space=zca takes at most {_MOST_ZCA_FEATURES:,} values for each input, and "
            f"these have {features:,}. Use a smaller --image_size or another space."
        )
    mean = sum(x.sum(axis=0) for x in _blocks(dataset, rows)) / len(rows)
    centered = ((x - mean).reshape(-1, features) for x in _blocks(dataset, rows))
    variances, axes = np.linalg.eigh(sum(x.T @ x for x in centered) / len(rows))
    whitening = (axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))) @ axes.T
    return InputSpace("zca", None, mean, whitening=whitening.astype(np.float32))


def _blocks(dataset: Dataset, rows: np.ndarray) -> Iterator[np.ndarray]:
    return (dataset.inputs(block).astype(np.float64) for block in dataset.blocks(rows))


_SPACES: dict[str, Callable[[Dataset, np.ndarray], InputSpace]] = {
    "pixel": lambda *_: InputSpace("pixel", (0.0, 1.0)),
    "signed": lambda *_: InputSpace("signed", (-1.0, 1.0), mean=128 / 255, deviation=128 / 255),
    "standard": _standard,
    "zca": _zca,
}
