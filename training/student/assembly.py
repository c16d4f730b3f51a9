"""Builds the network, the method, the optimizer and the stream that a plan describes."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from core.errors import InputError
from core.progress import log
from data.augment import Augmentation
from data.streams import Sampler, stream
from flags.data import is_on_hub, is_path
from flags.methods import read_keywords
from models.base.method import Method
from models.base.optimizers import OPTIMIZERS, scheduled
from models.base.run import Run
from models.devices import compiles_under_xla, has_gpu, set_precision
from models.networks.backbones.network import backbone_network
from models.networks.built_in import build_network
from models.networks.own import HEAD, adapt_network, pixel_scaling
from models.networks.ramps.network import ramps_network
from models.registry import method_class
from storage.opening import open_model
from threat.norms import LINF
from threat.tables import is_stated
from training.plan import Plan

_LEAST_PROBABILITY = 1e-30
_MOST_DEVIATIONS, _ROWS_FOR_QUANTILES = 3, 20_000


def make_network(plan: Plan) -> keras.Model:
    """The same plan gives the same first weights."""
    keras.utils.set_random_seed(plan.settings.seed)
    network = _first_network(plan)
    if plan.settings.freeze:
        for layer in network.layers:
            layer.trainable = layer.name == HEAD
    return network


def _first_network(plan: Plan) -> keras.Model:
    shape, classes = plan.dataset.input_shape, len(plan.dataset.class_names)
    settings = plan.settings
    if is_on_hub(settings.network):
        return backbone_network(
            plan.pinned(settings.network), shape, classes, plan.space.undoing(shape)
        )
    if settings.network == "ramps":
        rows = plan.split.training if plan.uses_unlabeled else plan.split.labeled
        sample = np.random.default_rng(0).permutation(rows)[:_ROWS_FOR_QUANTILES]
        return ramps_network(plan.inputs(sample), classes, len(rows))
    if not is_path(settings.network):
        network = build_network(settings.network, shape, classes, center=plan.space.name == "pixel")
        if not is_stated(plan.dataset.columns):
            return network
        front = keras.layers.Rescaling(_from_stated_units(plan).tolist())
        return keras.Sequential([keras.Input(shape), front, *network.layers], name="network")
    own = open_model(settings.network)
    if (
        own.card
        and (own.card.input_space, own.card.data_hash) == (plan.space.name, plan.dataset.digest)
        and not settings.new_head
        and own.card.deviation in (None, np.ravel(plan.space.deviation).tolist())
    ):
        return own.model if plan.space.name == "pixel" else own.model.layers[-1]  # type: ignore[union-attr]
    front = plan.space.undoing(shape) + pixel_scaling(settings.pixel_scale, shape)
    return adapt_network(own.model, shape, classes, front, settings.new_head)


def _from_stated_units(plan: Plan) -> np.ndarray:
    """To standard deviations. A Lipschitz bound pays only for the column that moves most in those,
    so there the others that move may count for more."""
    scales = 1 / np.asarray(plan.space.spread)
    is_free = ~np.asarray(plan.fixed_features)
    if not (plan.facts.is_lipschitz and is_free.any()):
        return scales
    return np.where(is_free, np.minimum(_MOST_DEVIATIONS * scales, scales[is_free].max()), scales)


def assemble(plan: Plan, run: Run, network: keras.Model | None = None) -> Method:
    """The compiled method, with its optimizer built so that a checkpoint can fill it."""
    settings, network = plan.settings, make_network(plan) if network is None else network
    if not network.trainable_weights:
        raise InputError("Every layer of the network is frozen. Unfreeze some, or pass --new_head.")
    if settings.precision != "float32":
        set_precision(network, settings.precision)
    method_type = method_class(settings.method)
    try:
        method = method_type.for_run(run, network, **_arguments(plan))
    except TypeError as error:
        raise InputError(
            f"Cannot make {method_type.__name__}: {error}. Check --method_args. Its constructor "
            "must take the network first, and hand **options on to Method."
        ) from None
    if plan.request.remainder.fill_in:
        plan.request.remainder.fill_in(method)
    method.choose_defaults(method.choices(plan.facts, steps=settings.steps))
    threat = method.training_threat()
    if threat and math.isfinite(threat.radius):
        threat.check_radius("--epsilon", plan.dataset.input_shape)
    if (
        plan.facts.has_threat_file
        and plan.threat.norm is LINF
        and not plan.facts.has_ramps
        and not (threat and threat.norm is LINF)
    ):
        # An adversary that works in l2 must not move one column by more than the file allows.
        method.box = method.box.capped(plan.threat.radius)
    suits_xla = has_gpu() and settings.distribute == "none"
    xla = suits_xla if settings.xla == "auto" else settings.xla == "on"
    if xla and not compiles_under_xla(network, plan.dataset.input_shape):
        log.warning("Note:     XLA has no kernel for a part of this network, so it trains without.")
        xla = False
    rate = scheduled(
        settings.learning_rate, settings.schedule, settings.steps, settings.decay_steps
    )
    method.compile(OPTIMIZERS[settings.optimizer](rate), jit_compile=xla)
    method.optimizer.build(method.trainable_weights)
    return method


def make_sampler(plan: Plan, method: Method) -> Sampler:
    settings = plan.settings
    unlabeled = (
        settings.unlabeled_batch_size if plan.uses_unlabeled and method.uses_unlabeled else 0
    )
    return Sampler(
        plan.split.labeled, plan.split.unlabeled, settings.batch_size, unlabeled, settings.seed
    )


def make_stream(
    plan: Plan, sampler: Sampler, taught: np.ndarray | None = None, **position: int
) -> tf.data.Dataset:
    """Batches in the input space.

    `taught` holds a teacher's probabilities. `position` is the first step and the replica.
    """

    augmentation = Augmentation(plan.settings.shift, plan.settings.flip)

    def transform(stored: tf.Tensor, dice: tf.Tensor) -> tf.Tensor:
        x = tf.cast(augmentation(stored, dice), tf.float32)
        return plan.space.apply(x / 255 if stored.dtype == tf.uint8 else x)

    labels, priors = plan.dataset.y.copy(), None
    if taught is not None and plan.has_prior:
        priors = np.zeros((len(labels), taught.shape[1]), np.float32)
        logs = np.log(np.maximum(taught, _LEAST_PROBABILITY)) / plan.settings.prior_temperature
        priors[plan.split.unlabeled] = special.log_softmax(logs, axis=1)
    elif taught is not None:
        labels[plan.split.unlabeled] = taught.argmax(axis=1)
    return stream(
        plan.dataset.x,
        labels,
        sampler,
        weights=_row_weights(plan),
        transform=transform,
        priors=priors,
        shows_all=taught is not None and priors is None,
        **position,
    )


def class_weights(plan: Plan) -> np.ndarray:
    """With balanced weights every class has the same total, and the labelled rows average 1."""
    counts = np.bincount(
        plan.dataset.y[plan.split.labeled], minlength=len(plan.dataset.class_names)
    )
    if plan.settings.class_weights != "balanced":
        return np.ones(len(counts))
    return counts[counts > 0].mean() / np.maximum(counts, 1)


def _row_weights(plan: Plan) -> np.ndarray | None:
    if plan.settings.class_weights != "balanced":
        return None
    weights = np.ones(len(plan.dataset.y))
    weights[plan.split.labeled] = class_weights(plan)[plan.dataset.y[plan.split.labeled]]
    return weights


def _arguments(plan: Plan) -> dict[str, Any]:
    """The settings that the constructor has an argument for, and what the data says."""
    settings, takes = plan.settings, plan.signature.defaults
    arguments = {name: value for name, value in settings.values().items() if name in takes}
    arguments["bounds"] = plan.box if plan.box.is_soft else plan.space.bounds
    if plan.fixed_features is not None:
        arguments["fixed_features"] = plan.fixed_features
    if settings.weighting == "shares":
        arguments["labeled_share"] = len(plan.split.labeled) / len(plan.split.training)
    arguments["target"] = plan.target
    own = read_keywords(arguments.pop("method_args", ""))
    return arguments | own
