"""The inputs that an adversary can reach, and the least value of a linear function over them."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from threat.norms import LINF
from threat.threat import Threat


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
    """For each flat example `x`, the threat's ball, within the limits `low` and `high`."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    threat: Threat

    @classmethod
    def around(cls, x: np.ndarray, threat: Threat) -> "Region":
        x = x.astype(np.float64)
        low, high = threat.box.limits(x, np.where)
        low, high = np.clip(low, x - threat.radius, x), np.clip(high, x, x + threat.radius)
        return cls(x.reshape(len(x), -1), low.reshape(len(x), -1), high.reshape(len(x), -1), threat)

    def __getitem__(self, examples: np.ndarray) -> "Region":
        return Region(self.x[examples], self.low[examples], self.high[examples], self.threat)

    @property
    def is_box(self) -> bool:
        return self.threat.norm is LINF

    def least(self, weights: Any, examples: np.ndarray) -> np.ndarray:
        """A lower bound on `weights[i] . z` over the region of `examples[i]`; exact in l-inf."""
        entries = Entries(weights, examples)
        w = entries.values
        in_box = entries.row_sums(w * np.where(w > 0, entries.of(self.low), entries.of(self.high)))
        if self.is_box:
            return in_box
        q, sizes = self.threat.norm.dual, np.abs(w) * entries.of(self.high > self.low)
        q = min(q, 8)  # A lower order gives a greater length, which is sound.
        reach = self.threat.radius * entries.row_sums(sizes**q) ** (1 / q)
        return np.maximum(in_box, entries.row_sums(w * entries.of(self.x)) - reach)

    def least_exactly(self, weights: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """The same, as tight as the norm knows how: exact in l2 too."""
        x = self.x[examples]
        room = np.where(weights > 0, x - self.low[examples], self.high[examples] - x)
        loss = self.threat.norm.greatest_gain(np.abs(weights), room, self.threat.radius)
        return np.sum(weights * x, axis=1) - loss
