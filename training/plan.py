"""From the flags that were given to everything that a run needs, with each default resolved."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from core.errors import InputError
from data.augment import Augmentation
from data.columns import fixed_features
from data.dataset import TEST, Dataset
from data.spaces import InputSpace, check_pixels, fit_space
from data.splits import Split, doubts_about, split_for
from flags.data import SAMPLE, is_on_hub, is_path
from flags.editions import without_idle_flags
from flags.method_base import NO_TEACHER, Situation
from flags.methods import METHOD_SETTINGS
from flags.run_request import TRAIN_FLAGS, RunRequest
from flags.training import TrainConfig
from storage.opening import Opened, open_model
from storage.run_folder import RunFolder
from threat.box import Box
from threat.norms import LINF, NORMS, norm_named
from threat.radii import SAMPLE_SIZE, customary_radii, radii_from
from threat.tables import box_of, is_stated
from threat.threat import Threat
from training.defaults import (
    closing_defaults,
    data_defaults,
    kind_defaults,
    network_defaults,
    spends_no_more,
)
from training.reading import open_teacher, read_data

# These say where things are, where they run or what else to write: a resumed run may change them.
_PLACES = "dataset", "unlabeled_dataset", "validation_dataset", "test_dataset", "data_dir"
OUTSIDE_IDENTITY = {*_PLACES, "checkpoint_seconds", "report", "distribute", "control"}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Attributes:
    trained_on: the fingerprints of the inputs that the finished model will have seen.
    doubts: why its test error may be too low.
    radii: the data's usual radius, by norm.
    taught: the teacher's label for each unlabelled row, once it has given them.
    """

    config: TrainConfig
    dataset: Dataset
    split: Split
    space: InputSpace
    trained_on: np.ndarray
    doubts: list[str]
    radii: dict[str, float]
    edition: int
    taught: np.ndarray | None = None

    @property
    def teacher(self) -> str | None:
        has_pupils = len(self.split.unlabeled) and not self.config.labels_only
        name = getattr(self.config.settings, "teacher", None)
        return name if has_pupils and name != NO_TEACHER else None

    @property
    def fixed_features(self) -> np.ndarray | None:
        return fixed_features(self.dataset.columns)

    @property
    def box(self) -> Box:
        columns, space = self.dataset.columns, self.space
        if columns and self.config.clip and (box := box_of(columns, space.mean, space.deviation)):
            return dataclasses.replace(box, spread=np.float32(space.spread))
        return Box.of(space.bounds, self.fixed_features)

    @property
    def threat(self) -> Threat:
        """The one that validation measures."""
        return Threat(norm_named(self.config.eval_norm), self.config.eval_epsilon, self.box)

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **changes))

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """These rows in the input space."""
        return np.asarray(self.space.apply(self.dataset.inputs(rows)))

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These rows' inputs and labels, in pieces of bounded size."""
        for block in self.dataset.blocks(rows):
            yield self.inputs(block), self.dataset.y[block]

    def identity(self) -> dict[str, Any]:
        """What a folder must have been made with for this run to go on in it."""
        return by_content(self.config.flag_values()) | {"the data's hash": self.dataset.digest}


def by_content(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that decide a run on given data, with hashes in place of paths."""
    flags = without_idle_flags(flags, TRAIN_FLAGS)
    described = {f"--{name}": flags[name] for name in flags if name not in OUTSIDE_IDENTITY}
    if flags["method"] not in METHOD_SETTINGS:
        file, _, described["--method"] = flags["method"].rpartition(":")
        described["the method file's hash"] = _hash_of(Path(file))
    if is_path(flags.get("network", "")):
        described["--network"] = "your own"
        described["the network file's hash"] = _hash_of(Path(flags["network"]))
    if flags.get("threat"):
        described["--threat"] = _hash_of(Path(flags["threat"]))
    if is_path(flags.get("teacher") or ""):
        described["--teacher"] = _hash_of(RunFolder(Path(flags["teacher"])).model_file)
    return described


def make_plan(request: RunRequest) -> Plan:
    """Each stage of defaults needs what the ones before it have decided."""
    config = request.config()
    own = open_model(config.network) if is_path(config.network) else None
    teacher = open_teacher(config)
    request, dataset = read_data(request, own, teacher)
    config = request.config(defaults := data_defaults(request, dataset))
    if "validation_labels" not in request.asked and spends_no_more(request, config, dataset):
        request = request.but(validation_labels=0)
        config = request.config(defaults)
    split = split_for(dataset, config, "validation_labels" in request.asked)
    space = fit_space(config.input_space, dataset, split.training)
    if not config.clip:
        space = dataclasses.replace(space, bounds=None)
    radii = _measured_radii(dataset, split, space) | customary_radii(config.dataset, space.name)
    if is_stated(dataset.columns):
        defaults["eval_norm"], radii = "linf", _stated_radii(dataset)
    defaults |= kind_defaults(request, dataset, split)
    is_mnist = request.edition == 1 and config.dataset in (SAMPLE, "mnist")
    steps = request.config(defaults).steps
    situation = Situation(
        request.asked,
        radii,
        is_mnist,
        request.edition,
        steps,
        len(dataset.input_shape),
        len(split.unlabeled) > 0,
    )
    defaults |= config.settings.defaults_for(situation) | network_defaults(request, own, dataset)
    defaults = (
        closing_defaults(request.config(defaults), radii, own, dataset, request.edition) | defaults
    )
    config = request.but(validation_labels=len(split.validation)).config(defaults)

    pasts = (model.trained_on for model in (own, teacher) if model)
    seen = np.unique(np.concatenate([dataset.fingerprints[split.training], *pasts]))
    doubts = _doubts(own, dataset, split, seen)
    plan = Plan(config, dataset, split, space, seen, doubts, radii, request.edition)
    _check(plan)
    return plan


def _doubts(own: Opened | None, dataset: Dataset, split: Split, seen: np.ndarray) -> list[str]:
    doubts = doubts_about(dataset, split.test, seen)
    has_unknown_past = own and not len(own.trained_on)
    if has_unknown_past and not len(dataset.labeled_rows(TEST)):
        doubts.append(
            "The test rows were held out just now. If your network was trained on any of them "
            "before, the errors are too low."
        )
    return doubts


def _measured_radii(dataset: Dataset, split: Split, space: InputSpace) -> dict[str, float]:
    rows = split.labeled[: min(SAMPLE_SIZE, 2**24 // int(np.prod(dataset.input_shape)))]
    return radii_from(np.asarray(space.apply(tf.constant(dataset.inputs(rows)))), dataset.y[rows])


def _stated_radii(dataset: Dataset) -> dict[str, float]:
    moving = int(np.sum(~np.asarray(fixed_features(dataset.columns))))
    return {name: LINF.in_l2(moving) / norm.in_l2(moving) for name, norm in NORMS.items()}


def _check(plan: Plan) -> None:
    config, shape = plan.config, plan.dataset.input_shape
    Augmentation(config.shift, config.flip, config.flag_values().get("warp", 0)).check(shape)
    if config.pixel_scale != "unit":
        check_pixels(plan.dataset, f"--pixel_scale={config.pixel_scale}", "drop that flag")
    if is_on_hub(config.network) and not config.new_head:
        raise InputError(f"{config.network} needs a new head. Drop --nonew_head.")
    is_new_head = config.new_head and not is_on_hub(config.network)
    if not is_path(config.network) and (is_new_head or config.pixel_scale != "unit"):
        raise InputError(
            "--new_head and --pixel_scale are for your own network, given as --network=x.keras."
        )
    if config.head_steps != TrainConfig.head_steps and not config.new_head:
        raise InputError("--head_steps does nothing without --new_head.")
    if is_stated(plan.dataset.columns) and not config.clip:
        raise InputError("--noclip would undo the threat file's limits. Drop one of them.")
    if config.freeze and not config.new_head:
        raise InputError("--freeze trains a new head alone. Pass --new_head too.")
    if config.keep == "best" and not config.validation_labels:
        raise InputError("--keep=best needs validation rows. Pass --validation_labels above 0.")
    plan.threat.check_radius("--eval_epsilon", shape)


def _hash_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
