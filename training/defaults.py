"""The defaults that the data and the network decide. What was asked for wins over all of them."""

import math
from typing import Any

import keras

from core.errors import InputError
from data.dataset import TRAIN, VALIDATION, Dataset
from data.kinds import mirrors_look_alike
from data.splits import Split
from flags.data import is_on_hub, is_path
from flags.run_request import RunRequest
from flags.training import ALL_LABELS, NETWORKS, TrainConfig
from models.networks import DENSE_NETWORKS, HEAVY_NETWORKS
from models.own_network import needs_new_head
from storage.opening import Opened
from threat.norms import norm_named

_EVERY_KIND = {"batch_size": 48, "schedule": "one_cycle", "weight_average": 0.99}
_LEAST_STEPS, _ROWS_FOR_A_STEP = 1000, 3
_MOST_STEPS = {"table": 1500, "series": 1500, "grey": 1200, "colour": 4000}
_BACKBONE = {
    "new_head": True,
    "freeze": True,
    "batch_norm": "frozen",
    "optimizer": "adam",
    "batch_size": 16,
    "unlabeled_batch_size": 16,
    "augment": 0.0,
}
_BACKBONE_STEPS = 100
_BACKBONE_RATE, _HARDENING_RATE = 1e-4, 1e-3
_MOST_LIGHT_WEIGHTS, _MOST_LIGHT_INPUTS = 10**6, 3 * 64**2


def data_defaults(request: RunRequest, dataset: Dataset) -> dict[str, Any]:
    config = request.config()
    is_small = len(dataset.labeled_rows(TRAIN)) < 2 * int(TrainConfig.labels)
    takes_all = is_path(config.dataset) or config.settings.takes_all_labels
    return {
        "labels": ALL_LABELS if takes_all or is_small else TrainConfig.labels,
        "network": TrainConfig.network if dataset.is_image else "mlp",
        "input_space": "pixel" if dataset.is_pixels else "standard",
        "shift": round(min(dataset.input_shape[:2]) / 14) if dataset.is_image else 0,
        "split_seed": config.seed,
    }


def spends_no_more(request: RunRequest, config: TrainConfig, dataset: Dataset) -> bool:
    """Whether --labels is all the labels that the run may take from the training rows."""
    validates = request.validates or config.keep == "best" or len(dataset.labeled_rows(VALIDATION))
    return request.edition > 1 and config.labels != ALL_LABELS and not validates


def kind_defaults(request: RunRequest, dataset: Dataset, split: Split) -> dict[str, Any]:
    """The second edition: one way of training for each kind of data, whatever the method."""
    if request.edition == 1:
        return {}
    rank, asked = len(dataset.input_shape), request.asked
    kind = {1: "table", 2: "series"}.get(rank, "grey" if dataset.input_shape[-1] == 1 else "colour")
    network = asked.get("network", "mlp" if kind == "table" else "cnn")
    # A network without convolutions cannot learn to ignore warps.
    is_warped = dataset.is_image and network not in DENSE_NETWORKS
    steps = max(round(len(split.training) // _ROWS_FOR_A_STEP, -2), _LEAST_STEPS)
    has_own_choice = "warp" in asked or (dataset.is_image and asked.get("shift") == 0)
    has_norms = (kind, network) == ("colour", "cnn")
    skips_clean_pass = has_norms and request.config().settings.needs_no_clean_pass
    return _EVERY_KIND | {
        "network": network,
        "steps": _BACKBONE_STEPS if is_on_hub(network) else min(steps, _MOST_STEPS[kind]),
        "augment": float((is_warped or not dataset.is_image) and not has_own_choice),
        "flip": is_warped and not has_own_choice and mirrors_look_alike(dataset, split.labeled),
        "optimizer": "muon" if network in NETWORKS else "adam",
        "batch_norm": "standard" if skips_clean_pass else "clean",
    }


def network_defaults(request: RunRequest, own: Opened | None, dataset: Dataset) -> dict[str, Any]:
    """A network that has learnt something is changed gently."""
    if is_on_hub(request.config().network):
        rate = _HARDENING_RATE if request.asked.get("freeze", True) else _BACKBONE_RATE
        return _BACKBONE | {"learning_rate": rate}
    if own is None:
        return {}
    has_other_classes = bool(own.card and tuple(own.card.class_names) != dataset.class_names)
    is_unfit = has_other_classes or needs_new_head(own.model, len(dataset.class_names))
    if request.config({"new_head": is_unfit}).new_head:
        return {"new_head": True, "learning_rate": _BACKBONE_RATE, "batch_norm": "frozen"}
    if is_unfit:
        raise InputError(
            f"The outputs of {own.name} are not the data's {len(dataset.class_names)} classes. "
            "Drop --nonew_head."
        )
    return {"learning_rate": _HARDENING_RATE}


def closing_defaults(
    config: TrainConfig, radii: dict[str, float], own: Opened | None, dataset: Dataset, edition: int
) -> dict[str, Any]:
    """Only the first edition makes a report unasked, and only where that is quick."""
    is_light = config.network not in HEAVY_NETWORKS and not is_on_hub(config.network)
    if own and isinstance(own.model, keras.Model):
        is_light = own.model.count_params() < _MOST_LIGHT_WEIGHTS
    is_quick = is_light and math.prod(dataset.input_shape) <= _MOST_LIGHT_INPUTS
    norm = norm_named(config.eval_norm, "--eval_norm")
    return {
        "eval_epsilon": radii[norm.name],
        "report": edition == 1 and is_path(config.dataset) and is_quick,
    }
