"""The defaults that the data and the network decide. What was asked for wins over all of them."""

import math
from typing import Any

import keras

from core.errors import InputError
from data.dataset import TRAIN, Dataset
from flags.data import is_path
from flags.training import ALL_LABELS, RunRequest, TrainConfig
from models.networks import HEAVY_NETWORKS
from models.own_network import needs_new_head
from storage.opening import Opened
from threat.norms import norm_named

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


def network_defaults(request: RunRequest, own: Opened | None, dataset: Dataset) -> dict[str, Any]:
    """A network that has learnt something is changed gently."""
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
    config: TrainConfig, radii: dict[str, float], own: Opened | None, dataset: Dataset
) -> dict[str, Any]:
    """On a CPU the strong attack on a large network takes hours, which nobody expects unasked."""
    is_light = config.network not in HEAVY_NETWORKS
    if own and isinstance(own.model, keras.Model):
        is_light = own.model.count_params() < _MOST_LIGHT_WEIGHTS
    is_quick = is_light and math.prod(dataset.input_shape) <= _MOST_LIGHT_INPUTS
    norm = norm_named(config.eval_norm, "--eval_norm")
    return {"eval_epsilon": radii[norm.name], "report": is_path(config.dataset) and is_quick}
