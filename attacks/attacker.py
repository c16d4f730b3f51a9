"""Runs the compiled attacks over NumPy arrays of any length, a batch at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from attacks.apgd import apgd
from attacks.ascent import Loss, WassersteinAdversary, probe
from attacks.classifier import Classifier
from attacks.pgd import fgsm, pgd
from attacks.pgm import projected_gradient_method
from attacks.square import DICE, square, square_start
from attacks.worst_case import Found, Problem, finite
from losses.classification import log_odds_against, targeted_dlr, targeted_margin
from threat.threat import Threat

_SCOUTING_RADII = 2.0, 20.0


@dataclasses.dataclass(frozen=True)
class Rows:
    """Examples to attack, each with a target class or -1 for any."""

    x: np.ndarray
    labels: np.ndarray
    targets: np.ndarray

    @classmethod
    def untargeted(cls, x: np.ndarray, labels: np.ndarray) -> "Rows":
        return cls(x, labels.astype(np.int32), np.full(len(labels), -1, np.int32))

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(self.x[index], self.labels[index], self.targets[index])

    def __len__(self) -> int:
        return len(self.labels)

    def toward(self, targets: np.ndarray) -> "Rows":
        return Rows(self.x, self.labels, targets.astype(np.int32))


class Attacker:
    """The attacks on one classifier under one threat. Each is compiled once, for all radii.

    Noise is drawn for all rows before they are cut into batches, so the batch size does not
    change what is found.
    """

    def __init__(
        self, classifier: Classifier, threat: Threat, batch_size: int = 256, seed: int = 0
    ) -> None:
        self.classifier, self.threat = classifier, threat
        self.random = np.random.default_rng(seed)
        self._batch_size = batch_size
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def reuse_traces(self, sample: np.ndarray) -> None:
        """Shares them with earlier attackers of this very model, under the same norm and box.

        A trace follows the model's variables, but not its constants, such as the statistics of a
        `Normalization`. So the traces are dropped once they disagree with the model on `sample`.
        """
        box = self.threat.box
        if box.is_soft:
            return
        sides = ((side.shape, side.tobytes()) for side in (box.low, box.high, box.fixed))
        key = self.classifier.outputs, self.threat.norm.name, sample.shape[1:], *sides
        self._compiled = _traces(self.classifier.model, key)
        traced, now = self.logits(sample), self.classifier.logits(tf.constant(sample)).numpy()
        if traced.shape != now.shape or not np.allclose(traced, now, 1e-4, 1e-5):
            self._compiled.clear()
            self.logits(sample)  # The next check needs a trace that is as old as the others.

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self._map(("logits",), self.classifier.logits, [x])

    def gradients(self, rows: Rows) -> np.ndarray:
        """The margin's gradient at the clean inputs; zero where the model gives none."""

        def kernel(problem: Problem) -> tf.Tensor:
            return probe(problem.forward, _loss("margin", problem), problem.ball.x).gradient

        return self._attack(("gradients",), kernel, rows, 0.0)

    def fgsm(self, rows: Rows, radius: float, loss: str = "cross_entropy") -> Found:
        return self._attack(("fgsm", loss), lambda p: fgsm(p, _loss(loss, p)), rows, radius)

    def pgd(
        self,
        rows: Rows,
        radius: float,
        steps: int,
        sizes: tuple[float, float],
        loss: str = "margin",
        start: np.ndarray | None = None,
    ) -> Found:
        """`sizes` are the first and the last step's, in radii. The default start is random."""

        def kernel(problem: Problem, start: tf.Tensor, steps: tf.Tensor, *sizes: Any) -> Found:
            return pgd(problem, _loss(loss, problem), problem.ball.project(start), steps, *sizes)

        start = self.scatter(rows.x, radius) if start is None else start
        settings = np.int32(steps), *map(np.float32, sizes)
        return self._attack(("pgd", loss), kernel, rows, radius, [start], settings)

    def scouted_pgd(self, rows: Rows, radius: float, steps: int) -> Found:
        """PGD on the margin, started where the gradient at a random, distant point leads.

        A uniform start barely moves a unit's input, since its many terms cancel. A gradient
        from afar is a coherent direction, and comes from other linear pieces of the network.
        """

        def kernel(problem: Problem, scout: tf.Tensor, steps: tf.Tensor) -> Found:
            loss = _loss("margin", problem)
            heading = finite(probe(problem.forward, loss, scout).gradient)
            return pgd(problem, loss, problem.ball.farthest(heading), steps, 1.0, 0.05)

        nearest, farthest = _SCOUTING_RADII
        reach = nearest * (farthest / nearest) ** self.random.random(len(rows))
        scouts = self.scatter(rows.x, radius * reach.reshape(-1, *[1] * (rows.x.ndim - 1)))
        return self._attack(("scouted",), kernel, rows, radius, [scouts], [np.int32(steps)])

    def apgd(self, rows: Rows, radius: float, steps: int, loss: str = "cross_entropy") -> Found:
        def kernel(problem: Problem, start: tf.Tensor) -> Found:
            return apgd(problem, _loss(loss, problem), problem.ball.project(start), steps)

        start = self.scatter(rows.x, radius)
        return self._attack(("apgd", loss, steps), kernel, rows, radius, [start])

    def square(
        self, rows: Rows, radius: float, queries: int, start: np.ndarray | None = None
    ) -> Found:
        def first(problem: Problem, noise: tf.Tensor) -> tf.Tensor:
            return square_start(problem.ball, noise)

        if start is None:
            noise = self.random.random(rows.x.shape, np.float32) * 2 - 1
            start = self._attack(("square start",), first, rows, radius, [noise])
        dice = self.random.random((len(rows), queries, DICE), np.float32)
        return self._attack(("square", queries), square, rows, radius, [start, dice])

    def pgm(self, rows: Rows, radius: float, steps: int) -> Found:
        def kernel(p: Problem) -> Found:
            return p.judge(projected_gradient_method(p.forward, p.ball, p.labels, steps))

        return self._attack(("pgm", steps), kernel, rows, radius)

    def wasserstein(self, rows: Rows, gamma: float, steps: int, kappa: float) -> Found:
        def kernel(p: Problem, gamma: tf.Tensor) -> Found:
            adversary = WassersteinAdversary(gamma, kappa, steps, p.ball.box)
            return p.judge(adversary.ascend(p.forward, p.ball.x, p.labels))

        return self._attack(
            ("wasserstein", steps, kappa), kernel, rows, 0.0, [], [np.float32(gamma)]
        )

    def scatter(self, x: np.ndarray, radius: float | np.ndarray) -> np.ndarray:
        """Random points around `x`: uniform in a cube, and on average `radius` away."""
        noise = self.random.random(x.shape, np.float32) * 2 - 1
        order = self.threat.norm.order
        scale = radius * ((order + 1) / np.prod(x.shape[1:])) ** (1 / order)
        return x + np.asarray(scale, np.float32) * noise

    def _attack(
        self,
        name: tuple[Any, ...],
        kernel: Callable[..., Any],
        rows: Rows,
        radius: float,
        arrays: Any = (),
        settings: Any = (),
    ) -> Any:
        def posed(x: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor, *rest: tf.Tensor) -> Any:
            *others, radius = rest
            ball = self.threat.at(radius).around(x)
            forward = lambda z, _: self.classifier.logits(z)  # noqa: E731
            return kernel(Problem(forward, ball, labels, targets), *others)

        arrays = [rows.x, rows.labels, rows.targets, *arrays]
        return self._map(name, posed, arrays, [*settings, np.float32(radius)])

    def _map(
        self, name: tuple[Any, ...], kernel: Callable[..., Any], arrays: Any, settings: Any = ()
    ) -> Any:
        if name not in self._compiled:
            signature = [tf.TensorSpec([None, *a.shape[1:]], a.dtype) for a in arrays]
            signature += [tf.TensorSpec([], setting.dtype) for setting in settings]
            function = tf.function(kernel, autograph=False)
            self._compiled[name] = function.get_concrete_function(*signature)
        count, size = len(arrays[0]), self._batch_size
        if count % size == 1:
            # For a batch of one, oneDNN may fall back on a convolution that is fifty times slower.
            arrays = [np.concatenate([a, a[-1:]]) for a in arrays]
        results = [
            self._compiled[name](*map(tf.constant, [*(a[i : i + size] for a in arrays), *settings]))
            for i in range(0, count, size)
        ]
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:count], *results)


@functools.lru_cache(maxsize=2)
def _traces(model: Any, key: tuple[Any, ...]) -> dict[tuple[Any, ...], Any]:
    return {}


def _loss(name: str, problem: Problem) -> Loss:
    labels, targets = problem.labels, problem.targets
    losses: dict[str, Loss] = {
        "cross_entropy": functools.partial(log_odds_against, labels=labels),
        "dlr": functools.partial(targeted_dlr, labels=labels, targets=targets),
        "margin": lambda logits: -targeted_margin(logits, labels, targets),
    }
    return losses[name]
