"""Reads a run's data in the form that its network and its teacher need, and splits it."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from core.choices import SplitChoices, choose_split
from core.errors import InputError
from core.facts import DENSE_NETWORKS, Facts
from core.words import ALL
from data.copies import Copies, is_among
from data.dataset import VALIDATION, Dataset
from data.kinds import looks_like_series
from data.sources import Expected, is_table, load_dataset
from data.spaces import InputSpace, fit_space
from data.splits import (
    Split,
    available_rows,
    split_rows,
    unseen_rows,
    with_the_test_rows,
    without_test_rows,
)
from data.tables.columns import fixed_features
from flags.data import is_on_hub, is_path
from flags.settings import Settings
from models.base.facts import facts_of_network, measured
from models.networks.backbones.network import photos_for
from models.networks.own import needs_new_head
from storage.opening import Opened, open_model
from threat.norms import LINF, NORMS
from threat.radii import customary_radii
from threat.tables import is_stated
from training.request import RunRequest


class Reading(NamedTuple):
    """`own` is the user's network. `teacher` is a finished run, which takes `teachers_view`."""

    dataset: Dataset
    split: Split
    space: InputSpace
    facts: Facts
    own: Opened | None
    teacher: Opened | None
    teachers_view: Dataset


def read_data(request: RunRequest, dataset: Dataset | None = None) -> Reading:
    """A run that serves another passes the `dataset` which that one has read."""
    values, teacher = request.values, _teacher(request)
    own = open_model(values["network"]) if is_path(values.get("network", "")) else None
    dataset = view = dataset or _dataset(request, own, teacher)
    if teacher:
        if _has_its_own_size(teacher, request):
            source = dataclasses.replace(request.source, image_size=None)
            view = load_dataset(source, teacher.expected)
        _check_teacher(teacher, view)
    is_fixed = fixed_features(dataset.columns)
    facts = _network_facts(request, own, dataset)._replace(
        shape=dataset.input_shape,
        classes=len(dataset.class_names),
        fixed=0 if is_fixed is None else int(is_fixed.sum()),
        is_pixels=dataset.is_pixels,
        is_own_data=is_path(request.source.dataset),
        has_threat_file=is_stated(dataset.columns),
        available_labels=len(available_rows(dataset)),
        validation_part=len(dataset.labeled_rows(VALIDATION)),
        is_searched=request.is_searched,
    )
    chosen = choose_split(values, facts, request.signature)
    split = request.split or _split(view, chosen, values.get("stratify", Settings.stratify))
    split = _without_seen_test_rows(split, dataset, [(own, dataset), (teacher, view)])
    if not request.is_tested:
        split = with_the_test_rows(split, keeps_labels=chosen.labels == ALL)
    space = fit_space(chosen.input_space, dataset, split.training)
    if not values.get("clip", Settings.clip):
        space = dataclasses.replace(space, bounds=None)
    facts = measured(facts, dataset, split.labeled, space.apply)
    radii = {**facts.radii, **customary_radii(request.source.dataset, space.name)}
    facts = facts._replace(
        labeled=len(split.labeled),
        unlabeled=len(split.unlabeled),
        radii=_stated_radii(facts) if facts.has_threat_file else radii,
    )
    return Reading(dataset, split, space, facts, own, teacher, view)


def _split(dataset: Dataset, chosen: SplitChoices, stratify: bool) -> Split:
    split = split_rows(
        dataset, chosen.labels, chosen.validation_labels, chosen.split_seed, stratify
    )
    if chosen.fits_only_a_head and chosen.labels == ALL:
        return without_test_rows(dataset, split)
    return split


def _without_seen_test_rows(
    split: Split, dataset: Dataset, models: list[tuple[Opened | None, Dataset]]
) -> Split:
    """Each model comes with the data as it would see it."""
    is_seen = np.zeros(len(split.test), bool)
    for model, view in models:
        if model:
            is_seen |= model.has_seen(view, split.test)
    if dataset.copies is not Copies.NEAR:  # A stored run keeps a split that parted some copies.
        identities = dataclasses.replace(dataset, copies=Copies.NEAR).identities
        is_seen |= is_among(identities[split.test], identities[split.training])
    return dataclasses.replace(split, test=unseen_rows(split.test, is_seen))


def _teacher(request: RunRequest) -> Opened | None:
    if not is_path(name := request.values.get("teacher", "")):
        return None
    if not (teacher := open_model(name)).run:
        raise InputError(f"--teacher={name} must be a finished run's folder, or a backbone.")
    return teacher


def _dataset(request: RunRequest, own: Opened | None, teacher: Opened | None) -> Dataset:
    source, values = request.source, request.values
    if own and own.card and is_table(source.dataset) and "keep_labels" not in values:
        source = dataclasses.replace(source, keep_labels=tuple(own.card.class_names))
    network = values.get("network", "")
    expected = photos_for(network) if is_on_hub(network) else Expected()
    if teacher and not _has_its_own_size(teacher, request):
        expected = teacher.expected._replace(columns=None)  # Those would bring its threat along.
    expected = own.expected if own else expected
    expected = expected._replace(copies=request.remainder.copies or Copies.NEAR)
    dataset = load_dataset(source, expected)
    recode = request.remainder.recode
    if recode and dataset.columns and not expected.columns:
        dataset = load_dataset(source, expected._replace(columns=recode(dataset.columns)))
    if _may_be_series(request) and not dataset.has_channels and looks_like_series(dataset):
        dataset = dataset.as_series()
    return dataset


def _has_its_own_size(teacher: Opened, request: RunRequest) -> bool:
    """A bare head on a backbone has. Its student reads the same files at a size that suits it."""
    return bool(teacher.run and teacher.run.is_a_head and Path(request.source.dataset).is_dir())


def _network_facts(request: RunRequest, own: Opened | None, dataset: Dataset) -> Facts:
    if own is None:
        is_backbone = is_on_hub(request.values.get("network", ""))
        return Facts(network="backbone", fits_classes=False) if is_backbone else Facts()
    known = tuple(own.card.class_names) if own.card else ()
    fits = known in ((), dataset.class_names)
    fits &= not needs_new_head(own.model, len(dataset.class_names))
    return facts_of_network(own.model)._replace(fits_classes=fits, known_classes=known)


def _stated_radii(facts: Facts) -> dict[str, float]:
    moving = max(facts.shape[0] - facts.fixed, 1)
    return {name: LINF.in_l2(moving) / norm.in_l2(moving) for name, norm in NORMS.items()}


def _may_be_series(request: RunRequest) -> bool:
    """Not if a flag speaks of images."""
    values = request.values
    is_for_images = values.get("shift") or values.get("flip")
    is_for_images = is_for_images or values.get("input_space", "standard") != "standard"
    takes_series = values.get("network", "cnn") in ("cnn", "lipschitz", "relu_cnn", *DENSE_NETWORKS)
    return "series" not in values and takes_series and not is_for_images


def _check_teacher(teacher: Opened, dataset: Dataset) -> None:
    assert teacher.card  # Every run's model has one.
    own, taught = (
        [(c.name, c.categories, c.flags_missing, c.origin) for c in columns or ()]
        for columns in (dataset.columns, teacher.card.columns)
    )
    if tuple(teacher.card.class_names) != dataset.class_names:
        raise InputError(f"The teacher {teacher.name} knows other classes than the data's.")
    if teacher.input_shape != dataset.input_shape or own != taught:
        raise InputError(
            f"The teacher {teacher.name} takes other inputs than this run. Give both the same "
            "data, with the same flags for its columns or its --image_size."
        )
