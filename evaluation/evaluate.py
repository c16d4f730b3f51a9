"""Attacks one or more models on the same examples, and checks the results."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from attacks.attacker import Attacker
from attacks.suite import Attack
from attacks.wasserstein import PAPER_GAMMAS, PAPER_STEPS
from data.progress import progress_bar
from evaluation.certification import certify_radii
from evaluation.checks import Checks
from evaluation.curves import paper_curve, radius_curve
from evaluation.outcome import Outcome
from evaluation.record import model_record, statement
from evaluation.report import Report
from evaluation.subject import Examples, Subject, make_subject, with_pixel_scale
from evaluation.theory import model_theory, set_theory
from evaluation.threat import Threat, threat_for
from flags.errors import InputError
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from storage.opening import Opened


def evaluate_models(
    models: Sequence[Opened],
    examples: Examples,
    config: AttackConfig,
    usual: dict[str, float] | None = None,
) -> Report:
    """`usual` holds the data's customary radius in each norm, if it has one."""
    examples = examples.limited_to(config.examples)
    models = [with_pixel_scale(opened, config.pixel_scale, examples) for opened in models]
    subjects = _subjects(models, examples, config)
    threat = threat_for(subjects[0], config, usual)
    run_flags = [_last_flags(opened) for opened in models]
    config = dataclasses.replace(config, kappa=config.kappa or run_flags[0].get("kappa", 1.0))
    outcomes, records = zip(
        *(_evaluate(subject, threat, config) for subject in subjects), strict=True
    )
    header: dict[str, Any] = {
        "dataset": examples.name,
        "examples": len(examples.labels),
        "norm": threat.norm,
        "input_space": subjects[0].space,
        "attack": config.attack,
        "settings": {
            k: v for k, v in dataclasses.asdict(config).items() if k not in ("attack", "norm")
        },
        "statement": statement(subjects[0], examples.name, threat.norm, _described(config), config),
        "notes": list(examples.notes),
        "warnings": list(examples.warnings),
    }
    if config.certify:
        attackers = [attacker_for(subject, "l2", config) for subject in subjects]
        for opened, subject, attacker, record, flags in zip(
            models, subjects, attackers, records, run_flags, strict=True
        ):
            sample = examples.training if opened is models[0] and examples.training else examples
            on_sample = make_subject(opened, sample, in_pixels=config.input_space == "pixel")
            record |= model_theory(subject, on_sample, attacker, threat, flags)
            record["bounds_sample"] = (
                f"the {'test' if sample is examples else 'labelled training'} rows"
            )
        header["bounds"] = set_theory(
            subjects, attackers, threat, run_flags[0].get("softmin_lambda", -1.0)
        )
    return Report(header, list(records), list(outcomes))


def _last_flags(opened: Opened) -> dict[str, Any]:
    """A run's flags, with an adapted gamma as it ended."""
    if not opened.run:
        return {}
    gamma = opened.run.result().get("final_gamma")
    return opened.run.flags() | ({"gamma": gamma} if gamma else {})


def _evaluate(
    subject: Subject, threat: Threat, config: AttackConfig
) -> tuple[Outcome, dict[str, Any]]:
    started = time.monotonic()
    # Certificates go first: a refusal of the one that was asked for should not waste an attack.
    certified = certify_radii(subject, threat, config.certificate) if config.certify else None
    attacker = attacker_for(subject, threat.norm, config)
    outcome = attack_subject(subject, attacker, threat, config)
    checks = Checks(outcome, attacker, config.attack, threat).run(certified)
    record = model_record(outcome, checks, config.attack, certified)
    return outcome, record | {"seconds": round(time.monotonic() - started, 1)}


def attack_subject(
    subject: Subject,
    attacker: Attacker,
    threat: Threat,
    config: AttackConfig,
    is_checked: bool = True,
) -> Outcome:
    strengths, main = threat.radii, threat.main
    if config.attack == "wasserstein":
        strengths = sorted(set(config.gamma or PAPER_GAMMAS), reverse=True)
        main = len(strengths) // 2
    outcome = Outcome.empty(subject, strengths, main, config.save_adversarial)
    with progress_bar(f"Attacking {subject.name}", outcome.broken.size, "example") as bar:
        if config.attack in PAPER_ATTACKS:
            steps, kappa = config.steps or PAPER_STEPS, config.kappa or 1.0
            paper_curve(outcome, attacker, config.attack, steps, kappa, bar.update)
        else:
            radius_curve(outcome, attacker, _attack(config), bar.update, is_checked)
    return outcome


def attacker_for(subject: Subject, norm: str, config: AttackConfig) -> Attacker:
    # Much larger batches fall out of a CPU's cache, and smaller ones pay for Python.
    batch_size = config.batch_size or int(np.clip(2**18 // math.prod(subject.input_shape), 8, 1024))
    return Attacker(subject.classifier, norm, subject.box, batch_size, config.seed)


def _subjects(models: Sequence[Opened], examples: Examples, config: AttackConfig) -> list[Subject]:
    names = [opened.name for opened in models]
    subjects = [
        make_subject(
            dataclasses.replace(opened, name=f"{opened.name} ({i + 1})")
            if names.count(opened.name) > 1
            else opened,
            examples,
            in_pixels=config.input_space == "pixel",
        )
        for i, opened in enumerate(models)
    ]
    if len({subject.space for subject in subjects}) > 1:
        spaces = ", ".join(f"{subject.name} in {subject.space}" for subject in subjects)
        raise InputError(
            f"A radius would mean different things for these models: {spaces}. "
            "Pass --input_space=pixel, or evaluate them apart."
        )
    return subjects


def _attack(config: AttackConfig) -> Attack:
    return Attack(
        config.attack, config.steps, config.restarts, config.step_size, config.loss, config.effort
    )


def _described(config: AttackConfig) -> str:
    steps = config.steps or PAPER_STEPS
    if config.attack == "pgm":
        return f"the projected gradient method of Najafi et al. (2019), with {steps} steps"
    if config.attack == "wasserstein":
        settings = f"{steps} steps and kappa {config.kappa:g}"
        return f"the Wasserstein ascent of Najafi et al. (2019), with {settings}"
    return _attack(config).describe()
