"""A model's graph for proofs, once that has been seen to give the model's own output."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from attacks.classifier import Classifier
from attacks.layer_swaps import all_layers
from graph.builder import NotCertifiable
from graph.nodes import Graph
from graph.reading import read_arrays
from models.devices import uses_tf32

# A final squashing can round two different logits to one output, and then the first class wins.
_SQUASHED_GAP = 1e-5
_SIGMOID_GAP, SIGMOID_REACH = 0.1, 10.0  # Such outputs differ by 30 roundings or more.

_SQUASHINGS: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    None: np.asarray,
    "sigmoid": special.expit,
    "softmax": functools.partial(special.softmax, axis=1),
    "log_softmax": functools.partial(special.log_softmax, axis=1),
}


class CheckedGraph(NamedTuple):
    """Attributes:
    gap: the margin that a proof must show.
    saturates: each output has a sigmoid, so a proof must also keep logits within `SIGMOID_REACH`.
    shows_logits: the classifier's logits are the graph's, and not logarithms of its outputs.
    """

    graph: Graph
    gap: float
    saturates: bool
    shows_logits: bool


def checked_graph(classifier: Classifier, sample: np.ndarray) -> CheckedGraph:
    for layer in all_layers(classifier.network) if classifier.network else ():
        if layer.dtype_policy.name not in ("float32", "float64") and not hasattr(layer, "layers"):
            raise NotCertifiable(
                f"The layer {layer.name} computes in {layer.dtype_policy.name}, whose rounding no "
                "certificate covers. Certify and ship a float32 model."
            )
    graph = read_arrays(classifier.network, sample.shape[1:])
    outputs, found = classifier.scores(sample), graph.run(sample.astype(np.float64))
    tolerance = (0.05 if uses_tf32() else 1e-3) * max(np.abs(found).max(), 1e-3)
    is_single = outputs.shape[1] == 1
    # Against the model's last output itself, so that nothing stands between the proof and that.
    last = _SQUASHINGS[graph.squashing](found[:, is_single:])
    agrees = outputs.shape == last.shape and np.abs(outputs - last).max() <= tolerance
    if agrees and classifier.outputs == "softmax":  # A saturated output would hide a difference.
        agrees = np.ptp(classifier.logits(sample) - found, axis=1).max() <= tolerance
    if not agrees:
        raise NotCertifiable(
            "The model's layers, read one by one in float64, do not give its output. It has "
            "weights that are not finite, loses digits to rounding, or has code of its own."
        )
    saturates = graph.squashing == "sigmoid" and not is_single
    gap = _SIGMOID_GAP if saturates else _SQUASHED_GAP * bool(graph.squashing)
    shows_logits = classifier.outputs == ("softmax" if graph.squashing else "logits")
    graph = _with_threshold(graph, classifier) if is_single else graph
    return CheckedGraph(graph, gap, saturates, shows_logits)


def _with_threshold(graph: Graph, classifier: Classifier) -> Graph:
    """One output is read as class 1 above 0, or above 0.5 if it looks like a probability."""
    threshold = 0.0 if classifier.outputs == "logits" else 0.5
    if graph.squashing and threshold != _SQUASHINGS[graph.squashing](np.zeros((1, 1))).item():
        raise NotCertifiable(f"The model's one output is a {graph.squashing}, and never changes.")
    if graph.squashing or not threshold:
        return graph
    last = dataclasses.replace(graph.nodes[-1], bias=np.array([threshold, 0.0]))
    return dataclasses.replace(graph, nodes=(*graph.nodes[:-1], last))
