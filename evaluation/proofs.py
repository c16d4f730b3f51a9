"""Certified error against the radius."""

import collections
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from certificates.cache import ProofCache, Verdict, proved_among
from certificates.certifier import DEFAULT_SECONDS, Certifier, Request
from evaluation.attack_result import AttackResult
from evaluation.checks import check_proofs
from evaluation.subjects.subject import Subject
from evaluation.sweep import Sweep
from graph.builder import NotCertifiable
from threat.norms import Norm
from threat.threat import Threat

_BROKEN_ONES_TRIED = 32
_MOMENTS = 24


def _fetcher(subject: Subject) -> Any:
    """Gives one example's input. They are asked for in order, so a block at a time is read."""
    size, held = max(2**18 // int(np.prod(subject.input_shape)), 1), dict[int, np.ndarray]()

    def fetch(number: int) -> np.ndarray:
        block, place = divmod(number, size)
        if block not in held:
            held.clear()
            held[block] = subject.inputs(np.arange(len(subject.labels))[block * size :][:size])
        return held[block][place]

    return fetch


def certify_radii(
    result: AttackResult,
    certifier: Certifier,
    sweep: Sweep,
    seconds: float | None,
    cache: ProofCache | None = None,
) -> list[dict[int, Verdict]]:
    """By radius and example. Counterexamples join `result`.

    An example without a proof at one radius is not tried at a larger one.
    """
    subject, found, spare = result.subject, [], DEFAULT_SECONDS
    left, fetch = np.flatnonzero(~result.wrong), _fetcher(subject)
    for level, radius in enumerate(sweep.radii):
        is_broken, started = result.broken[level, left], time.monotonic()
        broken = left[is_broken][:_BROKEN_ONES_TRIED].tolist()
        labels = {i: subject.labels[i] for i in sorted([*left[~is_broken].tolist(), *broken])}
        share = max(spare, 0) / (len(sweep.radii) - level)
        request = Request(fetch, labels, sweep.threat.at(radius), frozenset(broken), seconds, share)
        verdicts = _certify(subject, certifier, request, ProofCache() if cache is None else cache)
        found.append(verdicts)
        spare -= min(time.monotonic() - started, share)
        for i, verdict in verdicts.items():
            if verdict.counterexample is not None:
                result.add(radius, np.array([i]), verdict.counterexample[None])
        left = np.array([i for i in labels if verdicts[i].is_proved], int)
    return found


def _certify(
    subject: Subject, certifier: Certifier, request: Request, cache: ProofCache
) -> dict[int, Verdict]:
    """Each example at the radius that covers its own file."""
    radii, threat = subject.radii_to_prove(request.threat).tolist(), request.threat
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


def certifier_for(subject: Subject, norm: Norm, certificate: str | None = None) -> Certifier:
    if not subject.can_move:
        raise NotCertifiable(
            "Every feature is fixed, as categories are, so there is nothing to prove."
        )
    return Certifier(subject.classifier, subject.sample, norm, certificate)


def proved_rows(
    subject: Subject, threat: Threat, seconds: float | None, certificate: str | None = None
) -> np.ndarray:
    """Which examples are right and proved robust, with no attack beforehand."""
    certifier = certifier_for(subject, threat.norm, certificate)
    result = AttackResult.empty(subject, [threat.radius], 0, False)
    result.predictions[:] = subject.answers()
    (verdicts,) = certify_radii(result, certifier, Sweep(threat, [threat.radius]), seconds)
    return proved_among(verdicts, len(subject.labels))


def proof_records(
    result: AttackResult, by_attack: np.ndarray, found: list[dict[int, Verdict]]
) -> Iterator[dict[str, Any]]:
    """For each radius, what report.json adds. `by_attack` was broken before the verifier ran."""
    for broken, attacked, verdicts in zip(result.broken, by_attack, found, strict=True):
        proofs = [one for i, one in verdicts.items() if one.is_proved and not broken[i]]
        finds = [v for i, v in verdicts.items() if v.counterexample is not None and not attacked[i]]
        count, budget = len(broken), max((one.budget for one in verdicts.values()), default=0.0)
        yield {
            "certified_error": (count - len(proofs)) / count,
            "proved": len(proofs) / count,
            "undecided": (count - len(proofs) - broken.sum().item()) / count,
            "broken_by_verifier": (broken & ~attacked).sum().item(),
            "proofs": dict(collections.Counter(one.verifier for one in proofs)),
            "certify_seconds": budget,
            "band": _band(proofs, finds, broken, budget),
        }


def proof_check(result: AttackResult, found: list[dict[int, Verdict]], radii: Any = None) -> Any:
    """The verifiers see only some of the broken examples. Certified `radii` cover them all."""
    proved = np.array([proved_among(verdicts, len(result.predictions)) for verdicts in found])
    proved |= radii is not None and radii > np.c_[result.strengths]
    return check_proofs(proved, result.broken)


def _band(
    proofs: list[Verdict], finds: list[Verdict], broken: np.ndarray, budget: float
) -> dict[str, list[float]]:
    """The two errors, counting what was settled within so many seconds for each example."""
    last = max([budget, 0.01, *(one.seconds for one in (*proofs, *finds))])
    moments = np.geomspace(1e-3, last, _MOMENTS)
    proved, found = (
        np.searchsorted(sorted(one.seconds for one in some), moments, "right")
        for some in (proofs, finds)
    )
    return {
        "seconds": moments.round(4).tolist(),
        "robust_error": ((broken.sum() - len(finds) + found) / len(broken)).tolist(),
        "certified_error": (1 - proved / len(broken)).tolist(),
    }
