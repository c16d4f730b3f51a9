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
from models.devices import uses_tf32
from models.networks.lipschitz.radius import LipschitzBound
from threat.box import Box
from threat.norms import Norm
from threat.threat import Threat

LIPSCHITZ = "lipschitz"

Fetch = Callable[[int], np.ndarray]

_VALUES_AT_ONCE = 2**18
_UP = 1 + 1e-4  # Covers float64's own rounding.
_CAST = 2.0**-21  # Of the largest logit. It covers the cast of two logits, at any pair's share.


class LipschitzVerifier:
    """Attributes:
    bound: None if the network has no finite constant. Then every radius is 0.
    """

    def __init__(self, classifier: Classifier, checked: CheckedGraph, box: Box) -> None:
        self.bound = LipschitzBound.of(classifier.network, checked, box, uses_tf32())
        self._graph, self._gap = checked.graph, checked.gap
        shape = self._graph.nodes[0].shape
        self._free = int(np.sum(~np.broadcast_to(box.fixed, (1, *shape))))
        self._rows_at_once = max(_VALUES_AT_ONCE // math.prod(shape), 8)
        self._classifier, self._shows_logits = classifier, checked.shows_logits

    def radii(self, pieces: Iterable[np.ndarray], answers: np.ndarray) -> np.ndarray:
        """In l2, around each input. It is 0 where the model's answer is another than these."""
        if self.bound is None:
            return np.zeros(len(answers))
        passes = ((x, *self.one_pass(x)) for x in pieces)
        found = [(f.argmax(axis=1), self.bound.radii(x, f, spare)) for x, f, spare in passes]
        top, radii = map(np.concatenate, zip(*found, strict=True))
        return np.where(top == answers, radii.astype(float), 0.0)

    def margins(self, x: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        """With two classes: for each row, a proved lower bound on its label's lead."""
        assert self.bound
        logits, allowance = self.one_pass(x)
        lead = np.where(labels, 1, -1) * (logits[:, 1] - logits[:, 0])
        fall = threat.radius * self.stretch(threat.norm) * self.bound.constants[0, 1]
        return lead - allowance - self._gap - fall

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
        """A row that only the allowance keeps from a proof runs again in float64, at half of it."""
        assert self.bound
        bound, needed = self.bound, threat.radius * self.stretch(threat.norm)

        def proves(rows: Any, logits: np.ndarray, allowance: np.ndarray) -> np.ndarray:
            radii = bound.radii(x[rows], logits, allowance, threat.target).numpy().astype(float)
            return (logits.argmax(axis=1) == y[rows]) & (radii > needed)

        logits, allowance = self.one_pass(x)
        is_proved = proves(..., logits, allowance)
        if (close := proves(..., logits, 0 * allowance) & ~is_proved).any():
            is_proved[close] = proves(close, *self._exact_pass(x[close]))
        return is_proved

    def one_pass(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and each row's allowance for rounding."""
        if not self._shows_logits:
            return self._exact_pass(x)
        logits, allowance = self._traced(tf.constant(x, tf.float32))
        return logits.numpy(), allowance.numpy()

    @functools.cached_property
    def _traced(self) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
        bound, inputs = self.bound, tf.TensorSpec([None, *self._graph.nodes[0].shape])
        assert bound
        run = tf.function(lambda x: bound.run(self._classifier.logits, x), autograph=False)
        return run.get_concrete_function(inputs)

    def _exact_pass(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.bound
        with np.errstate(all="ignore"):
            values = self._graph.values(x.astype(float), Arrays)
            cast = _CAST * np.abs(values[-1]).max(axis=1)
            allowance = _UP * self.bound.exact.rounding_at(values) + cast
            return values[-1].astype(np.float32), allowance.astype(np.float32)
