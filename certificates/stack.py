"""Reads a Keras model as a stack of float64 affine maps, ReLUs and max-pools on flat vectors."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import layers
from scipy import sparse

from certificates.windows import convolution_matrix, padding_matrix, pooling_windows, window_means
from core.errors import InputError


class NotCertifiable(InputError):
    """The model has a part that no certificate covers."""


@dataclasses.dataclass(frozen=True)
class Affine:
    """`matrix @ v + bias`. The matrix is a NumPy array or a sparse one.

    `parts` are the maps that were merged into it, which the model computes and rounds one by one.
    """

    matrix: Any
    bias: np.ndarray
    parts: tuple["Affine", ...] = ()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.matrix.T + self.bias

    def then(self, other: "Affine") -> "Affine":
        return Affine(other.matrix @ self.matrix, other(self.bias), (*self.parts, other))

    @functools.cached_property
    def sizes(self) -> Any:
        return abs(self.matrix)

    @functools.cached_property
    def fan_in(self) -> int:
        return int((self.matrix != 0).sum(axis=1).max())

    def between(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' intervals."""
        middle, spread = self((low + high) / 2), (high - low) / 2 @ self.sizes.T
        return middle - spread, middle + spread

    @property
    def dense(self) -> np.ndarray:
        return self.matrix.toarray() if sparse.issparse(self.matrix) else self.matrix


@dataclasses.dataclass(frozen=True)
class Relu:
    leak: float = 0.0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.maximum(rows, self.leak * rows)


@dataclasses.dataclass(frozen=True)
class MaxPool:
    """`windows` lists each output's inputs; a window cut by the edge repeats one."""

    windows: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.windows].max(axis=-1)


Operation = Affine | Relu | MaxPool
Stack = list[Operation]

_UNCHANGED = (
    layers.InputLayer,
    layers.Flatten,
    layers.Reshape,
    layers.Identity,
    layers.Dropout,
    layers.SpatialDropout2D,
    layers.GaussianNoise,
    layers.Activation,
)
_PRECISE = "float32", "float64"
_ELEMENTWISE = (layers.BatchNormalization, layers.Normalization, layers.Rescaling)


def read_stack(network: keras.Model | None, shape: tuple[int, ...]) -> Stack:
    """It starts and ends with an affine map, and gives a logit for each class.

    Neighbouring affine layers are merged, normalising ones too, so radii stay in input units.
    """
    if network is None:
        raise NotCertifiable("A SavedModel does not show its layers. Pass the .keras file.")
    chain = list(_chain(network))
    stack: Stack = [_scaling(np.ones(math.prod(shape)), 0.0)]
    for layer in chain:
        for operation in _operations(layer, shape, is_last=layer is chain[-1]):
            if isinstance(operation, Affine) and isinstance(last := stack[-1], Affine):
                stack[-1] = last.then(operation)
            elif isinstance(operation, Affine):
                stack.append(dataclasses.replace(operation, parts=(operation,)))
            else:
                stack.append(operation)
        shape = tuple(layer.compute_output_shape((None, *shape))[1:])
    last = (
        stack.pop() if isinstance(stack[-1], Affine) else _scaling(np.ones(math.prod(shape)), 0.0)
    )
    assert isinstance(last, Affine)
    to_logits = np.array([[0.0], [1.0]]) if len(last.bias) == 1 else np.eye(len(last.bias))
    return [*stack, dataclasses.replace(last, matrix=last.dense).then(_without_bias(to_logits))]


def squashing_of(network: keras.Model) -> str:
    """The name of the activation that a certifiable network ends in."""
    *_, last = _chain(network)
    named = getattr(last, "activation", keras.activations.linear).__name__
    return "softmax" if isinstance(last, layers.Softmax) else named


def run_stack(stack: Stack, x: np.ndarray) -> np.ndarray:
    rows = x.reshape(len(x), -1).astype(np.float64)
    for operation in stack:
        rows = operation(rows)
    return rows


def _chain(model: keras.Operation) -> Iterator[keras.Operation]:
    """The layers in order. A branch needs a layer that joins it, and that is refused."""
    if type(model) is keras.Sequential:
        parts = model.layers
    elif (isinstance(model, keras.Model) and "call" not in vars(type(model))) or type(
        model
    ).__name__ == "Functional":
        parts = model.operations
        if len(model._nodes) != len(parts):
            raise NotCertifiable(
                f"The model {model.name} uses a layer twice, so it is no plain stack."
            )
    else:
        yield model
        return
    for part in parts:
        if not isinstance(part, layers.InputLayer):
            yield from _chain(part)


def _operations(layer: Any, shape: tuple[int, ...], is_last: bool) -> list[Operation]:
    kind = type(layer)
    if getattr(layer, "data_format", "channels_last") != "channels_last":
        raise _refusal(layer, "channels first")
    if (policy := getattr(layer, "dtype_policy", None)) and policy.name not in _PRECISE:
        raise NotCertifiable(
            f"The layer {layer.name} computes in {policy.name}, whose rounding no certificate "
            "covers. Certify and ship a float32 model."
        )
    if kind is layers.ReLU or kind is layers.LeakyReLU:
        is_plain = getattr(layer, "max_value", None) is None and not getattr(layer, "threshold", 0)
        if not is_plain or not 0 <= layer.negative_slope <= 1:
            raise _refusal(layer, "with a cap, a threshold or a steep leak")
        return [Relu(float(layer.negative_slope))]
    if kind in _UNCHANGED or (kind is layers.Softmax and is_last and layer.axis in (-1, 1)):
        main: list[Operation] = []
    elif kind in _ELEMENTWISE:
        main = _elementwise(layer, shape)
    elif kind in _READERS:
        main = [_READERS[kind](layer, shape)]
    else:
        raise _refusal(layer)
    activation = getattr(layer, "activation", keras.activations.linear)
    if activation is keras.activations.relu:
        return [*main, Relu()]
    keeps_the_order = is_last and activation in (
        keras.activations.softmax,
        keras.activations.sigmoid,
        keras.activations.log_softmax,
    )
    if activation is not keras.activations.linear and not keeps_the_order:
        raise _refusal(
            layer,
            f"with the activation {getattr(activation, '__name__', type(activation).__name__)}",
        )
    return main


def _refusal(layer: keras.Operation, detail: str = "") -> NotCertifiable:
    return NotCertifiable(
        f"The layer {layer.name} ({' '.join([type(layer).__name__, detail]).strip()}) cannot be "
        "certified. Certificates "
        "cover stacks of dense, convolution, pooling, normalising and ReLU layers."
    )


def _weights(variable: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(variable), np.float64)


def _scaling(scale: np.ndarray, offset: Any) -> Affine:
    return Affine(
        sparse.diags_array(scale.ravel()).tocsr(), np.broadcast_to(offset, scale.shape).ravel()
    )


def _elementwise(layer: Any, shape: tuple[int, ...]) -> list[Operation]:
    """`(v - mean) * scale + offset`, in two maps: a large mean costs digits even if it cancels."""
    mean: Any = 0.0
    offset: Any
    if type(layer) is layers.Rescaling:
        scale, offset = np.asarray(layer.scale, float), np.asarray(layer.offset, float)
    elif type(layer) is layers.Normalization:
        middle = _weights(layer.mean)
        spread = np.maximum(np.sqrt(_weights(layer.variance)), keras.config.epsilon())
        mean, scale, offset = (0.0, spread, middle) if layer.invert else (middle, 1 / spread, 0.0)
    else:
        spread = np.sqrt(_weights(layer.moving_variance) + layer.epsilon)
        scale = (_weights(layer.gamma) if layer.scale else 1) / spread
        found = _weights(layer.moving_mean), scale, _weights(layer.beta) if layer.center else 0
        trailing = len(shape) - layer.axis % (len(shape) + 1)
        mean, scale, offset = (np.reshape(values, (-1, *[1] * trailing)) for values in found)
    ones = np.ones((1, *shape))
    return [_scaling(ones, -mean), _scaling(ones * scale, offset)]


def _bias(layer: Any, matrix: Any) -> np.ndarray:
    return np.resize(_weights(layer.bias) if layer.use_bias else 0.0, matrix.shape[0])


def _dense(layer: layers.Dense, shape: tuple[int, ...]) -> Affine:
    matrix = _weights(layer.kernel).T
    if len(shape) > 1:
        matrix = sparse.kron(sparse.eye_array(math.prod(shape[:-1])), matrix, "csr")
    return Affine(matrix, _bias(layer, matrix))


def _convolution(layer: layers.Conv2D, shape: tuple[int, ...]) -> Affine:
    if layer.groups != 1:
        raise _refusal(layer, "with groups")
    matrix = convolution_matrix(layer, _weights(layer.kernel), shape)
    if matrix is None:
        raise NotCertifiable(
            f"The layer {layer.name} is too large to certify: CROWN would not finish."
        )
    return Affine(matrix, _bias(layer, matrix))


def _without_bias(matrix: Any) -> Affine:
    return Affine(matrix, np.zeros(matrix.shape[0]))


def _max_pool(layer: Any, shape: tuple[int, ...]) -> MaxPool:
    windows = pooling_windows(layer, shape)
    return MaxPool(np.where(windows < 0, windows.max(axis=1, keepdims=True), windows))


def _average_pool(layer: Any, shape: tuple[int, ...]) -> Affine:
    return _without_bias(window_means(pooling_windows(layer, shape), math.prod(shape)))


_READERS: dict[type, Callable[[Any, tuple[int, ...]], Operation]] = {
    layers.Dense: _dense,
    layers.Conv2D: _convolution,
    layers.ZeroPadding2D: lambda layer, shape: _without_bias(padding_matrix(layer.padding, shape)),
    layers.MaxPooling2D: _max_pool,
    layers.GlobalMaxPooling2D: _max_pool,
    layers.AveragePooling2D: _average_pool,
    layers.GlobalAveragePooling2D: _average_pool,
}
