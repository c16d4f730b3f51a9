"""A model's answer for each new input, and whether that answer would stand an attack."""

import collections
import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from certificates.cache import ProofCache
from core.errors import InputError
from core.progress import log, short_path
from data.new_inputs import NewInputs, new_inputs, read_new_inputs
from evaluation.attacking import attack_subject
from evaluation.checks import HAS_ROOM
from evaluation.evaluate import Model
from evaluation.proofs import Prover
from evaluation.report.columns import column_moves
from evaluation.report.plain_words import what_it_means
from evaluation.report.record import UNITS
from evaluation.scores import probabilities_of
from evaluation.subjects.adapters import with_pixel_scale
from evaluation.subjects.examples import new_examples
from evaluation.subjects.subject import Examples, Subject, make_subject
from evaluation.sweep import Sweep, sweep_for
from evaluation.targeting import with_target
from flags.data import DataConfig, existing_path
from flags.evaluation import AttackConfig
from flags.prediction import PredictRequest, predict_options
from graph.builder import NotCertifiable
from models.export import PROVED
from models.networks.lipschitz.radius import RADIUS
from models.networks.ramps.network import ramps_of
from storage.csv_files import write_columns
from storage.opening import Opened, open_model
from storage.outputs import predictions_file
from threat.norms import L2
from threat.threat import Threat

_CLASSES_SHOWN = 8


def predict(model: Model, x: Any, **options: Any) -> pd.DataFrame:
    """The table that predict.py writes: `prediction`, `certified_radius` and the probabilities.

    Args:
        model: a Keras model, or the path of a run, a .keras or .onnx file, or a SavedModel.
        x: an array as in an .npz file, or a DataFrame, whose columns are found by name and whose
            index the result keeps; or the path of anything that predict.py reads.
        **options: the flags of predict.py, such as `epsilon=0.5, certify=True`.

    Example:
        answers = robustlab.predict(network, x)
    """
    (config, data), opened = predict_options(options), open_model(model)
    if isinstance(x, str | os.PathLike):
        source = _source(opened, data | {"dataset": existing_path(os.fspath(x))})
        inputs = read_new_inputs(source, opened.expected)
        return pd.DataFrame(_named(inputs, _answers(opened, inputs, source, config)))
    source = _source(opened, data)
    inputs = new_inputs(x, source, opened.expected)
    table = pd.DataFrame(_answers(opened, inputs, source, config))
    if isinstance(x, pd.DataFrame):  # A row that holds nothing gets no answer.
        table.index = pd.Index(np.array(inputs.names["row"], int) - 1)
        return table.reindex(range(len(x))).set_axis(x.index)
    return table


def probabilities(opened: Opened, x: Any) -> np.ndarray:
    """Of each class, with no attack and no proof."""
    dataset = new_inputs(x, _source(opened, {}), opened.expected).dataset
    return probabilities_of(make_subject(opened, new_examples(dataset, np.arange(len(dataset.y)))))


def predict_command(request: PredictRequest) -> None:
    command, config, data = request
    out = Path(command.out).absolute()
    if out.resolve() == Path(command.dataset).resolve():
        raise InputError(f"{short_path(out)} holds the inputs. Pass another --out.")
    with predictions_file(out):
        opened = open_model(command.model)
        source = _source(opened, data)
        inputs = read_new_inputs(source, opened.expected)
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
    count = len(dataset.y)
    examples = new_examples(dataset, np.arange(count), config.class_names)
    opened = with_pixel_scale(opened, config.pixel_scale, examples)
    subject = with_target(make_subject(opened, examples), config.target)
    is_attacked = config.epsilon or config.certify or source.threat
    threat = _threat(subject, config) if is_attacked else None
    has_proofs = subject.space == "stated" or ramps_of(subject.classifier.network)
    own = (threat or sweep_for(subject, config).threat) if has_proofs else None
    judged = threat or own
    prover = Prover(subject, judged.norm if judged else L2)
    found: dict[str, Any] = {"prediction": np.array(subject.class_names, object)[subject.labels]}
    found[RADIUS] = _radii(opened, examples, prover, own)
    if threat:
        found |= _robustness(prover, threat, config)
    if own and PROVED not in found:
        found |= _proved(opened, examples, prover, own)
    found |= {
        f"probability_{name}": p.round(6)
        for name, p in zip(subject.class_names, probabilities_of(subject).T, strict=True)
    }
    if dataset.columns:
        found["doubt"] = [warnings.get(row, "") for row in range(count)]
    trusted = column_moves(subject, 1.0)[1]
    if trusted:
        log.info("Trusted, so no proof covers a change in: %s.", ", ".join(trusted))
    for note in dataset.notes:
        log.info("Note: %s", note)
    if warnings:
        log.info("Note: %s rows have an entry under doubt.", f"{len(warnings):,}")
    return found


def _served(opened: Opened, examples: Examples, subject: Subject, name: str) -> np.ndarray | None:
    """A SavedModel's own proofs. Without a card or a threat, nobody knows what those cover."""
    card = opened.card
    is_as_exported = opened.fitted or (
        card
        and subject.space in (card.input_space, "stated")
        and list(subject.columns or ()) == list(card.columns or ())
    )
    if name not in opened.proofs or not is_as_exported or not subject.can_move:
        return None
    blocks = (examples.fetch(positions) for positions, _ in subject.blocks())
    return np.concatenate([opened.proofs[name](x) for x in blocks])


def _radii(opened: Opened, examples: Examples, prover: Prover, threat: Threat | None) -> np.ndarray:
    """Against every class, and rounded down. Without a bound, each is 0."""
    subject, served = prover.subject, _served(opened, examples, prover.subject, RADIUS)
    if threat and ramps_of(subject.classifier.network):
        against_all = Prover(dataclasses.replace(subject, target=None), threat.norm)
        return threat.radius * against_all.proved(threat, 0)
    if served is None:
        radii = prover.radii(subject.labels, L2)
    else:
        radii = subject.radii_as_given(served.astype(float), L2)
    median = np.floor(np.median(radii) * 1e4) / 1e4
    if not subject.can_move:
        log.info("No answer has a proof: the attacker may move no column.")
    elif median and not threat:
        words = "Half of the answers are proved to stand within l2 radius %g, in %s."
        log.info(words, median, UNITS[subject.space])
    elif not threat:
        log.info("Most answers have no proof. A run with --network=lipschitz proves its own.")
    return np.floor(radii * 1e6) / 1e6


def _proved(
    opened: Opened, examples: Examples, prover: Prover, threat: Threat
) -> dict[str, np.ndarray]:
    """Under a threat file, by the proofs that need no search."""
    subject, card = prover.subject, opened.card
    target = None if subject.target is None else subject.class_names[subject.target]
    asked = threat.norm.name, threat.radius, target
    is_own = card and (card.eval_norm, card.eval_epsilon, card.target) == asked
    proved = _served(opened, examples, subject, PROVED) if is_own else None
    if proved is None and not prover.refusal:
        proved = prover.proved(threat, 0)
    if proved is None:
        return {}
    log.info(what_it_means(subject, threat.norm, threat.radius))
    log.info("%s of the answers are proved to stand against that.", f"{proved.sum():,}")
    return {PROVED: proved}


def _threat(subject: Subject, config: AttackConfig) -> Threat:
    if not (config.epsilon or subject.card or subject.fitted_threat or subject.space == "stated"):
        raise InputError("This model has no radius of its own. Pass --epsilon.")
    return sweep_for(subject, config).threat


def _robustness(prover: Prover, threat: Threat, config: AttackConfig) -> dict[str, np.ndarray]:
    """The attack tries to change the model's own answer, right or wrong."""
    subject, sweep = prover.subject, Sweep(threat, [threat.radius])
    if config.certify and prover.refusal:
        raise NotCertifiable(prover.refusal)
    result, checks = attack_subject(subject, sweep, config, is_checked=True)
    for check in checks:
        if check.status == "fail" or (check.status == "warn" and check.name == HAS_ROOM):
            log.warning("Warning: %s %s", check.detail, check.advice)
    found = {"broken": result.broken[0]}
    if config.certify:
        proofs = prover.certify(result, threat, config.certify_seconds, ProofCache())
        found[PROVED] = proofs.proved[0] & ~found["broken"]
    log.info(what_it_means(subject, threat.norm, threat.radius))
    log.info(
        "Of the answers, %s.", " and ".join(f"{v.sum():,} are {name}" for name, v in found.items())
    )
    return found
