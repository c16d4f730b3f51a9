"""Builds the network, the method, the optimizer and the stream that a plan describes."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from data.augment import Augmentation
from data.streams import Sampler, stream
from flags.data import is_path
from flags.training import TrainConfig
from models.devices import has_gpu, set_precision
from models.method import Method
from models.networks import build_network
from models.own_network import adapt_network, pixel_scaling
from models.registry import method_class
from models.run import Run
from storage.opening import open_model
from training.plan import Plan


def make_network(plan: Plan) -> keras.Model:
    """The same plan gives the same first weights."""
    keras.utils.set_random_seed(plan.config.seed)
    shape, classes = plan.dataset.input_shape, len(plan.dataset.class_names)
    config = plan.config
    if not is_path(config.network):
        return build_network(config.network, shape, classes, center=plan.space.name == "pixel")
    own = open_model(config.network)
    if (
        own.card
        and (own.card.input_space, own.card.data_hash) == (plan.space.name, plan.dataset.digest)
        and not config.new_head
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
    method.compile(_optimizer(config), jit_compile=xla)
    method.optimizer.build(method.trainable_weights)
    return method


def make_sampler(plan: Plan, method: Method) -> Sampler:
    config = plan.config
    unlabeled = getattr(config.settings, "unlabeled_batch_size", 0) * method.uses_unlabeled
    return Sampler(
        plan.split.labeled, plan.split.unlabeled, config.batch_size, unlabeled, config.seed
    )


def make_stream(plan: Plan, sampler: Sampler, **position: int) -> tf.data.Dataset:
    """Batches in the input space. `position` is the first step and the replica."""

    augmentation = Augmentation(plan.config.shift, plan.config.flip)

    def transform(stored: tf.Tensor, dice: tf.Tensor) -> tf.Tensor:
        x = tf.cast(augmentation(stored, dice), tf.float32)
        return plan.space.apply(x / 255 if stored.dtype == tf.uint8 else x)

    return stream(
        plan.dataset.x,
        plan.dataset.y,
        sampler,
        weights=_row_weights(plan),
        transform=transform,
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


def _arguments(plan: Plan) -> dict[str, Any]:
    config = plan.config
    arguments: dict[str, Any] = {
        "bounds": plan.space.bounds,
        "batch_norm": config.batch_norm,
        "seed": config.seed,
    }
    if plan.fixed_features is not None:
        arguments["fixed_features"] = plan.fixed_features
    if config.flag_values().get("weighting") == "shares":
        arguments["labeled_share"] = len(plan.split.labeled) / len(plan.split.training)
    return arguments | config.settings.arguments()


def _optimizer(config: TrainConfig) -> keras.Optimizer:
    optimizer = {"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[config.optimizer]
    return optimizer(config.learning_rate if config.schedule == "none" else _schedule(config))


def _schedule(config: TrainConfig) -> keras.optimizers.schedules.LearningRateSchedule:
    schedules, rate = keras.optimizers.schedules, config.learning_rate
    length = min(config.decay_steps or config.steps, config.steps)
    shape = schedules.CosineDecay if config.schedule == "cosine" else schedules.PolynomialDecay
    decay = shape(rate, length, 0.0)
    return _Delayed(decay, config.steps - length)


class _Delayed(keras.optimizers.schedules.LearningRateSchedule):
    """Holds a schedule at its first value for `delay` steps."""

    def __init__(self, schedule: Any, delay: int) -> None:
        self.schedule, self.delay = schedule, delay

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.schedule(tf.maximum(tf.cast(step, tf.int64) - self.delay, 0))
