"""Upper bounds on the largest singular value of a linear map. None of them iterates from below."""

import math

import numpy as np

from graph.maps import Convolution, Mix

_MOST_PRODUCTS, _MOST_FOURIER_PRODUCTS = 2**34, 2**29
_ROUNDS = 4
_SLACK = 1 + 1e-9  # Far above the error of a symmetric eigenvalue in float64.


def operator_norm(how: Mix | Convolution, scales: np.ndarray) -> float:
    """Of the map after its inputs are multiplied by numbers no larger in size than `scales`."""
    how = _with_scales(how, scales)
    bound = norm_of_sizes(how)
    if how.fan_in <= 1:  # No two inputs meet, so that bound is exact.
        return bound
    return min(bound, _largest(how.weights) if isinstance(how, Mix) else _of_convolution(how))


def norm_of_sizes(how: Mix | Convolution) -> float:
    """Of the map with the absolute value of each weight, by the Collatz-Wielandt formula."""
    sizes = np.abs(how.weights)
    if isinstance(how, Mix):
        vector = np.ones(len(sizes))
        for _ in range(_ROUNDS):  # Any positive vector gives a bound. These make it a good one.
            vector, before = sizes @ (vector @ sizes), vector
            ratio, vector = np.max(vector / before), vector / (vector.max() or 1) + 1e-6
        return _SLACK * math.sqrt(ratio)
    taps = _in_blocks(sizes, how.strides).sum(axis=(0, 1))
    return norm_of_sizes(Mix(taps))


def _with_scales(how: Mix | Convolution, scales: np.ndarray) -> Mix | Convolution:
    """Inputs that share a weight get the largest of their scales."""
    if isinstance(how, Mix):
        shared = scales.reshape(how.before, -1, how.after).max(axis=(0, 2))
        return Mix(shared[:, None] * how.weights, how.before, how.after)
    shared = scales.reshape(how.shape).max(axis=(0, 1))
    return Convolution(shared[:, None] * how.weights, how.shape, how.strides, how.padding)


def _of_convolution(how: Convolution) -> float:
    """It is a part of a circular one on the padded image, whose spectrum the FFT gives."""
    kernel = _in_blocks(how.weights, how.strides)
    taps, channels = kernel.shape[:2], kernel.shape[2:]
    sides = [n + k - 1 if k > 1 else 1 for n, k in zip(how.output_shape, taps, strict=False)]
    if math.prod((*sides, *channels, min(channels))) <= _MOST_FOURIER_PRODUCTS:
        return _largest(np.fft.rfft2(kernel, sides, axes=(0, 1)))
    # Each input lies in at most so many windows.
    return math.sqrt(math.prod(taps)) * _largest(kernel.reshape(-1, channels[1]))


def _in_blocks(kernel: np.ndarray, strides: tuple[int, ...]) -> np.ndarray:
    """The kernel that does the same at stride 1, once space has been turned into depth."""
    spare = [(0, -size % stride) for size, stride in zip(kernel.shape, strides, strict=False)]
    kernel = np.pad(kernel, [*spare, (0, 0), (0, 0)])
    (height, width, _, filters), (down, across) = kernel.shape, strides
    split = kernel.reshape(height // down, down, width // across, across, -1, filters)
    return split.swapaxes(1, 2).reshape(height // down, width // across, -1, filters)


def _largest(matrices: np.ndarray) -> float:
    """The largest singular value of any of them; inf if that would take too long."""
    *_, rows, columns = matrices.shape
    if rows * columns * min(rows, columns) > _MOST_PRODUCTS or not np.isfinite(matrices).all():
        return math.inf
    adjoint = matrices.conj().swapaxes(-1, -2)
    gram = adjoint @ matrices if rows > columns else matrices @ adjoint
    return _SLACK * math.sqrt(max(np.linalg.eigvalsh(gram).max(), 0))
