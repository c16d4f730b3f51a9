"""Builds the network, the method, the optimizer and the stream that a plan describes."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.progress import log
from data.augment import Augmentation
from data.streams import Sampler, stream
from flags.data import is_on_hub, is_path
from models.backbones import backbone_network
from models.devices import compiles_under_xla, has_gpu, set_precision
from models.method import Method
from models.networks import build_network
from models.own_network import HEAD, adapt_network, pixel_scaling
from models.registry import method_class
from models.run import Run
from storage.opening import open_model
from threat.box import Box
from threat.norms import LINF
from threat.tables import is_stated
from training.optimizers import make_optimizer
from training.plan import Plan


def make_network(plan: Plan) -> keras.Model:
    """The same plan gives the same first weights."""
    keras.utils.set_random_seed(plan.config.seed)
    network = _first_network(plan)
    for layer in network.layers * plan.config.freeze:
        layer.trainable = layer.name == HEAD
    return network


def _first_network(plan: Plan) -> keras.Model:
    shape, classes = plan.dataset.input_shape, len(plan.dataset.class_names)
    config = plan.config
    if is_on_hub(config.network):
        return backbone_network(config.network, shape, classes, plan.space.undoing(shape))
    if not is_path(config.network):
        network = build_network(config.network, shape, classes, center=plan.space.name == "pixel")
        if not is_stated(plan.dataset.columns):
            return network
        to_deviations = keras.layers.Rescaling((1 / np.asarray(plan.space.spread)).tolist())
        return keras.Sequential(
            [keras.Input(shape), to_deviations, *network.layers], name="network"
        )
    own = open_model(config.network)
    if (
        own.card
        and (own.card.input_space, own.card.data_hash) == (plan.space.name, plan.dataset.digest)
        and not config.new_head
        and own.card.deviation in (None, np.ravel(plan.space.deviation).tolist())
    ):
        return own.model if plan.space.name == "pixel" else own.model.layers[-1]  # type: ignore[union-attr]
    front = plan.space.undoing(shape) + pixel_scaling(config.pixel_scale, shape)
    return adapt_network(own.model, shape, classes, front, config.new_head)


def assemble(plan: Plan, run: Run, network: keras.Model | None = None) -> Method:
    """The compiled method, with its optimizer built so that a checkpoint can fill it."""
    config, network = plan.config, make_network(plan) if network is None else network
    if not network.trainable_weights:
        raise InputError("Every layer of the network is frozen. Unfreeze some, or pass --new_head.")
    if config.precision != "float32":
        set_precision(network, config.precision)
    method_type = method_class(config.method)
    try:
        method = method_type.for_run(run, network, **_arguments(plan))
    except TypeError as error:
        raise InputError(
            f"Cannot make {method_type.__name__}: {error}. Check --method_args. Its constructor "
            "must take the network first, and hand **options on to Method."
        ) from None
    if (threat := method.training_threat()) and math.isfinite(threat.radius):
        threat.check_radius("--epsilon", plan.dataset.input_shape)
    xla = {"on": True, "off": False, "auto": has_gpu() and config.distribute == "none"}[config.xla]
    if xla and not compiles_under_xla(network, plan.dataset.input_shape):
        log.warning("Note:     XLA has no kernel for a part of this network, so it trains without.")
        xla = False
    method.compile(make_optimizer(config), jit_compile=xla)
    method.optimizer.build(method.trainable_weights)
    return method


def make_sampler(plan: Plan, method: Method) -> Sampler:
    config = plan.config
    unlabeled = getattr(config.settings, "unlabeled_batch_size", 0) * method.uses_unlabeled
    unlabeled *= not config.labels_only
    return Sampler(
        plan.split.labeled, plan.split.unlabeled, config.batch_size, unlabeled, config.seed
    )


def make_stream(plan: Plan, sampler: Sampler, **position: int) -> tf.data.Dataset:
    """Batches in the input space. `position` is the first step and the replica."""

    augmentation = Augmentation(plan.config.shift, plan.config.flip)

    def transform(stored: tf.Tensor, dice: tf.Tensor) -> tf.Tensor:
        x = tf.cast(augmentation(stored, dice), tf.float32)
        return plan.space.apply(x / 255 if stored.dtype == tf.uint8 else x)

    labels = plan.dataset.y.copy()
    if plan.taught is not None:
        labels[plan.split.unlabeled] = plan.taught
    return stream(
        plan.dataset.x,
        labels,
        sampler,
        weights=_row_weights(plan),
        transform=transform,
        shows_all=plan.taught is not None,
        **position,
    )


def _row_weights(plan: Plan) -> np.ndarray | None:
    """With balanced weights every class has the same total, and the labelled rows average 1."""
    if plan.config.class_weights == "none":
        return None
    _, classes, counts = np.unique(
        plan.dataset.y[plan.split.labeled], return_inverse=True, return_counts=True
    )
    weights = np.ones(len(plan.dataset.y))
    weights[plan.split.labeled] = counts.mean() / counts[classes]
    return weights


def _training_box(plan: Plan) -> Box:
    """An adversary that works in l2 must not move one column by more than a threat file allows."""
    settings = plan.config.flag_values()
    is_in_l2 = settings.get("norm", "linf" if "ramp_steps" in settings else "l2") == "l2"
    is_capped = is_in_l2 and is_stated(plan.dataset.columns) and plan.threat.norm is LINF
    return plan.box.capped(plan.threat.radius) if is_capped else plan.box


def _arguments(plan: Plan) -> dict[str, Any]:
    config = plan.config
    arguments: dict[str, Any] = {
        "bounds": _training_box(plan) if plan.box.is_soft else plan.space.bounds,
        "batch_norm": config.batch_norm,
        "seed": config.seed,
    }
    if config.augment:
        arguments["augment"] = config.augment
    if plan.fixed_features is not None:
        arguments["fixed_features"] = plan.fixed_features
    if config.flag_values().get("weighting") == "shares":
        arguments["labeled_share"] = len(plan.split.labeled) / len(plan.split.training)
    return arguments | config.settings.arguments()
