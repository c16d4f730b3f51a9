"""Every proof about a subject comes from a `Prover`: for reports, predictions and validation."""

import collections
import dataclasses
import functools
import time
from typing import NamedTuple

import numpy as np

from attacks.attacker import Attacker, Rows
from certificates.cache import ProofCache, Verdict, proved_among
from certificates.certifier import DEFAULT_SECONDS, Certifier, Request
from certificates.lipschitz import Fetch, LipschitzVerifier
from evaluation.attack_result import AttackResult
from evaluation.subjects.subject import Subject
from graph.builder import NotCertifiable
from models.networks.lipschitz.network import is_lipschitz
from models.networks.lipschitz.radius import is_worth_bounding
from models.networks.ramps.network import ramps_of
from threat.norms import L2, LINF, Norm
from threat.threat import Threat

_BROKEN_ONES_TRIED = 32
_TIGHT = 0.85
_NOT_ATTACKED = Verdict("not attacked", is_proved=True)


class Proofs(NamedTuple):
    """Attributes:
    certificates: those that were tried.
    verdicts: by radius and example.
    attacked: by radius and example, what was broken before the verifier ran.
    """

    certificates: list[str]
    verdicts: list[dict[int, Verdict]]
    attacked: np.ndarray

    @property
    def proved(self) -> np.ndarray:
        return np.array([proved_among(one, self.attacked.shape[1]) for one in self.verdicts])


class Prover:
    """Reads the network once, and works out its Lipschitz constants once."""

    def __init__(self, subject: Subject, norm: Norm = L2, certificate: str | None = None) -> None:
        self.subject, self._norm, self._certificate = subject, norm, certificate

    @functools.cached_property
    def _certifier(self) -> Certifier:
        subject = self.subject
        if not subject.can_move:
            raise NotCertifiable(
                "Every feature is fixed, as categories are, so there is nothing to prove."
            )
        certifier = Certifier(subject.classifier, subject.sample, self._norm, self._certificate)
        moves = subject.box.moves
        if moves and moves.leaves_the_ball and self._norm is not LINF and not certifier.ramps:
            raise NotCertifiable(
                "Beside a shared budget, only the network ramps has proofs for categories, blanks "
                "and a change of any. Train with this threat file."
            )
        return certifier

    @functools.cached_property
    def refusal(self) -> str | None:
        """Why no certificate covers the model. A named one that does not apply raises."""
        try:
            _ = self._certifier
        except NotCertifiable as error:
            return str(error)
        return None

    @functools.cached_property
    def lipschitz(self) -> LipschitzVerifier | None:
        """None unless the network has a finite constant that is quick to work out."""
        network = self.subject.classifier.network
        if ramps_of(network) or not is_worth_bounding(network) or self.refusal:
            return None
        verifier = self._certifier.lipschitz(self.subject.box)
        return verifier if verifier.bound else None

    def radii(self, labels: np.ndarray, norm: Norm) -> np.ndarray:
        """Around each input as it was given. 0 where the answer is not the label."""
        if not self.lipschitz:
            return np.zeros(len(labels))
        in_l2 = self.lipschitz.radii(self.subject.pieces(), labels)
        return self.subject.radii_as_given(in_l2 / self.lipschitz.stretch(norm), norm)

    def margins(self, threat: Threat) -> np.ndarray | None:
        """With two classes, and where one pass gives it: each example's proved least margin."""
        subject, threat = self.subject, self.subject.under(threat)
        if self.refusal or subject.classifier.classes != 2 or subject.enlargement:
            return None
        verifier = self._certifier.ramps or (self.lipschitz if subject.box.is_plain else None)
        if verifier is None:
            return None
        found = [verifier.margins(rows.x, rows.labels, threat) for _, rows in subject.blocks()]
        return np.where(subject.labels == subject.target, subject.margins(), np.concatenate(found))

    def tight_lipschitz(self, attacker: Attacker) -> LipschitzVerifier | None:
        """If the network was built for the bound, or its margins are nearly as steep as it."""
        subject, verifier = self.subject, self.lipschitz
        if not verifier or not verifier.bound or subject.classifier.outputs == "probabilities":
            return None
        if is_lipschitz(subject.classifier.network):
            return verifier
        x = subject.sample
        *_, rivals, answers = np.argsort(attacker.logits(x), axis=1).T
        gradients = attacker.gradients(Rows.untargeted(x, answers)) * ~subject.box.fixed
        slopes = np.linalg.norm(gradients.reshape(len(x), -1), axis=1)
        tightness = np.median(slopes / verifier.bound.constants[answers, rivals])
        return verifier if tightness >= _TIGHT else None

    def proved(self, threat: Threat, seconds: float | None) -> np.ndarray:
        """Which examples are right and proved robust, with no attack beforehand."""
        result = AttackResult.empty(self.subject, [threat.radius], 0, False)
        result.predictions[:] = self.subject.answers()
        return self.certify(result, threat, seconds, ProofCache()).proved[0]

    def certify(
        self, result: AttackResult, threat: Threat, seconds: float | None, cache: ProofCache
    ) -> Proofs:
        """At each of the result's radii. Counterexamples join `result`.

        An example without a proof at one radius is not tried at a larger one.
        """
        certificates = self._certifier.certificates
        attacked, found, spare = result.broken.copy(), [], DEFAULT_SECONDS
        threat, fetch = self.subject.under(threat), _fetcher(self.subject)
        is_spared = self.subject.labels == threat.target
        spared = dict.fromkeys(np.flatnonzero(is_spared & ~result.wrong).tolist(), _NOT_ATTACKED)
        left = np.flatnonzero(~is_spared & ~result.wrong)
        for level, radius in enumerate(result.strengths):
            is_broken, started = result.broken[level, left], time.monotonic()
            broken = left[is_broken][:_BROKEN_ONES_TRIED].tolist()
            numbers = sorted([*left[~is_broken].tolist(), *broken])
            labels = {i: self.subject.labels[i] for i in numbers}
            share = max(spare, 0) / (len(result.strengths) - level)
            request = Request(fetch, labels, threat.at(radius), frozenset(broken), seconds, share)
            verdicts = self._verdicts(request, cache)
            found.append(verdicts | spared)
            spare -= min(time.monotonic() - started, share)
            for i, verdict in verdicts.items():
                if verdict.counterexample is not None:
                    result.add(radius, np.array([i]), verdict.counterexample[None])
            left = np.array([i for i in labels if verdicts[i].is_proved], int)
        return Proofs(certificates, found, attacked)

    def _verdicts(self, request: Request, cache: ProofCache) -> dict[int, Verdict]:
        """Each example at the radius that covers its own file."""
        certifier, threat = self._certifier, request.threat
        radii = self.subject.radii_to_prove(threat).tolist()
        by_radius = collections.defaultdict[float, dict[int, int]](dict)
        for number, label in request.labels.items():
            by_radius[radii[number]][number] = label
        verdicts = {}
        for radius, labels in by_radius.items():
            seconds = request.total_seconds * len(labels) / len(request.labels)
            part = dataclasses.replace(
                request, labels=labels, threat=threat.at(radius), total_seconds=seconds
            )
            for number, verdict in certifier.certify(part, cache).items():
                if radius > threat.radius:  # A point out there says nothing about the threat.
                    verdict = dataclasses.replace(verdict, counterexample=None)
                verdicts[number] = verdict
        return verdicts


def _fetcher(subject: Subject) -> Fetch:
    """Gives one example's input. They are asked for in order, so a block at a time is read."""
    size, held = max(2**18 // int(np.prod(subject.input_shape)), 1), dict[int, np.ndarray]()

    def fetch(number: int) -> np.ndarray:
        block, place = divmod(number, size)
        if block not in held:
            held.clear()
            held[block] = subject.inputs(np.arange(len(subject.labels))[block * size :][:size])
        return held[block][place]

    return fetch
