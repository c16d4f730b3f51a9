"""The first verifier: one forward pass gives each answer a radius, at any size of network."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf

from attacks.classifier import Classifier
from certificates.cache import Verdict
from models.checked_graph import CheckedGraph
from models.lipschitz.radius import LipschitzBound
from threat.box import Box
from threat.norms import Norm
from threat.threat import Threat

LIPSCHITZ = "lipschitz"

Fetch = Callable[[int], np.ndarray]

_VALUES_AT_ONCE = 2**18
_FROM_FLOAT64 = 1.1  # Passes that round: the attacked one, and the cast of the exact logits.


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
        found = [self._one_pass(x, self._logits(x)) for x in pieces]
        top, radii = map(np.concatenate, zip(*found, strict=True))
        return np.where(top == answers, radii, 0.0)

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
        """A row that only its own rounding keeps from a proof runs again in float64."""
        needed, logits = threat.radius * self.stretch(threat.norm), self._logits(x)

        def proves(x: np.ndarray, y: np.ndarray, logits: np.ndarray, passes: float) -> np.ndarray:
            top, radii = self._one_pass(x, logits, passes)
            return (top == y) & (radii > needed)

        is_proved = proves(x, y, logits, 2)
        if (close := proves(x, y, logits, _FROM_FLOAT64) & ~is_proved).any():
            exact = self._exact_logits(x[close])
            is_proved[close] = proves(x[close], y[close], exact, _FROM_FLOAT64)
        return is_proved

    def _one_pass(
        self, x: np.ndarray, logits: np.ndarray, passes: float = 2
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self.bound
        return np.argmax(logits, -1), self.bound.radii(x, logits, passes).numpy().astype(float)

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
