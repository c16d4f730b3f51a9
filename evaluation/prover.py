"""Adds one model's proofs to its record: those that come with it, and those of --certify."""

import dataclasses
import time
from typing import Any

import numpy as np

from attacks.attacker import Attacker
from attacks.suite import attack_for
from certificates.cache import ProofCache
from certificates.lipschitz import LIPSCHITZ
from evaluation.attack_result import AttackResult
from evaluation.checks import overruled
from evaluation.guarantees import add_guarantees, proved_radii
from evaluation.proofs import certifier_for, certify_radii, proof_check, proof_records
from evaluation.report.record import add_refusal, model_record
from evaluation.subjects.subject import Subject
from evaluation.sweep import Sweep
from flags.evaluation import AttackConfig
from graph.builder import NotCertifiable
from models.networks.lipschitz.network import is_lipschitz
from models.networks.lipschitz.radius import is_worth_bounding


class Prover:
    """Without --certify it has only the cheap verifier that the model may have been trained for.

    Attributes:
        refusal: why --certify cannot cover the model. A certificate that does not apply raises.
    """

    def __init__(
        self, subject: Subject, sweep: Sweep, config: AttackConfig, has_proved_phi: bool
    ) -> None:
        self._sweep, self._config, network = sweep, config, subject.classifier.network
        self._by_intervals = has_proved_phi and not is_lipschitz(network)
        self._radii: np.ndarray | None = None
        self._certifier, self.refusal = None, ""
        cheap = "crown" if self._by_intervals else LIPSCHITZ
        try:
            if config.certify or is_worth_bounding(network):
                name = config.certificate if config.certify else cheap
                self._certifier = certifier_for(subject, sweep.threat.norm, name)
        except NotCertifiable as refusal:
            self.refusal = str(refusal) * config.certify

    def add_one_pass(
        self, record: dict[str, Any], result: AttackResult, attacker: Attacker, independent: int
    ) -> None:
        if self._certifier is None:
            return
        self._radii = proved_radii(result, self._certifier.lipschitz(result.subject.box), attacker)
        if self._radii is not None:
            add_guarantees(record, result, self._radii, attacker, independent)
        if (self._radii is not None or self._by_intervals) and not self._config.certify:
            self.add_proofs(record, result, ProofCache())

    def add_proofs(self, record: dict[str, Any], result: AttackResult, cache: ProofCache) -> None:
        if self._certifier is None:
            add_refusal(record, self.refusal)
            return
        started, by_attack, config = time.monotonic(), result.broken.copy(), self._config
        found = certify_radii(result, self._certifier, self._sweep, config.certify_seconds, cache)
        record["checks"].append(dataclasses.asdict(proof_check(result, found, self._radii)))
        fresh = model_record(result, [], attack_for(config))
        for row, errors, proofs in zip(
            record["results"],
            fresh["results"],
            proof_records(result, by_attack, found),
            strict=True,
        ):
            row |= errors | proofs | {"shift_error": row["shift_error"]}
        rows = record["results"]
        if any(row["proved"] for row in rows) and not any(row["undecided"] for row in rows):
            record["checks"][:] = map(overruled, record["checks"])
        record |= {
            "classes": fresh["classes"],
            "certificates": self._certifier.certificates,
            "certificate_refusal": None,
            "seconds": round(record["seconds"] + time.monotonic() - started, 1),
        }
