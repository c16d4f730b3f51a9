"""A model's answer for each new input, and whether that answer would stand an attack."""

import collections
import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attacks.suite import attack_for
from certificates.cache import proved_among
from core.errors import InputError
from core.progress import log, short_path
from data.new_inputs import NewInputs, new_inputs, read_new_inputs
from data.tables.columns import fixed_features
from evaluation.checks import HAS_ROOM, Checks
from evaluation.evaluate import Model
from evaluation.guarantees import lipschitz_verifier
from evaluation.proofs import certifier_for, certify_radii
from evaluation.report.plain_words import what_it_means
from evaluation.report.record import UNITS
from evaluation.scores import probabilities_of
from evaluation.stages import attack_subject
from evaluation.subjects.adapters import with_pixel_scale
from evaluation.subjects.subject import Examples, Subject, make_subject
from evaluation.sweep import Sweep, sweep_for
from flags.data import DataConfig, existing_path
from flags.evaluation import AttackConfig
from flags.prediction import PredictRequest, predict_options
from models.networks.lipschitz.radius import RADIUS
from storage.csv_files import write_columns
from storage.opening import Opened, open_model
from storage.outputs import predictions_file
from threat.norms import L2

_CLASSES_SHOWN = 8


def predict(model: Model, x: Any, **options: Any) -> pd.DataFrame:
    """The table that predict.py writes: `prediction`, `certified_radius` and the probabilities.

    Args:
        model: a Keras model, or the path of a run folder, a .keras file or a SavedModel.
        x: an array as in an .npz file, or a DataFrame, whose columns are found by name and whose
            index the result keeps; or the path of anything that predict.py reads.
        **options: the flags of predict.py, such as `epsilon=0.5, certify=True`.
    """
    (config, data), opened = predict_options(options), open_model(model)
    if isinstance(x, str | os.PathLike):
        source = _source(opened, data | {"dataset": existing_path(os.fspath(x))})
        inputs = read_new_inputs(source, opened.expected)
        return pd.DataFrame(_named(inputs, _answers(opened, inputs, source, config)))
    inputs = new_inputs(x, source := _source(opened, data), opened.expected)
    table = pd.DataFrame(_answers(opened, inputs, source, config))
    if isinstance(x, pd.DataFrame):  # A row that holds nothing gets no answer.
        table.index = pd.Index(np.array(inputs.names["row"], int) - 1)
        return table.reindex(range(len(x))).set_axis(x.index)
    return table


def predict_command(request: PredictRequest) -> None:
    command, config, data = request
    out = Path(command.out).absolute()
    if out.resolve() == Path(command.dataset).resolve():
        raise InputError(f"{short_path(out)} holds the inputs. Pass another --out.")
    with predictions_file(out):
        opened = open_model(command.model)
        inputs = read_new_inputs(source := _source(opened, data), opened.expected)
        found = _answers(opened, inputs, source, config)
        write_columns(out, _named(inputs, found))
    common = collections.Counter(found["prediction"]).most_common(_CLASSES_SHOWN)
    log.info("Answers: %s", ", ".join(f"{name} {times:,}" for name, times in common))
    log.info("%s rows are in %s", f"{len(found['prediction']):,}", short_path(out))


def _source(opened: Opened, data: dict[str, Any]) -> DataConfig:
    own = opened.run.flags() if opened.run else {}
    data = {"decimal": own.get("decimal")} | data
    return DataConfig(**data, label_column=opened.card.label_column if opened.card else None)


def _named(inputs: NewInputs, found: dict[str, Any]) -> dict[str, Any]:
    return {f"input_{n}" if n in found else n: v for n, v in inputs.names.items()} | found


def _answers(
    opened: Opened, inputs: NewInputs, source: DataConfig, config: AttackConfig
) -> dict[str, Any]:
    dataset, _, warnings = inputs
    bounds, count = (0.0, 1.0) if dataset.is_pixels else None, len(dataset.y)
    examples = Examples(
        Path(source.dataset).name,
        dataset.inputs,
        np.zeros(count, int),
        None,
        bounds,
        fixed_features(dataset.columns),
        columns=dataset.columns,
        output_names=config.class_names,
        file_shapes=dataset.file_shapes,
    )
    opened = with_pixel_scale(opened, config.pixel_scale, examples)
    subject = make_subject(opened, examples)
    probabilities, answers = probabilities_of(subject), subject.answers()
    if (answers < 0).any():
        raise InputError(f"The model's output for input {np.argmin(answers) + 1} is not a number.")
    subject = dataclasses.replace(subject, labels=answers)
    found: dict[str, Any] = {"prediction": np.array(subject.class_names, object)[answers]}
    found[RADIUS] = _radii(opened, examples, subject)
    if config.epsilon or config.certify or source.threat:
        found |= _robustness(subject, config)
    found |= {
        f"probability_{name}": p.round(6)
        for name, p in zip(subject.class_names, probabilities.T, strict=True)
    }
    if dataset.columns:
        found["doubt"] = [warnings.get(row, "") for row in range(count)]
    for note in dataset.notes:
        log.info("Note: %s", note)
    if warnings:
        log.info("Note: %s rows have an entry under doubt.", f"{len(warnings):,}")
    return found


def _radii(opened: Opened, examples: Examples, subject: Subject) -> np.ndarray:
    """Rounded down. Without a bound, each is 0."""
    card, radii = opened.card, np.zeros(len(subject.labels))
    # Without a card or a threat, nobody knows what a SavedModel's own radius covers.
    is_as_exported = opened.fitted or (
        card
        and subject.space in (card.input_space, "stated")
        and list(subject.columns or ()) == list(card.columns or ())
    )
    if opened.radii and is_as_exported and subject.can_move:
        blocks = (examples.fetch(positions) for positions, _ in subject.blocks())
        radii = np.concatenate([opened.radii(x) for x in blocks], dtype=float)
    elif verifier := lipschitz_verifier(subject):
        radii = verifier.radii(subject.pieces(), subject.labels)
    radii = subject.radii_as_given(radii, L2)
    if median := np.floor(np.median(radii) * 1e4) / 1e4:
        words = "Half of the answers are proved to stand within l2 radius %g, in %s."
        log.info(words, median, UNITS[subject.space])
    elif subject.can_move:
        log.info("Most answers have no proof. A run with --network=lipschitz proves its own.")
    else:
        log.info("No answer has a proof: the attacker may move no column.")
    held = [c.name for c in subject.columns or () if c.categories is not None or c.is_fixed]
    if held:
        log.info("Held fixed, so that no radius covers a change there: %s.", ", ".join(held))
    return np.floor(radii * 1e6) / 1e6


def _robustness(subject: Subject, config: AttackConfig) -> dict[str, np.ndarray]:
    """The attack tries to change the model's own answer, right or wrong."""
    if not (config.epsilon or subject.card or subject.fitted_threat or subject.space == "stated"):
        raise InputError("This model has no radius of its own. Pass --epsilon.")
    threat = sweep_for(subject, config).threat
    sweep = Sweep(threat, [threat.radius])
    certifier = certifier_for(subject, threat.norm) if config.certify else None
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
