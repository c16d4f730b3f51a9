"""Attacks one or more models on the same examples, and checks the results."""

import dataclasses
import math
import time
from collections.abc import Sequence

import numpy as np

from attacks.attacker import Attacker
from attacks.linear import is_linear
from attacks.suite import Attack
from attacks.wasserstein import PAPER_STEPS
from data.scale import SAMPLE_SIZE, radii_from
from evaluation.checks import Checks
from evaluation.curves import paper_curve, radius_curve
from evaluation.outcome import Outcome
from evaluation.progress import progress_bar
from evaluation.record import model_record, statement
from evaluation.report import Report
from evaluation.subject import Examples, Subject, make_subject
from flags.errors import InputError
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from flags.radii import check_radius
from storage.opening import Opened

_AROUND = (0.25, 0.5, 1.0, 1.5, 2.0)
_GAMMAS = (20, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)


@dataclasses.dataclass(frozen=True)
class Threat:
    """Attributes:
    radii: in rising order. Under the Wasserstein attack only the checks use them.
    main: the index of the radius that the report dwells on.
    """

    norm: str
    radii: list[float]
    main: int


def evaluate_models(
    models: Sequence[Opened],
    examples: Examples,
    config: AttackConfig,
    usual: dict[str, float] | None = None,
) -> Report:
    """`usual` holds the data's customary radius in each norm, if it has one."""
    examples = examples.limited_to(config.examples)
    subjects = subjects_for(models, examples, config)
    threat = threat_for(subjects[0], config, usual)
    if config.kappa is None:
        run = models[0].run
        config = dataclasses.replace(config, kappa=run.flags().get("kappa", 1.0) if run else 1.0)
    outcomes, records = [], []
    for subject in subjects:
        started = time.monotonic()
        attacker = attacker_for(subject, threat.norm, config)
        outcome = attack_subject(subject, attacker, threat, config)
        checks = Checks(outcome, attacker, config.attack, threat.radii, threat.main).run()
        outcomes.append(outcome)
        records.append(model_record(outcome, checks, config.attack, time.monotonic() - started))
    header = {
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
    }
    return Report(header, records, outcomes)


def attack_subject(
    subject: Subject,
    attacker: Attacker,
    threat: Threat,
    config: AttackConfig,
    is_checked: bool = True,
) -> Outcome:
    strengths, main = threat.radii, threat.main
    if config.attack == "wasserstein":
        strengths = sorted(set(config.gamma or map(float, _GAMMAS)), reverse=True)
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


def threat_for(
    subject: Subject, config: AttackConfig, usual: dict[str, float] | None = None
) -> Threat:
    card = subject.card if subject.card and subject.card.input_space == subject.space else None
    norm = config.norm or (subject.card.eval_norm if subject.card else "linf")
    norm = "l2" if config.attack in PAPER_ATTACKS else norm
    own = card.eval_epsilon if card and card.eval_norm == norm else None
    box = subject.box
    bounds = (float(box.low.min()), float(box.high.max())) if box.is_bounded else None
    if config.epsilon:
        radii = sorted(set(config.epsilon))
        for radius in radii:
            check_radius("--epsilon", radius, norm, bounds, subject.input_shape)
        return Threat(norm, radii, radii.index(own) if own in radii else len(radii) // 2)
    if not own and not usual:
        count = min(len(subject.labels), SAMPLE_SIZE, 2**24 // math.prod(subject.input_shape))
        sample = subject.rows(np.arange(count) * len(subject.labels) // count)
        usual = radii_from(sample.x, sample.labels)
    middle = own or (usual or {})[norm]
    return Threat(
        norm, [middle if f == 1 else float(f"{f * middle:.6g}") for f in _AROUND], _AROUND.index(1)
    )


def subjects_for(
    models: Sequence[Opened], examples: Examples, config: AttackConfig
) -> list[Subject]:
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
    for subject in subjects:
        if config.attack == "linear" and not is_linear(subject.classifier.network):
            raise InputError(f"{subject.name} is not a linear Keras model. Use --attack=strong.")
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
        return f"the Wasserstein ascent of Najafi et al. (2019), with {steps} steps and kappa {config.kappa:g}"
    return _attack(config).describe()
