"""The inputs that an adversary can reach, and the least value of a linear function over them."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from attacks.box import Box

_NEWTON_ROUNDS = 30


class Entries:
    """The entries of a dense or sparse matrix whose every row belongs to one example."""

    def __init__(self, matrix: Any, examples: np.ndarray) -> None:
        self._matrix, self._examples = matrix, examples
        self._is_sparse = sparse.issparse(matrix)
        if self._is_sparse:
            self._matrix = matrix.tocsr()
            self._rows = np.repeat(np.arange(len(examples)), np.diff(self._matrix.indptr))
            self._places = examples[self._rows] * matrix.shape[1] + self._matrix.indices
        self.values = self._matrix.data if self._is_sparse else matrix

    def of(self, table: np.ndarray) -> np.ndarray:
        """For each entry, the value that an (examples, columns) table has for it."""
        return table.ravel()[self._places] if self._is_sparse else table[self._examples]

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        return (
            np.bincount(self._rows, values, len(self._examples))
            if self._is_sparse
            else values.sum(axis=1)
        )

    def replaced(self, values: np.ndarray) -> Any:
        if not self._is_sparse:
            return values
        return sparse.csr_array(
            (values, self._matrix.indices, self._matrix.indptr), self._matrix.shape
        )

    def moved(self, values: np.ndarray, columns: np.ndarray, width: int) -> Any:
        """These values in other columns, summed where they meet."""
        rows = self._rows if self._is_sparse else np.repeat(np.arange(len(values)), values.shape[1])
        matrix = sparse.csr_array(
            (values.ravel(), (rows, columns.ravel())), (len(self._examples), width)
        )
        return matrix if self._is_sparse else matrix.toarray()


@dataclasses.dataclass(frozen=True)
class Region:
    """For each flat example `x`, the ball of `radius`, within the limits `low` and `high`."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    radius: float
    norm: str

    @classmethod
    def around(cls, x: np.ndarray, radius: float, norm: str, box: Box) -> "Region":
        x = x.astype(np.float64)
        low, high = box.limits(x, np.where)
        low, high = np.clip(low, x - radius, x), np.clip(high, x, x + radius)
        flat = len(x), -1
        return cls(x.reshape(flat), low.reshape(flat), high.reshape(flat), radius, norm)

    def __getitem__(self, examples: np.ndarray) -> "Region":
        return Region(
            self.x[examples], self.low[examples], self.high[examples], self.radius, self.norm
        )

    def least(self, weights: Any, examples: np.ndarray) -> np.ndarray:
        """A lower bound on `weights[i] . z` over the region of `examples[i]`; exact in l-inf."""
        entries = Entries(weights, examples)
        w = entries.values
        in_box = entries.row_sums(w * np.where(w > 0, entries.of(self.low), entries.of(self.high)))
        if self.norm == "linf":
            return in_box
        lengths = np.sqrt(entries.row_sums(np.square(w) * entries.of(self.high > self.low)))
        return np.maximum(in_box, entries.row_sums(w * entries.of(self.x)) - self.radius * lengths)

    def least_exactly(self, weights: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """The same, and exact in l2 too.

        The least point is `clip(x - t w)` for some t. Newton's method finds t, and the value
        returned is the Lagrangian dual at t, which is a lower bound whatever t is.
        """
        loose = self.least(weights, examples)
        if self.norm == "linf" or self.radius == 0:
            return loose
        x, size = self.x[examples], np.abs(weights)
        room = np.where(weights > 0, x - self.low[examples], self.high[examples] - x)
        pace, room_squared, t_squared = size**2, room**2, np.zeros((len(x), 1))
        for _ in range(_NEWTON_ROUNDS):
            reach = t_squared * pace
            spare = self.radius**2 - np.minimum(reach, room_squared).sum(axis=1, keepdims=True)
            slope = np.sum(pace * (reach < room_squared), axis=1, keepdims=True)
            if not np.any((spare > 1e-12 * self.radius**2) & (slope > 0)):
                break
            t_squared += np.divide(spare, slope, out=np.zeros_like(spare), where=slope > 0)
        t = np.sqrt(np.maximum(t_squared, 1e-200))
        offset = np.minimum(t * size, room)
        penalty = (np.sum(offset**2, axis=1) - self.radius**2) / (2 * t[:, 0])
        return np.maximum(loose, np.sum(weights * x - size * offset, axis=1) + penalty)
