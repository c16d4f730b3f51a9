"""Convolutions, pools and padding as sparse matrices over flattened images."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

_MOST_ENTRIES = 50_000_000


def convolution_matrix(
    layer: Any, kernel: np.ndarray, shape: tuple[int, ...]
) -> sparse.csr_array | None:
    """None if it would be too large."""
    patches = _patches(shape, layer.kernel_size, layer.strides, layer.dilation_rate, layer.padding)
    filters = kernel.reshape(-1, kernel.shape[-1]).T
    if len(patches) * filters.size > _MOST_ENTRIES:
        return None
    columns = np.repeat(patches.reshape(len(patches), -1), len(filters), axis=0)
    return _matrix(columns, np.tile(filters, (len(patches), 1)), math.prod(shape))


def pooling_windows(layer: Any, shape: tuple[int, ...]) -> np.ndarray:
    """For each output the indices of its inputs, with -1 for padding."""
    size = getattr(layer, "pool_size", shape[:2])
    patches = _patches(
        shape, size, getattr(layer, "strides", size), (1, 1), getattr(layer, "padding", "valid")
    )
    return patches.transpose(0, 2, 1).reshape(-1, patches.shape[1])


def window_means(windows: np.ndarray, inputs: int) -> sparse.csr_array:
    """Padding does not count toward a mean."""
    shares = np.ones(windows.shape) / np.sum(windows >= 0, axis=1, keepdims=True)
    return _matrix(windows, shares, inputs)


def padding_matrix(padding: Any, shape: tuple[int, ...]) -> sparse.csr_array:
    indices = np.pad(
        np.arange(math.prod(shape)).reshape(shape), [*padding, (0, 0)], constant_values=-1
    )
    return _matrix(indices.reshape(-1, 1), np.ones((indices.size, 1)), math.prod(shape))


def _patches(
    shape: tuple[int, ...], size: Any, strides: Any, rates: Any, padding: str
) -> np.ndarray:
    """Indices of shape (positions, taps, channels), by TensorFlow's own rules for padding."""
    numbers = np.arange(1, math.prod(shape) + 1).reshape(1, *shape)
    size, strides, rates = ([1, *pair, 1] for pair in (size, strides, rates))
    patches = tf.image.extract_patches(numbers, size, strides, rates, padding.upper()).numpy()
    return patches.reshape(-1, math.prod(size), shape[-1]) - 1


def _matrix(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    rows, places = np.nonzero(columns >= 0)
    return sparse.csr_array(
        (values[rows, places], (rows, columns[rows, places])), (len(columns), width)
    )
