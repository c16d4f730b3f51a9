"""Proofs that no point within a threat changes the answer of a model, as it runs."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from attacks.classifier import Classifier
from certificates.batching import verify
from certificates.cache import ProofCache, Verdict
from certificates.lipschitz import LIPSCHITZ, Fetch, LipschitzVerifier
from certificates.ramps import RAMPS, RampVerifier
from certificates.sdp import SDPCertificate, has_one_hidden_layer
from certificates.verifiers import Outcome, Task, Verifiers
from core.errors import InputError
from core.progress import progress_bar
from core.workers import cores
from data.dataset import digest_of
from graph.bounds import Bounds
from graph.nodes import Graph, Linear
from graph.region import Region
from losses.classification import is_attacked
from models.checked_graph import SIGMOID_REACH, checked_graph
from models.devices import uses_tf32
from models.networks.ramps.network import ramps_of
from threat.box import Box
from threat.norms import LINF, Norm
from threat.threat import Threat

DEFAULT_SECONDS = 30.0
"""Without a budget for each example, the search takes about this long in all."""

_VERSION = 2  # Raise it when a bound is mended, so that no stored proof outlives that.
_LEAST_SECONDS, _MOST_SECONDS = 0.02, 10.0


@dataclasses.dataclass(frozen=True)
class Request:
    """Attributes:
    fetch: from an example's number to its input.
    labels: by number, for those examples that the model gets right when clean.
    broken: those that an attack has broken. They get the cheap verifiers, as a check on these.
    seconds: for each example. None shares `total_seconds` among those that need a search.
    """

    fetch: Fetch
    labels: dict[int, int]
    threat: Threat
    broken: frozenset[int] = frozenset()
    seconds: float | None = None
    total_seconds: float = DEFAULT_SECONDS

    def share(self, examples: int) -> float:
        """The seconds that each of so many examples gets by default."""
        return min(self.total_seconds * cores() / max(examples, 1), _MOST_SECONDS)


class Certifier:
    """Attributes:
    certificates: those in use. By default all that apply, except Lemma 1's, which the
        SDP of each class pair always beats.
    """

    def __init__(
        self, classifier: Classifier, sample: np.ndarray, norm: Norm, certificate: str | None = None
    ) -> None:
        self._checked = checked_graph(classifier, sample)
        self._graph, self._gap, self._saturates, _ = self._checked
        self._classifier, graph = classifier, self._graph
        self._sdps: dict[bytes, SDPCertificate] = {}
        self._by_fixed_features: dict[bytes, LipschitzVerifier] = {}
        applicable = ["crown", "beta_crown"] if graph.activations else ["linear"]
        if has_one_hidden_layer(graph) and norm is LINF:
            applicable = ["sdp", "lemma_1", *applicable]
        # A linear model is decided exactly, and at once.
        if graph.activations or certificate == LIPSCHITZ:
            applicable = [LIPSCHITZ, *applicable]
        ramps = ramps_of(classifier.network)
        self.ramps = RampVerifier(classifier, ramps, sample) if ramps else None
        if ramps:
            applicable, certificate = [RAMPS, *applicable], certificate or RAMPS
        if certificate and certificate not in applicable:
            raise InputError(
                f"The certificate {certificate} does not apply to this model in {norm.name}. Use "
                f"{' or '.join(applicable)}."
            )
        self.certificates = (
            [certificate] if certificate else [n for n in applicable if n != "lemma_1"]
        )

    def certify(self, request: Request, cache: ProofCache) -> dict[int, Verdict]:
        """Each rival may be ruled out by another certificate."""
        threat = request.threat
        if self.ramps and self.certificates == [RAMPS]:
            return self.ramps.verdicts(request.fetch, request.labels, threat)
        verdicts = {i: Verdict(self.certificates[0]) for i in request.labels}
        in_the_ball = {i: y for i, y in request.labels.items() if not _may_jump(request, i)}
        if LIPSCHITZ in self.certificates:
            verdicts |= self.lipschitz(threat.box).verdicts(request.fetch, in_the_ball, threat)
        if self.certificates == [LIPSCHITZ]:
            return verdicts
        # In l-inf a larger box holds every switch.
        covered = request.labels if threat.norm is LINF else in_the_ball
        left = {i: y for i, y in covered.items() if not verdicts[i].is_proved}
        return verdicts | self._by_rival(dataclasses.replace(request, labels=left), cache)

    def lipschitz(self, box: Box) -> LipschitzVerifier:
        if (key := box.fixed.tobytes()) not in self._by_fixed_features:
            self._by_fixed_features[key] = LipschitzVerifier(self._classifier, self._checked, box)
        return self._by_fixed_features[key]

    @functools.cached_property
    def _verifiers(self) -> Verifiers:
        return Verifiers(self._graph, uses_tf32())

    @functools.cached_property
    def _digest(self) -> str:
        costly = [name for name in self.certificates if name != LIPSCHITZ]
        return digest_of(_VERSION, *_contents(self._graph), costly, self._gap, uses_tf32())

    def _by_rival(self, request: Request, cache: ProofCache) -> dict[int, Verdict]:
        keys = {i: self._key(request, i) for i in request.labels}
        known = {i: cache[key] for i, key in keys.items() if key in cache}
        verdicts = {i: verdict for i, verdict in known.items() if verdict.is_settled}
        found = self._bound(request, [i for i in keys if i not in verdicts])
        for i, outcome in found.items():
            verdicts[i] = Verdict(outcome.verifier, not outcome.is_open.any(), outcome.seconds)
            if verdicts[i].is_proved:
                cache.enter(keys[i], verdicts[i])
        left = [i for i in found if not verdicts[i].is_proved and i not in request.broken]
        if (seconds := self._budget(request, len(left))) and left:
            verdicts |= {i: known[i] for i in left if i in known and known[i].budget >= seconds}
            left = [i for i in left if verdicts[i].budget < seconds]
            tasks = ((i, self._task(request, i, seconds).only(found[i].is_open)) for i in left)
            for i, outcome in self._verify("search", "Searching for proofs", tasks, len(left)):
                point = self._confirmed(request, i, outcome.counterexample)
                spent = found[i].seconds + outcome.seconds
                verdicts[i] = Verdict(
                    outcome.verifier, not outcome.is_open.any(), spent, seconds, point
                )
                cache.enter(keys[i], verdicts[i])
        return verdicts

    def _bound(self, request: Request, numbers: list[int]) -> dict[int, Outcome]:
        """The verifiers that need no search."""
        by_sdp = {"sdp", "lemma_1"} & {*self.certificates}
        if len(by_sdp) == len(self.certificates):
            found = {i: self._only_saturation(request, i) for i in numbers}
        else:
            share = request.share(len(numbers))
            seconds = share if request.seconds is None else max(request.seconds, 1)
            seconds = math.inf if self.certificates == ["crown"] else seconds
            tasks = ((i, self._task(request, i, seconds)) for i in numbers)
            found = dict(self._verify("bound", "Bounding", tasks, len(numbers)))
        if self.certificates == ["linear"]:
            return {i: outcome._replace(verifier="linear") for i, outcome in found.items()}
        return found | self._by_sdp(request, found, *by_sdp) if by_sdp else found

    def _only_saturation(self, request: Request, number: int) -> Outcome:
        task, rivals = self._task(request, number, 0), len(self._rivals(request, number))
        rest: Any = (
            self._verifiers.bound(task.only(np.s_[rivals:])).is_open if self._saturates else []
        )
        return Outcome(np.array([True] * rivals + [*rest]), "sdp")

    def _by_sdp(self, request: Request, found: dict[int, Outcome], name: str) -> dict[int, Outcome]:
        better = {}
        still_open = (i for i in found if found[i].is_open.any() and not _may_jump(request, i))
        rivals = {i: self._rivals(request, i) for i in still_open}
        pairs = [
            (request.labels[i], k)
            for i, ks in rivals.items()
            for k in ks[found[i].is_open[: len(ks)]]
        ]
        if not pairs:
            return {}
        is_fixed = np.broadcast_to(request.threat.box.fixed, (1, *self._graph.nodes[0].shape))
        if (key := is_fixed.tobytes()) not in self._sdps:
            self._sdps[key] = SDPCertificate(self._graph, ~is_fixed.ravel(), name == "lemma_1")
        (sdp := self._sdps[key]).solve(*np.transpose(pairs))
        for i, others in rivals.items():
            bounds = Bounds(
                self._graph, Region.around(request.fetch(i), request.threat), uses_tf32()
            )
            is_open = found[i].is_open.copy()
            is_open[: len(others)] &= ~(sdp.margins(bounds, request.labels[i])[others] > self._gap)
            better[i] = found[i]._replace(is_open=is_open, verifier=name)
        return better

    def _budget(self, request: Request, examples: int) -> float:
        if "beta_crown" not in self.certificates or request.seconds == 0:
            return 0.0
        return request.seconds or float(f"{max(request.share(examples), _LEAST_SECONDS):.1g}")

    def _rivals(self, request: Request, number: int) -> np.ndarray:
        attacked = is_attacked(self._graph.classes, request.threat.target)
        return np.flatnonzero(attacked[request.labels[number]])

    def _task(self, request: Request, number: int, seconds: float) -> Task:
        """The margin over each rival; under a sigmoid, also that no logit saturates it."""
        units, label = np.eye(self._graph.classes), request.labels[number]
        goals = units[label] - units[self._rivals(request, number)]
        offsets = np.full(len(goals), -self._gap)
        if self._saturates:
            goals = np.vstack([goals, units * (2 * units[label] - 1)])
            offsets = np.append(offsets, np.full(len(units), SIGMOID_REACH))
        return Task(Region.around(request.fetch(number), request.threat), goals, offsets, seconds)

    def _verify(
        self, stage: str, title: str, tasks: Any, count: int
    ) -> Iterator[tuple[int, Outcome]]:
        with progress_bar(title, count, "example") as bar:
            for found in verify(self._verifiers, stage, tasks):
                bar.update()
                yield found

    def _confirmed(self, request: Request, number: int, point: Any) -> np.ndarray | None:
        if point is None:
            return None
        x = request.fetch(number)[None]
        z = point.astype(np.float32).reshape(x.shape)
        z = np.clip(z, *request.threat.box.limits(x, np.where))
        answer, target = self._classifier.predict(z)[0], request.threat.target
        is_wrong = answer != request.labels[number] if target is None else answer == target
        return z[0] if is_wrong and request.threat.allows(x, z)[0] else None

    def _key(self, request: Request, number: int) -> str:
        region = Region.around(request.fetch(number), request.threat)
        aim = [] if request.threat.target is None else [request.threat.target]
        return digest_of(self._digest, *vars(region).values(), int(request.labels[number]), *aim)


def _may_jump(request: Request, number: int) -> bool:
    """Whether a move in a table may take the example out of its ball."""
    moves = request.threat.box.moves
    if moves is None or moves.is_plain:
        return False
    return moves.leaves_the_ball or bool(request.fetch(number)[moves.is_flag].any())


def _contents(graph: Graph) -> Iterator[Any]:
    for node in graph.nodes:
        if isinstance(node, Linear):
            yield from (node.source, node.bias, node.terms, *dataclasses.astuple(node.map))
        else:
            function = getattr(node, "function", None)
            yield (node.source, function.name, function.arguments) if function else node
