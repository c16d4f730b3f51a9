"""Reads a run's data in the form that its network and its teacher need."""

import dataclasses
from pathlib import Path

from core.errors import InputError
from data.dataset import Dataset
from data.kinds import looks_like_series
from data.sources import Expected, is_table, load_dataset
from flags.data import is_on_hub, is_path
from flags.run_request import RunRequest
from flags.training import TrainConfig
from models.backbones import PHOTO_SHAPE
from models.networks import DENSE_NETWORKS
from storage.opening import Opened, open_model


def open_teacher(config: TrainConfig) -> Opened | None:
    name = getattr(config.settings, "teacher", None) or ""
    if not is_path(name):
        return None
    if not (teacher := open_model(name)).run:
        raise InputError(f"--teacher={name} must be a finished run's folder, or a backbone.")
    return teacher


def read_data(
    request: RunRequest, own: Opened | None, teacher: Opened | None
) -> tuple[RunRequest, Dataset]:
    """The request comes back with the flags that the reading has decided."""
    config = request.config()
    # Someone else's network expects a table's columns as the first release encoded them.
    if request.edition > 1 and is_table(Path(config.dataset)) and (not own or own.card):
        usual = {
            "exact_cells": True,
            "keep_labels": tuple(own.card.class_names) if own and own.card else None,
        }
        request = request.but(**{name: usual[name] for name in usual.keys() - request.asked.keys()})
    expected = Expected(PHOTO_SHAPE if is_on_hub(config.network) else None)
    if teacher:  # Not its columns, which hold its threat.
        expected = teacher.expected._replace(columns=None)
    dataset = load_dataset(request.config(), own.expected if own else expected)
    if _may_be_series(request) and not dataset.has_channels and looks_like_series(dataset):
        request, dataset = request.but(series=True), dataset.as_series()
    if dataset.columns and not config.clip:
        columns = (dataclasses.replace(c, lowest=None, highest=None) for c in dataset.columns)
        dataset = dataclasses.replace(dataset, columns=tuple(columns))
    if teacher:
        _check_teacher(teacher, dataset)
    return request, dataset


def _may_be_series(request: RunRequest) -> bool:
    """Not if a flag speaks of images."""
    asked = request.asked
    is_for_images = (
        any(map(asked.get, ("shift", "flip", "warp")))
        or asked.get("input_space", "standard") != "standard"
    )
    takes_series = asked.get("network", "cnn") in ("cnn", "relu_cnn", *DENSE_NETWORKS)
    return request.edition > 1 and "series" not in asked and takes_series and not is_for_images


def _check_teacher(teacher: Opened, dataset: Dataset) -> None:
    assert teacher.card  # Every run's model has one.
    own, taught = (
        [(c.name, c.categories, c.flags_gaps, c.origin) for c in columns or ()]
        for columns in (dataset.columns, teacher.card.columns)
    )
    if tuple(teacher.card.class_names) != dataset.class_names:
        raise InputError(f"The teacher {teacher.name} knows other classes than the data's.")
    if teacher.input_shape != dataset.input_shape or own != taught:
        raise InputError(
            f"The teacher {teacher.name} takes other inputs than this run. Give both the same "
            "data, with the same flags for its columns or its --image_size."
        )
