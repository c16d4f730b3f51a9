"""A model's answer for each new input, and whether that answer would stand an attack."""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from attacks.suite import attack_for
from certificates.cache import proved_among
from certificates.certifier import Certifier
from core.errors import InputError
from core.progress import log, short_path
from data.columns import fixed_features
from data.new_inputs import read_new_inputs
from evaluation.adapters import with_pixel_scale
from evaluation.certification import certify_radii
from evaluation.checks import HAS_ROOM, Checks
from evaluation.plain_words import what_it_means
from evaluation.scores import probabilities_of
from evaluation.stages import attack_subject
from evaluation.subject import Examples, Subject, make_subject
from evaluation.sweep import Sweep, sweep_for
from flags.data import DataConfig
from flags.evaluation import AttackConfig
from flags.prediction import PredictRequest
from storage.csv_files import write_columns
from storage.opening import open_model
from storage.outputs import predictions_file

_CLASSES_SHOWN = 8


def predict_command(request: PredictRequest) -> None:
    out = Path(request.command.out).absolute()
    if out.resolve() == Path(request.command.dataset).resolve():
        raise InputError(f"{short_path(out)} holds the inputs. Pass another --out.")
    with predictions_file(out):
        _predict(request, out)


def _predict(request: PredictRequest, out: Path) -> None:
    command, config, data = request
    opened = open_model(command.model)
    own = opened.run.flags() if opened.run else {}
    data = {"decimal": own.get("decimal")} | data
    source = DataConfig(**data, label_column=opened.card.label_column if opened.card else None)
    dataset, names, warnings = read_new_inputs(source, opened.expected)
    bounds, count = (0.0, 1.0) if dataset.is_pixels else None, len(dataset.y)
    examples = Examples(
        Path(command.dataset).name,
        dataset.inputs,
        np.zeros(count, int),
        None,
        bounds,
        fixed_features(dataset.columns),
        columns=dataset.columns,
        output_names=config.class_names,
    )
    subject = make_subject(with_pixel_scale(opened, config.pixel_scale, examples), examples)
    probabilities, answers = probabilities_of(subject), subject.answers()
    if (answers < 0).any():
        raise InputError(f"The model's output for input {np.argmin(answers) + 1} is not a number.")
    subject = dataclasses.replace(subject, labels=answers)
    found: dict[str, Any] = {"prediction": np.array(subject.class_names, object)[answers]}
    if config.epsilon or config.certify or source.threat:
        found |= _robustness(subject, config)
    found |= {
        f"probability_{name}": p.round(6)
        for name, p in zip(subject.class_names, probabilities.T, strict=True)
    }
    if dataset.columns:
        found["doubt"] = [warnings.get(row, "") for row in range(count)]
    write_columns(
        out, {f"input_{name}" if name in found else name: v for name, v in names.items()} | found
    )
    for note in dataset.notes:
        log.info("Note: %s", note)
    if warnings:
        log.info("Note: %s rows have an entry under doubt.", f"{len(warnings):,}")
    common = collections.Counter(found["prediction"]).most_common(_CLASSES_SHOWN)
    log.info("Answers: %s", ", ".join(f"{name} {times:,}" for name, times in common))
    log.info("%s rows are in %s", f"{count:,}", short_path(out))


def _robustness(subject: Subject, config: AttackConfig) -> dict[str, np.ndarray]:
    """The attack tries to change the model's own answer, right or wrong."""
    if not (config.epsilon or subject.card or subject.space == "stated"):
        raise InputError("This model has no radius of its own. Pass --epsilon.")
    threat = sweep_for(subject, config).threat
    sweep = Sweep(threat, [threat.radius])
    certifier = (
        Certifier(subject.classifier, subject.sample, threat.norm) if config.certify else None
    )
    result, attacker = attack_subject(subject, sweep, config)
    for check in Checks(result, attacker, attack_for(config), sweep).run():
        if check.status == "fail" or (check.status == "warn" and check.name == HAS_ROOM):
            log.warning("Warning: %s %s", check.detail, check.advice)
    found = {"broken": result.broken[0]}
    if certifier:
        (verdicts,) = certify_radii(result, certifier, sweep, config.certify_seconds)
        found["proved"] = proved_among(verdicts, len(subject.labels)) & ~found["broken"]
    log.info(what_it_means(subject, threat.norm, threat.radius))
    log.info(
        "Of the answers, %s.", " and ".join(f"{v.sum():,} are {name}" for name, v in found.items())
    )
    return found
