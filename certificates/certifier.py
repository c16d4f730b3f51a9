"""Proofs that no point within a threat changes the answer of a model, as it runs."""

import functools
from collections.abc import Callable

import numpy as np

from attacks.classifier import Classifier
from certificates.crown import SLOPES, crown_margins, widest
from certificates.region import Region
from certificates.sdp import SDP_GAINS, hidden_layer_of, sdp_margins
from certificates.stack import Affine, NotCertifiable, read_stack, run_stack, squashing_of
from core.errors import InputError
from models.devices import uses_tf32
from threat.norms import LINF, Norm
from threat.threat import Threat

_VALUES_AT_ONCE = 2**18
# A final squashing can round two different logits to one output, and then the first class wins.
_SQUASHED_GAP = 1e-5
_SIGMOID_GAP, _SIGMOID_REACH = 0.1, 10.0  # Such outputs differ by 30 roundings or more.


class Certifier:
    """Attributes:
    certificates: those in use. By default all that apply, except Lemma 1's, which the
        SDP of each class pair always beats.
    """

    def __init__(
        self, classifier: Classifier, sample: np.ndarray, norm: Norm, certificate: str | None = None
    ) -> None:
        self.stack, self._classifier = read_stack(classifier.network, sample.shape[1:]), classifier
        expected, found = np.asarray(classifier.logits(sample)), run_stack(self.stack, sample)
        tolerance = (0.05 if uses_tf32() else 1e-3) * max(np.abs(found).max(), 1e-3)
        # Up to a constant in each row, which a log-softmax takes away.
        if expected.shape != found.shape or not np.ptp(expected - found, axis=1).max() <= tolerance:
            raise NotCertifiable(
                "The model's layers, read one by one in float64, do not give its output. It has "
                "weights that are not finite, loses digits to rounding, or is no plain stack."
            )
        squashing = squashing_of(classifier.network)
        self._saturates = squashing == "sigmoid" and classifier.scores(sample).shape[1] > 1
        self._gap = _SIGMOID_GAP if self._saturates else _SQUASHED_GAP * (squashing != "linear")
        applicable = ["linear"] if len(self.stack) == 1 else ["crown"]
        if hidden_layer_of(self.stack) and norm is LINF:
            applicable = ["sdp", "lemma_1", "crown"]
        if certificate and certificate not in applicable:
            raise InputError(
                f"The certificate {certificate} does not apply to this model in {norm.name}. Use "
                f"{' or '.join(applicable)}."
            )
        self.certificates = [certificate] if certificate else [*applicable[:-2], applicable[-1]]
        self._shape = sample.shape[1:]
        self._sdp_tables: dict[str, np.ndarray] = {}

    def certify(self, x: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """Which examples are proved right. Each rival may be ruled out by another certificate."""
        size = max(_VALUES_AT_ONCE // widest(self.stack), 1)
        pieces = (
            self._certify(x[i : i + size], labels[i : i + size], threat)
            for i in range(0, len(x), size)
        )
        return np.concatenate([np.zeros(0, bool), *pieces])

    def _certify(self, x: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        region, is_right = Region.around(x, threat), self._classifier.predict(x) == labels
        is_open = labels[:, None] != np.arange(self._classifier.classes)
        for name in self.certificates:
            for margins_of in self._bounds(name, threat):
                left = np.flatnonzero(is_right & is_open.any(axis=1))
                margins = margins_of(region[left], labels[left], wanted=is_open[left])
                # Only `margin > gap` ever rules a class out, so that a NaN proves nothing.
                is_open[left] &= ~(margins > self._gap)
        proved = is_right & ~is_open.any(axis=1)
        if self._saturates:
            proved[proved] = self._stays_unsaturated(region[proved], labels[proved])
        return proved

    def _bounds(self, name: str, threat: Threat) -> list[Callable[..., np.ndarray]]:
        """Functions that each give lower bounds on the margins."""
        if name not in SDP_GAINS:
            slopes = SLOPES[: len(self.stack)]
            return [functools.partial(crown_margins, self.stack, slope=slope) for slope in slopes]
        if name not in self._sdp_tables:
            movable = ~np.broadcast_to(threat.box.fixed, (1, *self._shape)).ravel()
            first, second = (part.dense for part in self.stack if isinstance(part, Affine))
            self._sdp_tables[name] = SDP_GAINS[name](first * movable, second)
        return [functools.partial(sdp_margins, self.stack, gains=self._sdp_tables[name])]

    def _stays_unsaturated(self, region: Region, labels: np.ndarray) -> np.ndarray:
        """Whether no rival's logit gets high, nor the label's low: margins to a logit of 0."""
        *body, last = self.stack
        assert isinstance(last, Affine)
        classes = len(last.bias)
        stack = [*body, last.then(Affine(np.eye(classes + 1, classes), np.zeros(classes + 1)))]
        is_label, zero = labels[:, None] == np.arange(classes + 1), np.full(len(labels), classes)
        below = crown_margins(stack, region, zero, SLOPES[0], ~is_label)
        above = crown_margins(stack, region, labels, SLOPES[0], zero[:, None] == range(classes + 1))
        return np.all(np.where(is_label, above[:, -1:], below) > -_SIGMOID_REACH, axis=1)
