"""Measures what the defaults may know: of the data, of a network, and of a method's class."""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from attacks.layer_swaps import all_layers
from core.facts import Facts, Signature
from data.dataset import Dataset
from data.kinds import mirrors_look_alike
from data.labels import UNLABELED
from models.networks.lipschitz.network import is_lipschitz
from models.networks.ramps.network import ramps_of
from threat.radii import SAMPLE_SIZE, radii_from

_MOST_ROWS = 1000


def measured(
    facts: Facts, dataset: Dataset, labeled: np.ndarray, to_space: Callable[[Any], Any] = np.asarray
) -> Facts:
    """With what the labelled training rows show. No other label has a say."""
    rows = labeled[: min(SAMPLE_SIZE, 2**24 // math.prod(dataset.input_shape))]
    return facts._replace(
        radii=radii_from(np.asarray(to_space(dataset.inputs(rows))), dataset.y[rows]),
        mirrors_look_alike=dataset.is_image and mirrors_look_alike(dataset, labeled),
    )


def facts_of_arrays(facts: Facts, x: np.ndarray, y: np.ndarray) -> Facts:
    labeled = np.flatnonzero(y != UNLABELED)
    facts = facts._replace(shape=x.shape[1:], labeled=len(labeled), unlabeled=len(y) - len(labeled))
    if len(np.unique(y[labeled])) < 2:  # Then any other row stands for one of another class.
        labeled = y = np.arange(len(y))
    # The rows may be sorted by class.
    rows = np.random.default_rng(0).permutation(labeled)[:_MOST_ROWS]
    sample = Dataset.of_arrays(x[rows], y[rows])
    return measured(facts, sample, np.arange(len(rows)))


def facts_of_network(network: keras.Model) -> Facts:
    """Keras starts biases at 0, or an LSTM's at 1, and any training moves them."""
    biases = [w.numpy() for w in network.weights if w.name in ("bias", "beta")]
    is_new = not network.weights or (biases and all(np.isin(b, (0, 1)).all() for b in biases))
    kinds = " ".join(
        f"{type(layer).__name__} {getattr(getattr(layer, 'activation', None), '__name__', '')}"
        for layer in all_layers(network)
    )
    shapes = [tuple(tensor.shape[1:]) for tensor in getattr(network, "inputs", None) or ()]
    return Facts(
        shapes[0] if shapes else Facts().shape,
        network="new" if is_new else "trained",
        has_convolutions="Conv" in kinds,
        looks_inputs_up=bool(re.search("Embedding|Lookup|Encoding|Hashing", kinds)),
        has_relus="relu" in kinds.lower(),
        is_lipschitz=is_lipschitz(network),
        has_ramps=ramps_of(network) is not None,
    )


def name_of(method: type) -> str:
    """Such as fast_ssdrl for FastSSDRL."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", method.__name__).lower()


def signature_of(method: Any) -> Signature:
    """That of the built-in classes among a method and its bases. A user's arguments are theirs."""
    models = __name__.rsplit(".", 2)[0]  # In a wheel, this package has a longer name.
    ours = [base for base in method.__mro__ if base.__module__.startswith(f"{models}.")]
    defaults = {
        name: argument.default
        for base in reversed(ours)
        for name, argument in inspect.signature(base.__init__).parameters.items()
        if argument.default is not argument.empty and name not in method.set_by_the_run
    }
    ball_norm = defaults.get("norm", getattr(ours[0], "norm", None))
    return Signature(tuple(map(name_of, ours)), defaults, method.uses_unlabeled, ball_norm)
