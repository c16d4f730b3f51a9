"""The errors that are measured while a network trains: by a run, and by a method's `fit`."""

import dataclasses

import keras
import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.classifier import Classifier
from attacks.columns import search_columns
from core.progress import silence
from evaluation.proofs import Prover
from evaluation.scores import margins_of
from evaluation.subjects.subject import Examples, make_subject
from models.base.method import Method
from models.networks.ramps.network import ramps_of
from storage.opening import open_model
from threat.threat import Threat

_STEPS, _STEPS_FROM_AFAR = 10, 3


class Validator:
    """A short attack, which is traced once. It shows a trend, so cite `evaluate` instead."""

    def __init__(self, network: keras.Model, threat: Threat, sample: np.ndarray) -> None:
        self._network, self._threat = network, threat
        self._attacker = Attacker(Classifier.of(network, sample), threat)
        self._by_columns = ramps_of(network) is not None or not threat.box.is_plain

    def wrong(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._attacker.logits(x).argmax(axis=1) != y

    def broken(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Rows that are wrong when clean count too."""
        threat, is_broken = self._threat, self.wrong(x, y)
        tried = np.flatnonzero(~is_broken & (y != threat.target))
        if len(tried) and threat.radius and threat.box.can_move:
            rows = Rows.untargeted(x[tried], y[tried])
            if threat.target is not None:
                rows = rows.toward(np.full(len(rows), threat.target))
            attack = self._search if self._by_columns else self._ascend
            is_broken[tried] = attack(rows, x, y)
        return is_broken

    def unproved(self, x: np.ndarray, y: np.ndarray, certificate: str | None) -> np.ndarray:
        """By the proofs that need no search."""
        examples = Examples("", x.__getitem__, y, None, self._threat.box)
        subject = make_subject(open_model(self._network), examples)
        subject = dataclasses.replace(subject, target=self._threat.target)
        prover = Prover(subject, self._threat.norm, certificate)
        with silence():
            return np.ones(len(y), bool) if prover.refusal else ~prover.proved(self._threat, 0)

    def _ascend(self, rows: Rows, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Hiding the gradients earns nothing: a row that the ascent cannot even move is broken.

        A second ascent starts toward an example of another class, which needs no gradient.
        """
        attacker, radius = self._attacker, self._threat.radius
        near = attacker.pgd(rows, radius, _STEPS, (1.0, 0.1), start=rows.x)
        is_stuck = np.all(near.z == rows.x, axis=tuple(range(1, x.ndim)))
        if self._threat.box.is_soft:  # There a row may have no room in the harmful direction.
            is_stuck &= ~attacker.gradients(rows).reshape(len(rows), -1).any(axis=1)
        others = {label: np.argmax(y != label) for label in np.unique(rows.labels)}
        start = x[[others[label] for label in rows.labels]]
        far = attacker.pgd(rows, radius, _STEPS_FROM_AFAR, (1.0, 0.1), start=start)
        return is_stuck | (near.score < 0) | (far.score < 0)

    def _search(self, rows: Rows, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        def score(z: np.ndarray, numbers: np.ndarray) -> np.ndarray:
            logits, target = self._attacker.logits(z), self._threat.target
            if target is None:
                return margins_of(logits, rows.labels[numbers])
            return -margins_of(logits, np.full(len(z), target))

        return search_columns(score, rows.x, self._threat, np.random.default_rng(0), 1, 1).score < 0


Method.validator = Validator  # `fit` lies in a lower folder, and cannot import it.
