"""What the attacks found on one model, and the independent check that each find must pass."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from attacks.attacker import Rows
from evaluation.subjects.subject import Subject
from threat.threat import Threat

_GALLERY_SIZE = 8
_JUDGED_AT_ONCE = 128


class Exhibit(NamedTuple):
    clean: np.ndarray
    attacked: np.ndarray
    position: int
    prediction: int


@dataclasses.dataclass
class AttackResult:
    """The first axis of `broken`, `tallies`, `adversarial` and `measures` is the attack's strength.

    Attributes:
        strengths: radii in rising order; for the Wasserstein attack, falling gammas.
        main: the strength that the report dwells on.
        broken: misclassified under attack. Examples that are wrong when clean count.
        tallies: how many examples each stage of the attack was the first to break.
        rejected: claims of the attack that failed the independent check.
        margins: where they were looked for, each example's least lead of its label.
        measures: further means over the examples, by name.
    """

    subject: Subject
    strengths: list[float]
    main: int
    predictions: np.ndarray
    broken: np.ndarray
    tallies: list[collections.Counter[str]]
    adversarial: np.ndarray | None
    rejected: int = 0
    gallery: list[Exhibit] = dataclasses.field(default_factory=list)
    measures: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    margins: np.ndarray | None = None

    @classmethod
    def empty(
        cls, subject: Subject, strengths: list[float], main: int, keep: bool
    ) -> "AttackResult":
        shape = len(strengths), len(subject.labels)
        kept = np.zeros((*shape, *subject.input_shape), np.float32) if keep else None
        tallies = [collections.Counter[str]() for _ in strengths]
        return cls(
            subject, strengths, main, np.zeros(shape[1], int), np.zeros(shape, bool), tallies, kept
        )

    @property
    def wrong(self) -> np.ndarray:
        return self.predictions != self.subject.labels

    def by_class(self, wrong: np.ndarray) -> np.ndarray:
        """The error of each class that has examples."""
        counts = np.bincount(self.subject.labels)
        return np.bincount(self.subject.labels, wrong)[counts > 0] / counts[counts > 0]

    def predict(self, x: np.ndarray) -> np.ndarray:
        pieces = (x[i : i + _JUDGED_AT_ONCE] for i in range(0, len(x), _JUDGED_AT_ONCE))
        return np.concatenate([np.zeros(0, int), *map(self.subject.classifier.predict, pieces)])

    def confirm(self, rows: Rows, z: np.ndarray, threat: Threat) -> np.ndarray:
        """Which points are allowed and misclassified. It trusts no attack."""
        return threat.allows(rows.x, z) & (self.predict(z) != rows.labels)

    def record(
        self, level: int, positions: np.ndarray, rows: Rows, z: np.ndarray, broken: np.ndarray
    ) -> None:
        self.broken[level, positions] = broken
        if self.adversarial is not None:
            self.adversarial[level, positions] = z
        if level == self.main:
            room = _GALLERY_SIZE - len(self.gallery)
            shown = np.flatnonzero(broken & ~self.wrong[positions])[:room]
            self.gallery += map(
                Exhibit, rows.x[shown], z[shown], positions[shown], self.predict(z[shown])
            )

    def include(self, other: "AttackResult") -> None:
        """Counts the finds of another attack at the same strengths."""
        is_new = other.broken & ~self.broken
        self.broken |= is_new
        if self.adversarial is not None and other.adversarial is not None:
            self.adversarial[is_new] = other.adversarial[is_new]

    def add(self, radius: float, positions: np.ndarray, z: np.ndarray) -> None:
        """Counts confirmed points at this radius and at all larger ones."""
        for level in range(self.strengths.index(radius), len(self.strengths)):
            is_new = ~self.broken[level, positions]
            self.broken[level, positions] = True
            if self.adversarial is not None:
                self.adversarial[level, positions[is_new]] = z[is_new]
