"""From the flags that were given to everything that a run needs, with each default resolved."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from data.columns import fixed_features
from data.dataset import TEST, TRAIN, Dataset, fingerprints_of
from data.scale import SAMPLE_SIZE, customary_radii, radii_from
from data.sources import load_dataset
from data.spaces import InputSpace, fit_space
from data.splits import Split, doubts_about, split_rows
from flags.data import SAMPLE, DataConfig, is_path
from flags.errors import InputError
from flags.methods import METHOD_SETTINGS, Situation, settings_class
from flags.options import values_for
from flags.radii import check_radius
from flags.training import ALL_LABELS, TrainConfig
from models.networks import HEAVY_NETWORKS
from models.own_network import needs_new_head
from storage.opening import Opened, open_model

# These say where things are, where they run or what else to write: a resumed run may change them.
_OUTSIDE_IDENTITY = {
    "dataset",
    "unlabeled_dataset",
    "validation_dataset",
    "test_dataset",
    "data_dir",
    "checkpoint_seconds",
    "report",
    "distribute",
}
_BACKBONE_RATE, _HARDENING_RATE = 1e-4, 1e-3
_MOST_LIGHT_WEIGHTS, _MOST_LIGHT_INPUTS = 10**6, 3 * 64**2


@dataclasses.dataclass(frozen=True)
class Plan:
    """Attributes:
    trained_on: the fingerprints of the inputs that the finished model will have seen.
    doubts: why its test error may be too low.
    """

    config: TrainConfig
    dataset: Dataset
    split: Split
    space: InputSpace
    trained_on: np.ndarray
    doubts: list[str]

    @property
    def fixed_features(self) -> np.ndarray | None:
        return fixed_features(self.dataset.columns)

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
    described = {f"--{name}": flags[name] for name in flags if name not in _OUTSIDE_IDENTITY}
    if flags["method"] not in METHOD_SETTINGS:
        file, _, described["--method"] = flags["method"].rpartition(":")
        described["the method file's hash"] = _hash_of(Path(file))
    if is_path(flags.get("network", "")):
        described["--network"] = "your own"
        described["the network file's hash"] = _hash_of(Path(flags["network"]))
    return described


def make_plan(given: dict[str, Any]) -> Plan:
    """Flags that were given win over the method's defaults, and those over the data's."""
    source = DataConfig(**values_for(DataConfig, given))
    own = open_model(given["network"]) if is_path(given.get("network", "")) else None
    dataset = load_dataset(source, own.expected if own else None)
    settings = settings_class(given["method"])
    values = _data_defaults(source, dataset, given) | given

    labels = values["labels"]
    split = split_rows(
        dataset,
        None if labels == ALL_LABELS else labels,
        values.get("validation_labels"),
        values["split_seed"],
        values.get("stratify", TrainConfig.stratify),
    )
    space = fit_space(values["input_space"], dataset, split.training)
    if not values.get("clip", TrainConfig.clip):
        space = dataclasses.replace(space, bounds=None)
    radii = customary_radii(source.dataset, space.name) or _measured_radii(dataset, split, space)
    situation = Situation(given, radii, is_mnist=source.dataset in (SAMPLE, "mnist"))
    values |= settings.defaults_for(situation) | _network_defaults(own, dataset, given) | given
    values.setdefault("eval_epsilon", radii[values.setdefault("eval_norm", TrainConfig.eval_norm)])
    is_quick = _is_quick_to_attack(own, dataset, values["network"])
    values.setdefault("report", is_path(source.dataset) and is_quick)
    values["validation_labels"] = len(split.validation)

    config = TrainConfig(
        settings=settings(**values_for(settings, values)), **values_for(TrainConfig, values)
    )
    earlier = own.trained_on if own else fingerprints_of()
    seen = np.union1d(dataset.fingerprints[split.training], earlier)
    plan = Plan(config, dataset, split, space, seen, _doubts(own, dataset, split, seen))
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


def _network_defaults(
    own: Opened | None, dataset: Dataset, given: dict[str, Any]
) -> dict[str, Any]:
    """A network that has learnt something is changed gently."""
    if own is None:
        return {}
    has_other_classes = bool(own.card and tuple(own.card.class_names) != dataset.class_names)
    is_unfit = has_other_classes or needs_new_head(own.model, len(dataset.class_names))
    if is_unfit and not given.get("new_head", True):
        raise InputError(
            f"The outputs of {own.name} are not the data's {len(dataset.class_names)} classes. "
            "Drop --nonew_head."
        )
    if given.get("new_head", is_unfit):
        return {"new_head": True, "learning_rate": _BACKBONE_RATE, "batch_norm": "frozen"}
    return {"learning_rate": _HARDENING_RATE}


def _data_defaults(source: DataConfig, dataset: Dataset, given: dict[str, Any]) -> dict[str, Any]:
    is_small = len(dataset.labeled_rows(TRAIN)) < 2 * TrainConfig.labels  # type: ignore[operator]
    takes_all = is_path(source.dataset) or settings_class(given["method"]).takes_all_labels
    return {
        "labels": ALL_LABELS if takes_all or is_small else TrainConfig.labels,
        "network": TrainConfig.network if dataset.is_image else "mlp",
        "input_space": "pixel" if dataset.is_pixels else "standard",
        "shift": round(min(dataset.input_shape[:2]) / 14) if dataset.is_image else 0,
        "split_seed": given.get("seed", TrainConfig.seed),
    }


def _is_quick_to_attack(own: Opened | None, dataset: Dataset, network: str) -> bool:
    """On a CPU the strong attack on a large network takes hours, which nobody expects unasked."""
    if np.prod(dataset.input_shape) > _MOST_LIGHT_INPUTS:
        return False
    if own and isinstance(own.model, keras.Model):
        return own.model.count_params() < _MOST_LIGHT_WEIGHTS
    return network not in HEAVY_NETWORKS


def _measured_radii(dataset: Dataset, split: Split, space: InputSpace) -> dict[str, float]:
    rows = split.labeled[: min(SAMPLE_SIZE, 2**24 // int(np.prod(dataset.input_shape)))]
    return radii_from(np.asarray(space.apply(tf.constant(dataset.inputs(rows)))), dataset.y[rows])


def _check(plan: Plan) -> None:
    config, flags = plan.config, plan.config.flag_values()
    if (config.shift or config.flip or flags.get("warp")) and not plan.dataset.is_image:
        raise InputError(
            "--shift, --flip and --warp are for images, and the inputs have the shape "
            f"{plan.dataset.input_shape}."
        )
    if not is_path(config.network) and (config.new_head or config.pixel_scale != "unit"):
        raise InputError(
            "--new_head and --pixel_scale are for your own network, given as --network=x.keras."
        )
    if config.head_steps != TrainConfig.head_steps and not config.new_head:
        raise InputError("--head_steps does nothing without --new_head.")
    if config.keep == "best" and not config.validation_labels:
        raise InputError("--keep=best needs validation rows. Pass --validation_labels above 0.")
    shape, bounds = plan.dataset.input_shape, plan.space.bounds
    if "epsilon" in flags:
        norm = flags.get("norm", "linf" if config.method == "sdp" else "l2")
        check_radius("--epsilon", flags["epsilon"], norm, bounds, shape)
    check_radius("--eval_epsilon", config.eval_epsilon, config.eval_norm, bounds, shape)


def _hash_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
