"""Exact answers on small networks, by means that share nothing with the verifier."""

import itertools

import numpy as np

from benchmarks.milp import least_margin


def random_weights(widths, seed):
    random = np.random.default_rng(seed)
    shapes = [shape for pair in itertools.pairwise(widths) for shape in (pair, pair[1])]
    return [np.float32(random.normal(0, 1 if np.ndim(shape) else 0.3, shape)) for shape in shapes]


def exact_margins(weights, x, y, radius):
    """By row and class; inf for the label."""
    classes = range(len(weights[-1]))
    return np.array(
        [
            [
                np.inf if k == label else least_margin(weights, row, label, k, radius)
                for k in classes
            ]
            for row, label in zip(x, y, strict=True)
        ]
    )


def margins_on_a_grid(model, x, y, radius, norm):
    """The least margin of a model with two inputs, over 121 x 121 points and the ball's rim."""
    offsets = np.mgrid[-1:1:121j, -1:1:121j].reshape(2, -1).T
    if norm == "l2":
        offsets = offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1)
    points = np.float32(np.clip(x[:, None] + radius * offsets, 0, 1))
    logits = np.reshape(model(points.reshape(-1, 2)), (*points.shape[:2], -1))
    is_label = y[:, None, None] == np.arange(logits.shape[-1])
    return np.min((logits * is_label).sum(-1) - np.where(is_label, -np.inf, logits).max(-1), axis=1)
