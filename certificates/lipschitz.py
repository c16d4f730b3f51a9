"""The first verifier: one forward pass gives each answer a radius, at any size of network."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from attacks.classifier import Classifier
from certificates.cache import Verdict
from graph.maps import Arrays
from models.checked_graph import CheckedGraph
from models.lipschitz.radius import LipschitzBound
from threat.box import Box
from threat.norms import Norm
from threat.threat import Threat

LIPSCHITZ = "lipschitz"

Fetch = Callable[[int], np.ndarray]

_VALUES_AT_ONCE = 2**18
_WITH_THE_CAST = 1.1  # Of the exact logits to float32.


class LipschitzVerifier:
    """Attributes:
    bound: None if the network has no finite constant. Then every radius is 0.
    """

    def __init__(self, classifier: Classifier, checked: CheckedGraph, box: Box) -> None:
        self.bound, self._graph = LipschitzBound.of(checked, box), checked.graph
        shape = self._graph.nodes[0].shape
        self._free = int(np.sum(~np.broadcast_to(box.fixed, (1, *shape))))
        self._rows_at_once = max(_VALUES_AT_ONCE // math.prod(shape), 8)
        self._classifier, self.shows_logits = classifier, checked.shows_logits

    def radii(self, pieces: Iterable[np.ndarray], answers: np.ndarray) -> np.ndarray:
        """In l2, around each input. It is 0 where the model's answer is another than these."""
        if self.bound is None:
            return np.zeros(len(answers))
        passes = ((x, self._logits(x)) for x in pieces)
        found = [(logits.argmax(axis=1), self.bound.radii(x, logits)) for x, logits in passes]
        top, radii = map(np.concatenate, zip(*found, strict=True))
        return np.where(top == answers, radii.astype(float), 0.0)

    def stretch(self, norm: Norm) -> float:
        """The greatest l2 length of a change that has length 1 in this norm."""
        return max(self._free ** (1 / 2 - 1 / norm.order), 1) if self._free else 1.0

    def verdicts(
        self, fetch: Fetch, labels: Mapping[int, int], threat: Threat
    ) -> dict[int, Verdict]:
        started, numbers, proved = time.monotonic(), iter(labels), set[int]()
        while self.bound and (some := list(itertools.islice(numbers, self._rows_at_once))):
            x, y = np.stack(list(map(fetch, some))), np.array([labels[i] for i in some])
            proved.update(itertools.compress(some, self._proves(x.astype(np.float32), y, threat)))
        seconds = (time.monotonic() - started) / max(len(labels), 1)
        return {i: Verdict(LIPSCHITZ, i in proved, seconds) for i in labels}

    def _proves(self, x: np.ndarray, y: np.ndarray, threat: Threat) -> np.ndarray:
        """A row that only the allowance keeps from a proof runs again in float64.

        Then its clean pass has no rounding, and the lengths in the attacked one are nearly known.
        """
        assert self.bound
        bound, needed = self.bound, threat.radius * self.stretch(threat.norm)

        def proves(rows: Any, logits: np.ndarray, allowance: Any = None) -> np.ndarray:
            radii = bound.radii(x[rows], logits, allowance).numpy().astype(float)
            return (logits.argmax(axis=1) == y[rows]) & (radii > needed)

        is_proved = proves(..., logits := self._logits(x))
        if (close := proves(..., logits, np.zeros(len(x), np.float32)) & ~is_proved).any():
            values = self._graph.values(x[close].astype(float), Arrays)
            allowance = _WITH_THE_CAST * bound.exact.rounding_at(values)
            is_proved[close] = proves(
                close, *(v.astype(np.float32) for v in (values[-1], allowance))
            )
        return is_proved

    @functools.cached_property
    def _logits(self) -> Callable[[np.ndarray], np.ndarray]:
        if not self.shows_logits:
            return self._exact_logits
        inputs = tf.TensorSpec([None, *self._graph.nodes[0].shape])
        traced = tf.function(self._classifier.logits, autograph=False).get_concrete_function(inputs)
        return lambda x: traced(tf.constant(x, tf.float32)).numpy()

    def _exact_logits(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._graph.run(np.float64(x)).astype(np.float32)
