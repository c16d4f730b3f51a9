"""The flags of predict.py."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from core.errors import InputError
from flags.data import DataConfig, absolute, check_paths, existing_path
from flags.evaluation import EVAL_FLAGS, AttackConfig, attack_config
from flags.help import describe, full_help, show_help_if_asked, wants_full_help
from flags.options import Option, flags_of, values_for
from flags.parsing import parse, parse_keywords

_SUMMARY = """
Writes a model's answer for each new input, and the radius within which that is proved to stand.

    python predict.py --model=runs/mine --dataset=new/ --out=predictions.csv

Installed, the command is robustlab predict.
"""
_OF_THE_ATTACK = (
    "epsilon",
    "norm",
    "certify",
    "target",
    "certify_seconds",
    "effort",
    "pixel_scale",
    "class_names",
    "seed",
)
_OF_THE_DATA = "threat", "encoding", "decimal", "image_size", "data_dir"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictConfig:
    model: Annotated[
        str,
        Option("A run folder, a .keras, .h5 or .onnx file, or a SavedModel.", read=existing_path),
    ] = ""
    dataset: Annotated[
        str,
        Option(
            "A table, an image, a folder of images, or an .npz or .npy file.", read=existing_path
        ),
    ] = ""
    out: Annotated[str, Option("The CSV file to write.", read=absolute)] = "predictions.csv"


class PredictRequest(NamedTuple):
    command: PredictConfig
    attack: AttackConfig
    data: dict[str, Any]


def _reworded(name: str, words: str) -> dict[str, Any]:
    flag = EVAL_FLAGS[name]
    return {name: dataclasses.replace(flag, option=flag.option._replace(help=words))}


_GROUPS = {
    "Prediction": flags_of(PredictConfig),
    "Robustness of each answer": {name: EVAL_FLAGS[name] for name in _OF_THE_ATTACK}
    | _reworded("epsilon", "Adds whether an attack within this radius changes the answer.")
    | _reworded(
        "certify", "Adds whether the answer is proved to stand. Default radius: the run's."
    ),
    "Data": {name: EVAL_FLAGS[name] for name in _OF_THE_DATA},
}


def parse_predict(argv: Sequence[str]) -> PredictRequest:
    flags = {name: flag for group in _GROUPS.values() for name, flag in group.items()}
    common = describe(flags, *flags_of(PredictConfig), "epsilon", "certify", "threat")
    show_help_if_asked(argv, _SUMMARY, common)
    if wants_full_help(argv):
        raise full_help(_SUMMARY, {title: describe(group) for title, group in _GROUPS.items()})
    check_paths(given := parse(argv, flags).values(flags))
    if not {"model", "dataset"} <= given.keys():
        raise InputError("Pass --model and --dataset.")
    return PredictRequest(PredictConfig(**values_for(PredictConfig, given)), *_checked(given))


def predict_options(keywords: dict[str, Any]) -> tuple[AttackConfig, dict[str, Any]]:
    """The keywords of `robustlab.predict`: those for the attack, and those for the data."""
    flags = {name: EVAL_FLAGS[name] for name in (*_OF_THE_ATTACK, *_OF_THE_DATA)}
    check_paths(given := parse_keywords(keywords, flags).typed)
    return _checked(given)


def _checked(given: Mapping[str, Any]) -> tuple[AttackConfig, dict[str, Any]]:
    if len(given.get("epsilon", ())) > 1:
        raise InputError("--epsilon takes one radius here.")
    has_radius = given.keys() & {"epsilon", "certify", "threat"}
    if (idle := given.keys() & {"norm", "effort"}) and not has_radius:
        raise InputError(f"--{min(idle)} does nothing without --epsilon.")
    return attack_config(**values_for(AttackConfig, given)), values_for(DataConfig, given)
