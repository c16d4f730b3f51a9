"""Kinds of Lipschitz layer, for equal steps. The last training rows judge them, not the test rows.

python -m benchmarks.lipschitz_layers
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import robustlab
from attacks.layer_swaps import fast_layers
from benchmarks.timing import hardware, print_header, print_row
from losses.classification import label_entry
from losses.phi_bound import phi_bound
from models.base.optimizers import OPTIMIZERS, scheduled
from models.networks.lipschitz.network import Stack, grey_stack, margin_constants, shifting_stack
from models.networks.lipschitz.orthonormal import is_orthonormal, retracted, tangent

_STEPS, _BATCH, _HELD_OUT, _GAMMA = 300, 256, 2000, 0.01
_SETS = {"mnist": (1.0, 1.17, grey_stack), "cifar10_part": (36 / 255, 0.26, shifting_stack)}


def _by_cholesky(kernel: tf.Tensor) -> tf.Tensor:
    """Hu et al., 2024."""
    w = tf.reshape(kernel, [-1, kernel.shape[-1]])
    wide = tf.transpose(w) if (is_tall := w.shape[0] > w.shape[1]) else w
    gram = tf.matmul(wide, wide, transpose_b=True) + 1e-5 * tf.eye(wide.shape[0])
    q = tf.linalg.triangular_solve(tf.linalg.cholesky(gram), wide)
    return tf.reshape(tf.transpose(q) if is_tall else q, kernel.shape)


def _by_aol(kernel: tf.Tensor) -> tf.Tensor:
    """Prach and Lampert, 2022, for the kernels whose windows overlap."""
    if kernel.shape[0] != 3:
        return _by_cholesky(kernel)
    images = tf.pad(tf.transpose(kernel, [2, 0, 1, 3]), [[0, 0], [2, 2], [2, 2], [0, 0]])
    overlaps = tf.nn.conv2d(images, tf.transpose(kernel, [0, 1, 3, 2]), 1, "VALID")
    return kernel * tf.math.rsqrt(tf.reduce_sum(tf.abs(overlaps), [1, 2, 3]))[:, None]


def _overlapping(stack: Stack) -> Stack:
    stack.patches(64, 8).windows(64, 3, 1).windows(128, 2).windows(128, 3, 1)
    return stack.windows(256, 2).dense(256)


class Kind(NamedTuple):
    """None stands for what --network=lipschitz does on this data."""

    stack: Callable[[Stack], Stack] | None = None
    parametrise: Callable[[tf.Tensor], tf.Tensor] | None = None
    leak: float | None = None
    optimizer: str = "muon"


_KINDS = {
    "four dense layers": Kind(lambda stack: stack.dense(256, 256, 256, 256)),
    "patches, then dense layers": Kind(grey_stack),
    "patches, shifts and 1x1 layers": Kind(shifting_stack),
    "3x3 kernels, rescaled as in AOL": Kind(_overlapping, _by_aol),
    "the default, with Cholesky factors": Kind(parametrise=_by_cholesky),
    "the default, with ReLU": Kind(leak=0.0),
    "the default, with the absolute value of every channel": Kind(leak=-1.0),
    "the default, with Adam": Kind(optimizer="adam"),
}


def _network(kind: Kind, shape: tuple[int, ...], usual: Callable[[Stack], Stack]) -> keras.Model:
    keras.utils.set_random_seed(0)
    stack = (kind.stack or usual)(Stack(shape)).with_head(10)
    network = keras.Sequential([keras.Input(shape), keras.layers.Rescaling(2.0, -1.0), *stack])
    for weight in network.weights:
        if weight.name == "alpha" and kind.leak is not None:
            weight.assign(np.full(weight.shape, kind.leak))
        elif (
            is_orthonormal(weight) and weight.shape[0] == 3
        ):  # AOL needs a start near the identity.
            weight.assign(np.pad(np.eye(weight.shape[2])[None, None], [(1, 1)] * 2 + [(0, 0)] * 2))
    return network


def _train(network: keras.Model, kind: Kind, x: np.ndarray, y: np.ndarray, leash: float) -> float:
    """Returns the seconds of a step."""
    weights, shape = network.trainable_weights, x.shape[1:]
    kernels = list(filter(is_orthonormal, weights))
    optimizer = OPTIMIZERS[kind.optimizer](scheduled(0.008, "one_cycle", _STEPS))
    optimizer.build(weights)

    def mapped() -> list[tuple[keras.Variable, tf.Tensor]]:
        return [(w, kind.parametrise(w.value)) for w in kernels] if kind.parametrise else []

    @tf.function(autograph=False)
    def step(x: tf.Tensor, y: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            with keras.StatelessScope(mapped()), fast_layers(network):
                logits = network(x)
            phi, _ = phi_bound(logits, margin_constants(network, False, shape), _GAMMA, leash)
            loss = tf.reduce_mean(label_entry(phi, y))
        pairs = zip(tape.gradient(loss, weights), weights, strict=True)
        turns = kind.parametrise is None
        optimizer.apply([tangent(g, w) if turns and is_orthonormal(w) else g for g, w in pairs])
        for kernel in kernels * turns:
            kernel.assign(retracted(kernel))

    seconds = []
    for rows in np.random.default_rng(0).integers(len(x), size=(_STEPS, _BATCH)):
        started = time.perf_counter()
        step(x[rows], y[rows])
        seconds.append(time.perf_counter() - started)
    for kernel, value in mapped():
        kernel.assign(value)
    return float(np.median(seconds))


def _cells(kind: Kind, name: str) -> tuple[str, str]:
    radius, leash, usual = _SETS[name]
    with np.load(Path(os.environ["ROBUSTLAB_TEST_DATA"], f"{name}.npz")) as arrays:
        x, y = arrays["x_train"] / np.float32(255), arrays["y_train"].ravel().astype(np.int32)
    x = x.reshape(*x.shape[:3], -1)
    network = _network(kind, x.shape[1:], usual)
    seconds = _train(network, kind, x[:-_HELD_OUT], y[:-_HELD_OUT], leash)
    x, y = x[-_HELD_OUT:], y[-_HELD_OUT:]
    if not all(np.isfinite(weight).all() for weight in network.get_weights()):
        return "diverged", f"{1000 * seconds:.0f}"
    wrong = network.predict(x, _BATCH, verbose=0).argmax(axis=1) != y
    unproved = ~robustlab.certify(network, x, y, radius, "l2", certificate="lipschitz")
    return f"{100 * wrong.mean():.1f} / {100 * unproved.mean():.1f}", f"{1000 * seconds:.0f}"


if __name__ == "__main__":
    print(f"Clean / certified error in %, after {_STEPS} steps of {_BATCH} rows, on {hardware()}")
    print_header("Layers", "MNIST at 1", "ms a step", "CIFAR-10 at 36/255", "ms a step")
    for title, kind in _KINDS.items():
        print_row(title, *(cell for name in _SETS for cell in _cells(kind, name)))
