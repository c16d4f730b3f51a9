"""The three linear maps that every affine layer is made of. They act on flat rows.

`forward` runs on NumPy arrays for proofs and on tensors for training: `ops` says which.
`backward` applies the transpose, and is for arrays.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graph.activations import Function

_CACHED = 2**15  # Entries.


class Arrays:
    """The `ops` of NumPy. graph/tensors.py has those of TensorFlow."""

    reshape, transpose, maximum, minimum = np.reshape, np.transpose, np.maximum, np.minimum

    @staticmethod
    def activate(function: Function, z: Any) -> Any:
        return function(z)

    @staticmethod
    def convolve(x: Any, kernel: Any, strides: tuple[int, ...], padding: Any) -> Any:
        (height, width, channels), (down, across) = kernel.shape[:3], strides
        rows, columns = (side + sum(pad) for side, pad in zip(x.shape[1:], padding, strict=False))
        padded = np.zeros((len(x), rows, columns, channels), np.result_type(x, kernel))
        _inside(padded, padding)[...] = x
        # On one image, the checks of sliding_window_view would take longer than the product.
        image, line, pixel, entry = padded.strides
        windows = as_strided(
            padded,
            (
                len(x),
                (rows - height) // down + 1,
                (columns - width) // across + 1,
                height,
                width * channels,
            ),
            (image, down * line, across * pixel, line, entry),
        )
        filters = kernel.reshape(-1, kernel.shape[3])
        result = np.empty((*windows.shape[:3], kernel.shape[3]), padded.dtype)
        step = max(_CACHED // windows[0].size, 1)
        for start in range(0, len(x), step):
            patches = windows[start : start + step].reshape(-1, len(filters))
            np.matmul(patches, filters, out=result[start : start + step].reshape(len(patches), -1))
        return result


@dataclasses.dataclass(frozen=True)
class Scale:
    """Multiplies each entry by its own weight."""

    weights: Any

    fan_in = 1

    @property
    def products(self) -> int:
        return len(self.weights)

    def forward(self, x: Any, ops: Any) -> Any:
        return x * self.weights

    def backward(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.weights


@dataclasses.dataclass(frozen=True)
class Mix:
    """A matrix along one axis, which has `before` and `after` entries on its two sides.

    Dense layers are that, and so are pooling, padding, cropping and joining.
    """

    weights: Any
    before: int = 1
    after: int = 1

    @property
    def fan_in(self) -> int:
        return int(np.count_nonzero(self.weights, axis=0).max())

    @property
    def products(self) -> int:
        return self.before * self.weights.size * self.after

    def forward(self, x: Any, ops: Any) -> Any:
        inputs, outputs = self.weights.shape
        if self.after == 1:
            mixed = ops.reshape(x, (-1, inputs)) @ self.weights
        else:
            mixed = ops.transpose(self.weights) @ ops.reshape(x, (-1, inputs, self.after))
        return ops.reshape(mixed, (-1, self.before * outputs * self.after))

    def backward(self, rows: np.ndarray) -> np.ndarray:
        return Mix(self.weights.T, self.before, self.after).forward(rows, Arrays)


@dataclasses.dataclass(frozen=True)
class Convolution:
    """On images of `shape`, with `padding` zeros before and after each of the two axes."""

    weights: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @property
    def fan_in(self) -> int:
        return int(np.count_nonzero(self.weights, axis=(0, 1, 2)).max())

    @property
    def products(self) -> int:
        return math.prod(self.output_shape[:2]) * self.weights.size

    @functools.cached_property
    def output_shape(self) -> tuple[int, ...]:
        axes = zip(self.shape, self.weights.shape, self.strides, self.padding, strict=False)
        sides = ((side + sum(pad) - size) // stride + 1 for side, size, stride, pad in axes)
        return (*sides, self.weights.shape[3])

    def forward(self, x: Any, ops: Any) -> Any:
        images = ops.reshape(x, (-1, *self.shape))
        result = ops.convolve(images, self.weights, self.strides, self.padding)
        return ops.reshape(result, (-1, math.prod(self.output_shape)))

    def backward(self, rows: np.ndarray) -> np.ndarray:
        (height, width, filters), (down, across) = self.output_shape, self.strides
        # With the rows as the last axis, each sum below runs over long stretches of memory.
        columns = np.ascontiguousarray(rows.T).reshape(height * width, filters, len(rows))
        taps = self.weights.reshape(-1, filters) @ columns
        taps = taps.reshape(height, width, *self.weights.shape[:3], len(rows))
        sides = np.add(self.shape[:2], np.sum(self.padding, 1))
        padded = np.zeros((1, *sides, self.shape[2], len(rows)))
        for i, j in np.ndindex(*self.weights.shape[:2]):
            padded[0, i::down, j::across][:height, :width] += taps[:, :, i, j]
        return _inside(padded, self.padding).reshape(-1, len(rows)).T


Map = Scale | Mix | Convolution


def _inside(padded: np.ndarray, padding: Any) -> np.ndarray:
    (top, bottom), (left, right) = padding
    return padded[:, top : padded.shape[1] - bottom, left : padded.shape[2] - right]
