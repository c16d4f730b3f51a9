"""Proofs that no point within a radius changes a model's answer."""

import functools

import numpy as np

from attacks.box import Box
from attacks.classifier import Classifier
from bounds.crown import SLOPES, crown_margins, widest
from bounds.region import Region
from bounds.sdp import hidden_layer_of, lemma_1_bound, pair_bounds
from bounds.stack import NotCertifiable, read_stack, run_stack
from flags.errors import InputError

# The proofs are about exact arithmetic. The model runs in float32, so a margin must clear this
# share of the largest logit.
_FLOAT32_SLACK = 1e-5
_VALUES_AT_ONCE = 2**18


class Certifier:
    """Attributes:
    certificates: those in use. By default all that apply, except Lemma 1's, which the
        SDP of each class pair always beats.
    """

    def __init__(
        self,
        classifier: Classifier,
        sample: np.ndarray,
        norm: str,
        box: Box,
        certificate: str | None = None,
    ) -> None:
        self.stack = read_stack(classifier.network, sample.shape[1:])
        self._norm, self._box = norm, box
        self._movable = ~np.broadcast_to(box.fixed, sample.shape[1:]).ravel()
        expected, found = np.asarray(classifier.logits(sample)), run_stack(self.stack, sample)
        # Up to a constant in each row, which a log-softmax takes away.
        if expected.shape != found.shape or not np.ptp(
            expected - found, axis=1
        ).max() <= 1e-3 * max(np.abs(found).max(), 1e-3):
            raise NotCertifiable(
                "The model's layers, read one by one in float64, do not give its output. It has "
                "weights that are not finite, computes in low precision, or is no plain stack."
            )
        applicable = ["linear"] if len(self.stack) == 1 else ["crown"]
        if hidden_layer_of(self.stack) and norm == "linf":
            applicable = ["sdp", "lemma_1", "crown"]
        if certificate and certificate not in applicable:
            raise InputError(
                f"The certificate {certificate} does not apply to this model in {norm}. Use "
                f"{' or '.join(applicable)}."
            )
        self.certificates = (
            [certificate] if certificate else [name for name in applicable if name != "lemma_1"]
        )

    def certify(self, x: np.ndarray, labels: np.ndarray, radius: float) -> np.ndarray:
        """Which examples are proved right. Each rival may be ruled out by another certificate."""
        size = max(_VALUES_AT_ONCE // widest(self.stack), 1)
        pieces = (
            self._certify(x[i : i + size], labels[i : i + size], radius)
            for i in range(0, len(x), size)
        )
        return np.concatenate([np.zeros(0, bool), *pieces])

    def _certify(self, x: np.ndarray, labels: np.ndarray, radius: float) -> np.ndarray:
        logits = run_stack(self.stack, x)
        slack = _FLOAT32_SLACK * np.abs(logits).max(axis=1, keepdims=True)
        clean = np.take_along_axis(logits, labels[:, None], axis=1) - logits
        # Only `margin > bound` ever rules a class out, so that a NaN proves nothing.
        is_open = labels[:, None] != np.arange(logits.shape[1])
        is_right = np.all((clean > slack) | ~is_open, axis=1)
        if "sdp" in self.certificates:
            is_open &= ~(clean - radius / 4 * self._pair_bounds[labels] > slack)
        if "lemma_1" in self.certificates:
            is_open &= ~(clean - radius / 2 * self._lemma_1_bound > slack)
        region = Region.around(x, radius, self._norm, self._box)
        for slope in SLOPES[: 2 * ("crown" in self.certificates) + ("linear" in self.certificates)]:
            left = np.flatnonzero(is_right & is_open.any(axis=1))
            margins = crown_margins(self.stack, region[left], labels[left], slope, is_open[left])
            is_open[left] &= ~(margins > slack[left])
        return is_right & ~is_open.any(axis=1)

    @functools.cached_property
    def _pair_bounds(self) -> np.ndarray:
        return pair_bounds(*self._matrices())

    @functools.cached_property
    def _lemma_1_bound(self) -> float:
        return lemma_1_bound(*self._matrices())

    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        layers = hidden_layer_of(self.stack)
        assert layers
        return layers[0].dense * self._movable, layers[1].dense
