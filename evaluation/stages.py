"""An evaluation's two stages: the attack with its checks, and then the proofs."""

import dataclasses
import math
import time
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from attacks.attacker import Attacker
from attacks.suite import PAPER_GAMMAS, attack_for
from certificates.cache import ProofCache
from core.errors import InputError
from core.progress import progress_bar
from evaluation.attack_result import AttackResult
from evaluation.attacking import paper_curve, radius_curve
from evaluation.bounds import model_theory, set_theory
from evaluation.checks import Checks
from evaluation.prover import Prover
from evaluation.report.choice import choice_record, words_on_trial
from evaluation.report.plain_words import plain_summary
from evaluation.report.record import add_refusal, model_record, statement
from evaluation.report.report import Report
from evaluation.report.sign_off import threat_record
from evaluation.scores import scores_of
from evaluation.subjects.adapters import with_pixel_scale
from evaluation.subjects.subject import Examples, Subject, make_subject
from evaluation.sweep import Sweep, sweep_for
from evaluation.targeting import aimed_at
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from storage.opening import Opened
from threat.norms import L2
from threat.radii import SAMPLE_SIZE
from threat.threat import Threat

_WITH_STRONG = "For the gate, the strong attack ran too, and the worst case of both counts."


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
        self._models = [with_pixel_scale(opened, config.pixel_scale, examples) for opened in models]
        self._subjects = _subjects(self._models, examples, config)
        self._sweep = sweep_for(self._subjects[0], config, examples.source)
        if gated:
            _refuse_other_threats(self._subjects, config, examples.source)
        is_strong = config.attack == "linear" or (config.attack == "strong" and config.effort >= 1)
        self._adds_strong_attack = "robust_error" in gated and not is_strong
        if config.target is not None:
            self._subjects = [aimed_at(subject, config.target) for subject in self._subjects]
        self._objectives = [opened.objective for opened in models]
        self._flags = [_last_flags(opened) for opened in models]
        kappa = config.kappa or self._flags[0].get("kappa", 1.0)
        self._config = dataclasses.replace(config, kappa=kappa)
        self._provers = [
            Prover(subject, self._sweep_of(subject), self._config, bool(flags.get("proved_phi")))
            for subject, flags in zip(self._subjects, self._flags, strict=True)
        ]

    @property
    def refusals(self) -> list[str]:
        """Why a model cannot be certified."""
        return [prover.refusal for prover in self._provers if prover.refusal]

    def attack(self) -> Report:
        config, sweep, first = self._config, self._sweep, self._subjects[0]
        attack, settings = attack_for(config), dataclasses.asdict(config)
        self._results, self._records = zip(
            *map(self._attack_one, self._subjects, self._objectives, self._provers), strict=True
        )
        has_proofs = any("certificates" in record for record in self._records)
        warning = sweep.threat.at(sweep.radii[-1]).warning(first.spread(SAMPLE_SIZE).x)
        self._header: dict[str, Any] = {
            "dataset": self._examples.name,
            "examples": len(first.labels),
            "independent_examples": first.independent,
            "adds_strong_attack": self._adds_strong_attack,
            "norm": sweep.threat.norm.name,
            "input_space": first.space,
            "attack": config.attack,
            "settings": {k: v for k, v in settings.items() if k not in ("attack", "norm")},
            "statement": statement(
                first, self._examples.name, sweep.threat.norm, attack, has_proofs
            ),
            "threat": None if attack.is_penalized else threat_record(first, sweep.threat),
            "gate": None,
            "notes": [*self._examples.notes, *filter(None, (one.note for one in self._subjects))],
            "warnings": [*self._examples.warnings, *filter(None, [warning])],
        }
        if first.enlargement:
            self._header["notes"].append(
                f"{np.sum(first.enlargement.gain > 1):,} files were enlarged. Their proofs cover "
                "each radius in the file, which is a larger one in the network's input."
            )
        trials = (one.run.result().get("teacher") for one in self._models if one.run)
        self._header["notes"] += [words_on_trial(t) for t in trials if t and not t["is_used"]]
        if self._adds_strong_attack:
            self._header["notes"].append(_WITH_STRONG)
            self._header["statement"] += f" {_WITH_STRONG}"
        self._summarise()
        return Report(self._header, list(self._records), list(self._results))

    def certify(self, cache: ProofCache) -> str | None:
        """Adds to the attack's report. If it fails, that stays whole, and this says why."""
        try:
            for prover, record, result in zip(
                self._provers, self._records, self._results, strict=True
            ):
                prover.add_proofs(record, result, cache)
            self._add_bounds()
        except Exception as error:  # Whatever it is, it must not cost the attack.
            failure = f"Certifying failed, and is incomplete: {type(error).__name__}: {error}"
            self._header["warnings"].append(failure)
            return failure
        finally:
            self._summarise()
            cache.save()
        return None

    def _summarise(self) -> None:
        for record, subject in zip(self._records, self._subjects, strict=True):
            record["summary"] = plain_summary(
                record, subject, self._sweep.threat.norm, self._config
            )
        self._header["choice"] = self._choice()

    def _choice(self) -> dict[str, Any] | None:
        """A run measured its teacher on its own data, against its own threat."""
        run, flags, threat = self._models[0].run, self._flags[0], self._sweep.threat
        if (
            not run
            or not self._examples.training
            or "robust_error" not in run.result().get("teacher", {})
        ):
            return None
        own = flags["input_space"], flags["eval_norm"], flags["eval_epsilon"]
        is_same = own == (self._subjects[0].space, threat.norm.name, threat.radius)
        is_strong = self._config.attack == "strong" and not self._config.target
        return choice_record(self._records[0], run.result()) if is_same and is_strong else None

    def _attack_one(
        self, subject: Subject, objective: str | None, prover: Prover
    ) -> tuple[AttackResult, dict[str, Any]]:
        started, attack, sweep = time.monotonic(), attack_for(self._config), self._sweep_of(subject)
        result, attacker = attack_subject(subject, sweep, self._config)
        judged = result
        if self._adds_strong_attack:
            config = self._config
            attack = attack_for(
                strong := AttackConfig(
                    batch_size=config.batch_size,
                    seed=config.seed,
                    save_adversarial=config.save_adversarial,
                )
            )
            judged, _ = attack_subject(subject, sweep, strong)
        checks = Checks(judged, attacker, attack, sweep).run()
        result.include(judged)
        record = model_record(result, checks, attack)
        if self._config.certify:
            add_refusal(record, "Certifying did not finish.")
        if not self._config.target:
            record |= scores_of(result)
        record |= {"objective": objective, "seconds": round(time.monotonic() - started, 1)}
        if not attack_for(self._config).is_penalized:
            prover.add_one_pass(record, result, attacker, subject.independent)
        return result, record

    def _sweep_of(self, subject: Subject) -> Sweep:
        threat = dataclasses.replace(self._sweep.threat, box=subject.box)
        return Sweep(threat, self._sweep.radii)

    def _add_bounds(self) -> None:
        attackers = [attacker_for(subject, self._config) for subject in self._subjects]
        for i, (opened, record) in enumerate(zip(self._models, self._records, strict=True)):
            training = None if i else self._examples.training
            sample = make_subject(
                opened, training or self._examples, self._config.input_space == "pixel"
            )
            record |= model_theory(
                self._subjects[i], sample, attackers[i], self._sweep, self._flags[i]
            )
            record["bounds_sample"] = f"the {'labelled training' if training else 'test'} rows"
        power = self._flags[0].get("softmin_lambda", -1.0)
        self._header["bounds"] = set_theory(self._subjects, attackers, self._sweep, power)


def attack_subject(
    subject: Subject, sweep: Sweep, config: AttackConfig, is_checked: bool = True
) -> tuple[AttackResult, Attacker]:
    attack, attacker = attack_for(config), attacker_for(subject, config, sweep.threat)
    strengths, main = sweep.radii, sweep.radii.index(sweep.threat.radius)
    if attack.is_penalized:
        strengths = sorted(set(config.gamma or PAPER_GAMMAS), reverse=True)
        main = len(strengths) // 2
    result = AttackResult.empty(subject, strengths, main, config.save_adversarial)
    with progress_bar(f"Attacking {subject.name}", result.broken.size, "example") as bar:
        if config.attack in PAPER_ATTACKS:
            paper_curve(result, attacker, attack, bar.update)
        else:
            radius_curve(result, attacker, attack, bar.update, is_checked)
    return result, attacker


def attacker_for(subject: Subject, config: AttackConfig, threat: Threat | None = None) -> Attacker:
    """By default it works in l2, as the theory does."""
    # Much larger batches fall out of a CPU's cache, and smaller ones pay for Python.
    batch_size = config.batch_size or int(np.clip(2**18 // math.prod(subject.input_shape), 8, 1024))
    threat = threat or Threat(L2, math.inf, subject.box)
    return Attacker(subject.classifier, threat, batch_size, config.seed)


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
        name = opened.name + f" ({number})" * (names.count(opened.name) > 1)
        named = dataclasses.replace(opened, name=name)
        subjects.append(make_subject(named, examples, config.input_space == "pixel"))
    if len({subject.space for subject in subjects}) > 1:
        spaces = ", ".join(f"{subject.name} in {subject.space}" for subject in subjects)
        raise InputError(
            f"A radius would mean different things for these models: {spaces}. "
            "Pass --input_space=pixel, or evaluate them apart."
        )
    return subjects
