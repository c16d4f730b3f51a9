"""Proofs for the network `ramps`, for many rows at once."""

import time
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from attacks.classifier import Classifier
from certificates.cache import Verdict
from certificates.lipschitz import Fetch
from graph.builder import NotCertifiable
from models.devices import uses_tf32
from models.networks.ramps.bounds import FLOAT32, TF32, RampBounds
from models.networks.ramps.network import Ramps
from threat.box import Box
from threat.norms import LINF
from threat.threat import Threat

RAMPS = "ramps"
_ENTRIES_AT_ONCE = 2**20


class RampVerifier:
    def __init__(self, classifier: Classifier, ramps: Ramps, sample: np.ndarray) -> None:
        self._ramps, self._classes = ramps, classifier.classes
        logits, first = classifier.scores(sample), np.zeros(len(sample), np.int32)
        unmoved = RampBounds(ramps, Threat(LINF, 0.0, Box.of(None)), sample.shape[1])
        read = unmoved.margins(tf.constant(sample), tf.constant(first))
        if not np.allclose(read, logits[:, :1] - logits, rtol=1e-2, atol=1e-2):
            raise NotCertifiable(
                "The model has the layers of the network ramps, and not its output."
            )

    def margins(self, x: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """For each row, a proved lower bound on its label's lead over the attacker's classes."""
        bounds, found = RampBounds(self._ramps, threat, x.shape[1]), []
        size = max(_ENTRIES_AT_ONCE // (len(self._ramps.starts) * (self._classes - 1)), 1)
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            piece, own = tf.constant(x[rows], tf.float32), tf.constant(labels[rows], tf.int32)
            found.append(bounds.proved_margins(piece, own, TF32 if uses_tf32() else FLOAT32))
        margins = np.nan_to_num(np.concatenate(found), nan=-np.inf)
        return margins.min(axis=1) if threat.target is None else margins[:, threat.target]

    def verdicts(
        self, fetch: Fetch, labels: Mapping[int, int], threat: Threat
    ) -> dict[int, Verdict]:
        if not labels:
            return {}
        started, x = time.monotonic(), np.stack(list(map(fetch, labels)))
        is_proved = self.margins(x, np.array(list(labels.values())), threat) > 0
        seconds = (time.monotonic() - started) / len(labels)
        return {
            i: Verdict(RAMPS, ok, seconds) for i, ok in zip(labels, is_proved.tolist(), strict=True)
        }
