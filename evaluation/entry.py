"""The two ways into an evaluation: from flags, and from Python."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
from numpy.typing import ArrayLike

from attacks.box import Bounds
from data.scale import customary_radii
from evaluation.evaluate import evaluate_models
from evaluation.examples import from_arrays, from_source, source_of
from evaluation.report import Report, check_report_folder
from flags.data import DataConfig
from flags.errors import InputError
from flags.evaluation import AttackConfig, parse_attack_keywords
from flags.options import flags_of, values_for
from flags.parsing import parse_keywords
from storage.opening import Opened, open_model

Model: TypeAlias = keras.Model | str | os.PathLike[str]


def evaluate(
    model: Model | Sequence[Model],
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    bounds: Bounds = (0.0, 1.0),
    fixed_features: ArrayLike | None = None,
    **options: Any,
) -> Report:
    """Attacks a model, or several on the same examples, and checks the result.

    Args:
        model: a Keras model, or the path of a run folder, a .keras file or a SavedModel.
        x, y: the raw inputs and their labels. Without them, the test rows of the option
            `dataset`, which defaults to the run's.
        bounds: `(low, high)` of `x`, as numbers or arrays; None for no limits.
        fixed_features: a mask over one input's features that the adversary may not move.
        **options: the flags of eval.py, such as `attack="pgd", norm="l2", epsilon=[0.5, 1]`.
    """
    models = [open_model(one) for one in (model if isinstance(model, list | tuple) else [model])]
    if (x is None) != (y is None) or not models:
        raise InputError("Pass a model, and both x and y or neither.")
    if x is not None and y is not None:
        return evaluate_models(
            models, from_arrays(x, y, bounds, fixed_features), parse_attack_keywords(options)
        )
    data_flags = flags_of(DataConfig)
    given = parse_keywords(
        {name: options.pop(name) for name in data_flags if name in options}, data_flags
    )
    return _evaluate_source(models, given, parse_attack_keywords(options))


def evaluate_command(given: dict[str, Any]) -> tuple[Report, Path]:
    """The saved report, and its folder."""
    models = [open_model(path) for path in given["model"]]
    config = AttackConfig(**values_for(AttackConfig, given))
    folder = Path(given.get("out") or _default_folder(models, config))
    check_report_folder(folder)
    report = _evaluate_source(models, given, config)
    report.save(folder)
    return report, folder


def _evaluate_source(models: list[Opened], given: dict[str, Any], config: AttackConfig) -> Report:
    source = source_of(models, given)
    card = models[0].card
    space = card.input_space if card and models[0].run and not config.input_space else "pixel"
    usual = customary_radii(source.dataset, space)
    return evaluate_models(models, from_source(models, source, given), config, usual)


def _default_folder(models: list[Opened], config: AttackConfig) -> Path:
    suffix = "" if config.attack == "strong" else f"-{config.attack}"
    if len(models) == 1 and models[0].run:
        return Path(f"{models[0].run.report}{suffix}")
    return Path("reports") / ("-vs-".join(opened.name for opened in models)[:120] + suffix)
