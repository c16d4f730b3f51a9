"""Spends attack runs on one set of examples at one radius, and keeps the worst point of each."""

import collections
from collections.abc import Callable

import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.worst_case import Found

_PAIR = np.dtype([("example", np.int64), ("target", np.int32), ("score", np.float32)])


class AttackState:
    """Attributes:
    z, scores: each example's worst point so far, and its score (below 0: broken).
    targets: the target class of the run that found it.
    tally: how many examples each stage was the first to break.
    spared: examples that get no more runs for now.
    """

    def __init__(self, attacker: Attacker, rows: Rows, radius: float) -> None:
        self.attacker, self.rows, self.radius = attacker, rows, radius
        self.z = rows.x.copy()
        self.scores = np.full(len(rows), np.inf, np.float32)
        self.targets = rows.targets.copy()
        self.tally: collections.Counter[str] = collections.Counter()
        self.spared = np.zeros(len(rows), bool)

    def standing(self, most: int | None = None) -> np.ndarray:
        """The examples that are neither broken nor spared, those that came closest first."""
        order = np.argsort(self.scores, kind="stable")
        return order[(self.scores[order] >= 0) & ~self.spared[order]][:most]

    def rivals(self, most: int) -> np.ndarray:
        """For each example its wrong classes, the likeliest first."""
        logits = np.nan_to_num(self.attacker.logits(self.rows.x))
        logits[np.arange(len(logits)), self.rows.labels] = -np.inf
        return np.argsort(-logits, axis=1, kind="stable")[:, : min(most, logits.shape[1] - 1)]

    def run(
        self,
        stage: str,
        attack: Callable[[Rows], Found],
        examples: np.ndarray,
        targets: np.ndarray | None = None,
    ) -> Found:
        """Attacks these examples, of which one may come several times with other targets."""
        if not len(examples):
            return Found(self.z[:0], self.scores[:0])
        rows = self.rows[examples] if targets is None else self.rows[examples].toward(targets)
        found, before = attack(rows), len(self.standing())
        order = np.argsort(found.score, kind="stable")
        best = order[np.unique(examples[order], return_index=True)[1]]
        best = best[found.score[best] < self.scores[examples[best]]]
        self.z[examples[best]], self.scores[examples[best]] = found.z[best], found.score[best]
        self.targets[examples[best]] = rows.targets[best]
        self.tally[stage] += before - len(self.standing())
        return found

    def run_on_each_rival(
        self, stage: str, attack: Callable[[Rows], Found], most: int
    ) -> np.ndarray:
        """One target after another, on those still standing. Returns a record for each pair."""
        pairs = []
        for targets in self.rivals(most).T:
            standing = np.sort(self.standing())
            found = self.run(stage, attack, standing, targets[standing])
            pairs.append(np.rec.fromarrays([standing, targets[standing], found.score], dtype=_PAIR))
        return np.concatenate(pairs)
