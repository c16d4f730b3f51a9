"""The two ways into an evaluation: from flags, and from Python."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike

from certificates.cache import ProofCache
from core.errors import InputError, RunStopped
from core.progress import log, short_path
from data.labels import as_labels
from data.tables.columns import plain_text
from data.tables.frames import frames_as_files, with_labels
from evaluation.gates import GATE_FAILS, gate_record
from evaluation.report.report import Report, attacked_files
from evaluation.stages import Evaluation
from evaluation.subjects.examples import (
    UNSTATED,
    arrays_in,
    from_arrays,
    from_source,
    unseen_examples,
)
from flags.data import DataConfig
from flags.evaluation import AttackConfig, EvalRequest, attack_config
from flags.options import flags_of
from flags.parsing import parse_keywords
from storage.model_card import ModelCard
from storage.opening import Opened, open_model
from storage.outputs import check_report_folder
from storage.ownership import held
from threat.box import Bounds

Model: TypeAlias = keras.Model | str | os.PathLike[str]


def evaluate(
    model: Model | Sequence[Model],
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    bounds: Bounds = UNSTATED,
    fixed_features: ArrayLike | None = None,
    **options: Any,
) -> Report:
    """Attacks a model, or several on the same examples, and checks the result.

    Args:
        model: a Keras model, or the path of a run, a .keras or .onnx file, or a SavedModel.
        x, y: the raw inputs and their labels; or as `x` a finite `tf.data.Dataset` of both.
            Without them, the test rows of the option `dataset`, which defaults to the run's.
        bounds: `(low, high)` of `x`, as numbers or arrays; None for no limits. The default is
            `(0, 1)` for arrays, and that of eval.py for a `dataset`.
        fixed_features: a mask over one input's features that the adversary may not move.
        **options: the flags of eval.py, such as `attack="pgd", norm="l2", epsilon=[0.5, 1]`.

    Example:
        report = robustlab.evaluate(network, x, y, norm="l2", epsilon=[0.5, 1])
        print(report)
    """
    models = [open_model(one) for one in (model if isinstance(model, list | tuple) else [model])]
    if models and isinstance(x, tf.data.Dataset) and y is None:
        x, y = arrays_in(x, models[0].input_shape)
    if (x is None) != (y is None) or not models:
        raise InputError("Pass a model, and both x and y or neither.")
    card = models[0].card
    if isinstance(x, pd.DataFrame) and card and card.columns:  # Its columns are found by name.
        options["dataset"] = with_labels(x, _class_names_of(y, card), card.label_column)
        x = y = None
    if x is not None and y is not None:
        config = attack_config(**options)
        examples = from_arrays(x, y, bounds, fixed_features)
        examples = unseen_examples(examples, models)
    else:
        data = {name: options.pop(name) for name in flags_of(DataConfig) if name in options}
        config = attack_config(**options)
        with tempfile.TemporaryDirectory() as folder:
            data = parse_keywords(frames_as_files(data, Path(folder)), flags_of(DataConfig)).typed
            examples = from_source(models, data, config, bounds, fixed_features)
    evaluation = Evaluation(models, examples, config)
    for refusal in evaluation.refusals:
        log.warning("There will be no certified error. %s", refusal)
    outcome = evaluation.attack()
    if config.certify:
        outcome = evaluation.certify(outcome, ProofCache())
    if outcome.failure:
        log.warning(outcome.failure)
    return evaluation.report(outcome)


def evaluate_command(request: EvalRequest) -> Report:
    """Shows the table before it writes the report, and writes that before it certifies."""
    command, config, data = request
    models = [open_model(path) for path in command.model]
    folder = Path(command.out or _default_folder(models, config))
    with held(folder):
        check_report_folder(folder, attacked_files(len(models) * config.save_adversarial))
        bounds: Any = command.bounds or UNSTATED
        examples = from_source(models, data, config, bounds)
        evaluation = Evaluation(models, examples, config, command.limits)
        for refusal in evaluation.refusals:
            raise InputError(f"{refusal} Drop --certify to attack it all the same.")
        cache = ProofCache(folder / "proofs.npz" if config.certify else None)
        outcome = evaluation.attack()
        report = evaluation.report(outcome)
        try:
            if config.certify:
                report.write_into(folder)
                outcome = evaluation.certify(outcome, cache)
                report = evaluation.report(outcome)
        finally:
            log.info("%s", report)
        gate, failure = (
            gate_record(report.to_dict(), command, bool(config.epsilon)),
            outcome.failure,
        )
        report = report.with_gate(gate)
        report.write_into(folder)
    if gate and gate["passes"]:
        log.info("The gate passes.")
    log.info("The full report is %s", short_path(folder / "report.html"))
    if gate and not gate["passes"]:
        reasons = *filter(None, [failure]), *gate["objections"]
        raise RunStopped("\n".join(["The gate fails.", *reasons]), GATE_FAILS)
    if failure:
        raise RunStopped(f"{failure}\nThe report holds the attack's results.")
    return report


def _class_names_of(y: Any, card: ModelCard) -> np.ndarray:
    """Labels may be the classes' names, or as beside an array their numbers."""
    labels = np.asarray(y)
    if labels.dtype.kind not in "iuf" or {*map(plain_text, labels.astype(str))} <= {
        *card.class_names
    }:
        return labels
    return np.array([*card.class_names, ""])[as_labels(y, len(labels), len(card.class_names))]


def _default_folder(models: list[Opened], config: AttackConfig) -> Path:
    suffix = "" if config.attack == "strong" else f"-{config.attack}"
    if config.target:
        suffix += "-targeted"
    if len(models) == 1 and models[0].run:
        return Path(f"{models[0].run.report}{suffix}")
    return Path("reports") / ("-vs-".join(opened.name for opened in models)[:120] + suffix)
