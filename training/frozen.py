"""A run on a frozen backbone, by way of its cached features."""

import keras
import numpy as np

from attacks.attacker import Attacker
from attacks.classifier import Classifier
from data.sources import cache_of
from data.splits import folds_of
from models.networks.own import HEAD
from storage.features import Features
from training.plan import Plan
from training.probe import Fit, Head, fit_probe
from training.student.assembly import class_weights

_MOST_UNLABELED_ROWS = 5000


def features_of(plan: Plan) -> Features:
    return Features(plan.pinned(plan.settings.network), plan.dataset, cache_of(plan.settings))


def fit_head(plan: Plan, uses_unlabeled: bool) -> Fit:
    labeled, dataset = plan.split.labeled, plan.dataset
    pool = np.random.default_rng(plan.settings.seed).permutation(plan.split.unlabeled)
    rows = np.concatenate([labeled, pool[: _MOST_UNLABELED_ROWS if uses_unlabeled else 0]])
    known, unknown = np.split(features_of(plan).of(rows), [len(labeled)])
    y = dataset.y[labeled]
    folds = folds_of(y, dataset.identities[labeled])
    return fit_probe(known, y, folds, unknown, class_weights(plan))


def head_logits(network: keras.Model, features: Features, rows: np.ndarray) -> np.ndarray:
    """Of a network that ends in its head on these features."""
    while isinstance(network.layers[-1], keras.Model):  # It stands behind its input space.
        network = network.layers[-1]
    head = Head(*network.get_layer(HEAD).get_weights())
    return np.concatenate([head.logits(block) for block in features.blocks(rows)])


def logits_of(plan: Plan, network: keras.Model, rows: np.ndarray) -> np.ndarray:
    """Of any network. One on a frozen backbone takes the short way."""
    if plan.has_frozen_backbone:
        return head_logits(network, features_of(plan), rows)
    runner = Attacker(Classifier.of(network, plan.inputs(rows[:2])), plan.threat)
    return np.concatenate([runner.logits(x) for x, _ in plan.blocks(rows)])
