"""The one way through an evaluation.

models and examples --> attack, checks --> proofs --> [the papers' bounds] --> a frozen report
"""

import dataclasses
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from attacks.suite import attack_for
from certificates.cache import ProofCache
from certificates.lipschitz import LIPSCHITZ
from core.errors import InputError
from evaluation.attacking import attack_subject, attacker_for, searches_columns
from evaluation.baseline import baseline_of
from evaluation.bounds import model_theory, set_theory
from evaluation.findings import Findings
from evaluation.proofs import Prover
from evaluation.report.choice import choice_record, words_on_trial
from evaluation.report.plain_words import plain_summary
from evaluation.report.record import model_record, statement
from evaluation.report.report import Report
from evaluation.report.sign_off import threat_record
from evaluation.scores import scores_of
from evaluation.shifts import curves_of
from evaluation.subjects.adapters import with_pixel_scale
from evaluation.subjects.subject import Examples, Subject, make_subject
from evaluation.sweep import sweep_for
from evaluation.targeting import with_target
from flags.evaluation import AttackConfig
from models.networks.lipschitz.network import is_lipschitz
from models.networks.lipschitz.radius import is_worth_bounding
from models.networks.ramps.network import ramps_of
from storage.opening import Opened
from threat.radii import SAMPLE_SIZE

_WITH_STRONG = "For the gate, the strong attack ran too, and the worst case of both counts."


class Outcome(NamedTuple):
    """Attributes:
    findings: for each model.
    bounds: SSDRL's, for the set of models.
    failure: why certifying did not finish.
    """

    findings: list[Findings]
    bounds: list[dict[str, Any]] | None = None
    failure: str | None = None


class _Candidate(NamedTuple):
    """`flags` are those of its run. Without --certify, `prover` has only a cheap certificate."""

    opened: Opened
    subject: Subject
    flags: dict[str, Any]
    prover: Prover


class Evaluation:
    """One or more models on the same examples. Making it refuses what can be refused early."""

    def __init__(
        self,
        models: Sequence[Opened],
        examples: Examples,
        config: AttackConfig,
        gated: Collection[str] = (),
    ) -> None:
        """`gated` names the figures that a gate will read."""
        examples = dataclasses.replace(examples, output_names=config.class_names)
        self._examples = examples = examples.limited_to(config.examples, config.seed, config.first)
        scaled = [with_pixel_scale(opened, config.pixel_scale, examples) for opened in models]
        subjects = _subjects(scaled, examples, config)
        subjects = [with_target(subject, config.target) for subject in subjects]
        _check_targets(subjects, config)
        self._sweep = sweep_for(subjects[0], config, examples.source)
        if gated:
            _refuse_other_threats(subjects, config, examples.source)
        is_strong = config.attack == "linear" or (config.attack == "strong" and config.effort >= 1)
        self._adds_strong_attack = not is_strong and any("robust" in name for name in gated)
        flags = [_last_flags(opened) for opened in models]
        self._config = dataclasses.replace(config, kappa=config.kappa or flags[0].get("kappa", 1.0))
        self._candidates = list(map(self._candidate, scaled, subjects, flags))

    @property
    def refusals(self) -> list[str]:
        """Why a model cannot be certified, if that was asked for."""
        if not self._config.certify:
            return []
        return [one.prover.refusal for one in self._candidates if one.prover.refusal]

    def attack(self) -> Outcome:
        """With the checks, and the proofs that cost a single pass."""
        return Outcome([self._attack(candidate) for candidate in self._candidates])

    def certify(self, attacked: Outcome, cache: ProofCache) -> Outcome:
        """If it fails, the attack's results stay whole."""
        findings = list(attacked.findings)
        try:
            for place, candidate in enumerate(self._candidates):
                findings[place] = self._with_proofs(findings[place], candidate.prover, cache)
            return self._with_bounds(findings)
        except Exception as error:  # Whatever it is, it must not cost the attack.
            failure = f"Certifying failed, and is incomplete: {type(error).__name__}: {error}"
            return Outcome(findings, failure=failure)
        finally:
            cache.save()

    def report(self, outcome: Outcome) -> Report:
        records = []
        for findings in outcome.findings:
            record = model_record(findings)
            records.append(record | {"summary": plain_summary(record, self._config.certify)})
        results = [findings.result for findings in outcome.findings]
        return Report(self._header(outcome, records), records, results)

    def _candidate(self, opened: Opened, subject: Subject, flags: dict[str, Any]) -> _Candidate:
        certificate = self._config.certificate
        if not self._config.certify and not ramps_of(subject.classifier.network):
            certificate = "crown" if _has_interval_bounds(subject, flags) else LIPSCHITZ
        prover = Prover(subject, self._sweep.threat.norm, certificate)
        return _Candidate(opened, subject, flags, prover)

    def _attack(self, candidate: _Candidate) -> Findings:
        started, subject, config = time.monotonic(), candidate.subject, self._config
        judge = config
        if self._adds_strong_attack:
            kept = "batch_size", "seed", "save_adversarial"
            judge = AttackConfig(**{name: getattr(config, name) for name in kept})
        result, checks = attack_subject(subject, self._sweep, judge, is_checked=True)
        if self._adds_strong_attack:
            judged, result = result, attack_subject(subject, self._sweep, config).result
            result.include(judged)
        findings = Findings(
            result,
            attack_for(judge),
            checks,
            candidate.opened.objective,
            scores_of(result),
            seconds=time.monotonic() - started,
            refusal="Certifying did not finish." if config.certify else None,
        )
        if attack_for(config).is_penalized:
            return findings
        findings = self._with_one_pass(findings, candidate)
        training = self._examples.training
        if not (subject.columns and training and candidate is self._candidates[0]):
            return findings
        known = make_subject(candidate.opened, training)
        baseline = baseline_of(result, known, subject.under(self._sweep.threat), config.seed)
        return dataclasses.replace(findings, baseline=baseline)

    def _with_one_pass(self, findings: Findings, candidate: _Candidate) -> Findings:
        result, prover, subject = findings.result, candidate.prover, candidate.subject
        network, threat = subject.classifier.network, subject.under(self._sweep.threat)
        if not (ramps_of(network) or is_worth_bounding(network)) or prover.refusal:
            return findings
        radii = prover.radii(subject.labels, threat.norm) * ~result.wrong
        least = min(filter(None, result.strengths), default=np.inf)
        has_radii = prover.lipschitz and (is_lipschitz(network) or np.any(radii > least))
        if has_radii and subject.box.is_plain and subject.target is None:
            curves = curves_of(result, radii, attacker_for(subject, self._config, threat))
            findings = dataclasses.replace(findings, radii=radii, curves=curves)
        if has_radii or ramps_of(network):
            margins = [prover.margins(threat.at(radius)) for radius in result.strengths]
            if margins[0] is not None:
                findings = dataclasses.replace(findings, proved_margins=np.array(margins))
        has_proofs = (
            has_radii or ramps_of(network) or _has_interval_bounds(subject, candidate.flags)
        )
        if has_proofs and not self._config.certify:
            return self._with_proofs(findings, prover, ProofCache())
        return findings

    def _with_proofs(self, findings: Findings, prover: Prover, cache: ProofCache) -> Findings:
        if prover.refusal:
            return dataclasses.replace(findings, refusal=prover.refusal)
        started, threat = time.monotonic(), self._sweep.threat
        proofs = prover.certify(findings.result, threat, self._config.certify_seconds, cache)
        seconds = findings.seconds + time.monotonic() - started
        return dataclasses.replace(findings, proofs=proofs, refusal=None, seconds=seconds)

    def _with_bounds(self, findings: list[Findings]) -> Outcome:
        """They are about a ball around every example, and need gradients."""
        subjects = [one.subject for one in self._candidates]
        if any(one.target is not None or searches_columns(one, AttackConfig()) for one in subjects):
            return Outcome(findings)
        candidates, in_pixels = self._candidates, self._config.input_space == "pixel"
        attackers = [attacker_for(one.subject, self._config) for one in candidates]
        with_theory = []
        for place, (opened, _, flags, prover) in enumerate(candidates):
            training = None if place else self._examples.training
            sample = make_subject(opened, training or self._examples, in_pixels)
            theory = model_theory(prover, sample, attackers[place], self._sweep, flags)
            theory["bounds_sample"] = f"the {'labelled training' if training else 'test'} rows"
            with_theory.append(dataclasses.replace(findings[place], theory=theory))
        provers, power = (
            [one.prover for one in candidates],
            candidates[0].flags.get("softmin_lambda", -1.0),
        )
        return Outcome(with_theory, set_theory(provers, attackers, self._sweep, power))

    def _header(self, outcome: Outcome, records: list[dict[str, Any]]) -> dict[str, Any]:
        config, examples, threat = self._config, self._examples, self._sweep.threat
        attack, first = attack_for(config), self._candidates[0].subject
        has_proofs = any("certificates" in record for record in records)
        words = statement(first, examples.name, threat.norm, attack, has_proofs)
        faint = threat.at(self._sweep.radii[-1]).warning(first.spread(SAMPLE_SIZE).x)
        settings = dataclasses.asdict(config)
        header = {
            "dataset": examples.name,
            "examples": len(first.labels),
            "independent_examples": first.independent,
            "adds_strong_attack": self._adds_strong_attack,
            "norm": threat.norm.name,
            "input_space": first.space,
            "attack": config.attack,
            "settings": {k: v for k, v in settings.items() if k not in ("attack", "norm")},
            "statement": f"{words} {_WITH_STRONG}" if self._adds_strong_attack else words,
            "threat": None if attack.is_penalized else threat_record(first, threat),
            "target": None if first.target is None else first.class_names[first.target],
            "gate": None,
            "notes": self._notes(),
            "warnings": [*examples.warnings, *filter(None, [faint, outcome.failure])],
            "choice": self._choice(records[0]),
        }
        return header if outcome.bounds is None else header | {"bounds": outcome.bounds}

    def _notes(self) -> list[str]:
        notes = [*self._examples.notes]
        notes += [one.subject.note for one in self._candidates if one.subject.note]
        enlargement = self._candidates[0].subject.enlargement
        if enlargement:
            notes.append(
                f"{np.sum(enlargement.gain > 1):,} files were enlarged. Their proofs cover "
                "each radius in the file, which is a larger one in the network's input."
            )
        for run in filter(None, (one.opened.run for one in self._candidates)):
            trial = run.result().get("teacher")
            if trial and not trial["is_used"]:
                notes.append(words_on_trial(trial))
        if self._adds_strong_attack:
            notes.append(_WITH_STRONG)
        return notes

    def _choice(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """A run measured its teacher on its own data, against its own threat."""
        (opened, subject, flags, _), threat = self._candidates[0], self._sweep.threat
        result = opened.run.result() if opened.run else {}
        if not self._examples.training or "robust_error" not in result.get("teacher", {}):
            return None
        own = flags["input_space"], flags["eval_norm"], flags["eval_epsilon"]
        is_same = own == (subject.space, threat.norm.name, threat.radius)
        is_strong = self._config.attack == "strong" and subject.target is None
        return choice_record(record, result) if is_same and is_strong else None


def _check_targets(subjects: list[Subject], config: AttackConfig) -> None:
    names = {None if one.target is None else one.class_names[one.target] for one in subjects}
    if len(names) > 1:
        raise InputError(
            "These models were trained for different targets. Name one with --target, or pass "
            "--target= for none."
        )
    first = subjects[0]
    if np.all(first.labels == first.target):
        raise InputError(f"Every example is of the class {names.pop()} already.")
    if first.target is not None and config.attack == "linear" and first.classifier.classes > 2:
        raise InputError("--attack=linear covers all classes, and takes no target.")
    searches_columns(first, config)


def _has_interval_bounds(subject: Subject, flags: dict[str, Any]) -> bool:
    return bool(flags.get("proved_phi")) and not is_lipschitz(subject.classifier.network)


def _refuse_other_threats(subjects: list[Subject], config: AttackConfig, source: str) -> None:
    """Models that are compared share one sweep, and a gate must not lend one another's radius."""
    own = {}
    for subject in subjects:
        sweep = sweep_for(subject, config, source)
        own[subject.name] = (
            f"{sweep.threat.norm.label} {max(config.epsilon or [sweep.threat.radius]):g}"
        )
    if len(set(own.values())) > 1:
        listed = ", ".join(f"{name} {threat}" for name, threat in own.items())
        raise InputError(
            f"These models have different radii: {listed}. Gate them apart, or name one threat "
            "for all with --norm and --epsilon."
        )


def _last_flags(opened: Opened) -> dict[str, Any]:
    """A run's flags, with an adapted gamma as it ended."""
    if not opened.run:
        return {}
    gamma = opened.run.result().get("final_gamma")
    return opened.run.flags() | ({"gamma": gamma} if gamma else {})


def _subjects(models: Sequence[Opened], examples: Examples, config: AttackConfig) -> list[Subject]:
    names, subjects = [opened.name for opened in models], []
    for number, opened in enumerate(models, 1):
        name = f"{opened.name} ({number})" if names.count(opened.name) > 1 else opened.name
        named = dataclasses.replace(opened, name=name)
        subjects.append(make_subject(named, examples, config.input_space == "pixel"))
    if len({subject.space for subject in subjects}) > 1:
        spaces = ", ".join(f"{subject.name} in {subject.space}" for subject in subjects)
        raise InputError(
            f"A radius would mean different things for these models: {spaces}. "
            "Pass --input_space=pixel, or evaluate them apart."
        )
    return subjects
