"""Times the SSDRL step beside PyTorch's and the FLOP floor, and measures what skipping costs.

TF_ENABLE_ONEDNN_OPTS=1 python -m benchmarks.peers.step [STEP ...]  STEP is a row of its table
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import robustlab
from benchmarks import published
from benchmarks.peers.torch_ssdrl import GAMMA, TorchSSDRL
from benchmarks.timing import hardware, interleaved_medians, print_header, print_row
from models.devices import set_precision

_NETWORK = Path(__file__).parents[2] / "docs/results/paper_mnist/fast_ssdrl.keras"
_BATCHES = 12
# Multiply-adds of one pass of one image: three convolutions, and the dense layer.
_PASS_FLOPS = 2 * (14**2 * 16 * 64 + (7**2 + 4**2) * 16 * 64 * 64 + 640)
# Each ascent step goes forward and back, and the weights' gradient takes three passes.
_SSDRL_PASSES = 5 * 2 + 3
_IBP_PASSES = 2 + 3 * 3  # The attacked point, the middle and the radius.

_Step = Callable[[int], float]


def main(*names: str) -> None:
    network = keras.saving.load_model(_NETWORK).layers[-1]
    x, y = (part[: 128 * _BATCHES] for part in published.mnist("train"))
    y[::2] = -1
    x = published.signed(x)
    batches = list(zip(np.split(x, _BATCHES), np.split(y, _BATCHES), strict=True))
    print(f"{hardware()}, TF_ENABLE_ONEDNN_OPTS={os.environ.get('TF_ENABLE_ONEDNN_OPTS')}")
    if not names:
        _print_skipping(network, batches)
    _print_times(network, batches, names)


def _method(
    kind: type[robustlab.Method],
    network: keras.Model,
    optimizer: Any,
    precision: str = "float32",
    **options: Any,
) -> Any:
    twin = keras.models.clone_model(network)
    twin.set_weights(network.get_weights())
    set_precision(twin, precision)
    if kind is not robustlab.IBP:
        options = {"gamma": GAMMA, "ascent_steps": 5, "steer": False} | options
    method = kind(twin, bounds=(-1.0, 1.0), **options)
    method.compile(optimizer)
    return method


def _print_skipping(network: keras.Model, batches: list[Any]) -> None:
    def gradients(method: Any) -> tuple[np.ndarray, float]:
        found, ascents = [], []
        for x, y in batches:
            method.network.set_weights(network.get_weights())
            ascents.append(method.train_on_batch(x, y, return_dict=True).get("ascents", 1.0))
            changes = zip(network.get_weights(), method.network.get_weights(), strict=True)
            found.append(np.concatenate([(old - new).ravel() for old, new in changes]))
        return np.array(found), float(np.mean(ascents))

    sgd = keras.optimizers.SGD
    cases = {
        f"label_tolerance={tolerance}": gradients(
            _method(robustlab.SSDRL, network, sgd(1.0), label_tolerance=tolerance)
        )
        for tolerance in (0, 0.001, 0.01)
    } | {"fast_ssdrl": gradients(_method(robustlab.FastSSDRL, network, sgd(1.0)))}
    exact = cases["label_tolerance=0"][0]
    print_header("Step", "Ascents for each unlabelled row", "Error of the gradient")
    for name, (found, ascents) in cases.items():
        error = np.mean(np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1))
        print(f"| {name} | {ascents:.2f} | {error:.1%} |")


def _print_times(network: keras.Model, batches: list[Any], names: tuple[str, ...]) -> None:
    def ours(kind: type[robustlab.Method], **options: Any) -> tuple[_Step, float]:
        method = _method(kind, network, keras.optimizers.Adam(0.0), **options)
        logs = pd.DataFrame(method.train_on_batch(*b, return_dict=True) for b in batches).mean()
        rows = 64 * (1 + logs.get("ascents", logs.get("counted", 1)))
        passes = rows * (_IBP_PASSES if kind is robustlab.IBP else _SSDRL_PASSES)
        teachers = 128 * ("counted" in logs)

        def step(i: int) -> float:
            return method.train_on_batch(*batches[i % _BATCHES], return_dict=True)["loss"]

        return step, passes + teachers

    def theirs(fast: bool, compiled: bool = False) -> tuple[_Step, float]:
        model = TorchSSDRL(network.get_weights(), fast, compiled)
        rows = 64 * (2 if fast else 11)
        return lambda i: model.step(*batches[i % _BATCHES]), rows * _SSDRL_PASSES

    makers: dict[str, Callable[[], tuple[_Step, float]]] = {
        "PyTorch SSDRL, every label": lambda: theirs(fast=False),
        "PyTorch SSDRL, compiled": lambda: theirs(fast=False, compiled=True),
        "PyTorch F-SSDRL": lambda: theirs(fast=True),
        "PyTorch F-SSDRL, compiled": lambda: theirs(fast=True, compiled=True),
        "ssdrl, every label": lambda: ours(robustlab.SSDRL, label_tolerance=0),
        "ssdrl": lambda: ours(robustlab.SSDRL),
        "fast_ssdrl": lambda: ours(robustlab.FastSSDRL),
        "fast_ssdrl, steered": lambda: ours(robustlab.FastSSDRL, steer=True),
        "fast_ssdrl, bfloat16": lambda: ours(robustlab.FastSSDRL, precision="bfloat16"),
        "ibp": lambda: ours(robustlab.IBP, epsilon=0.1, ramp_steps=0),
    }
    steps = {name: makers[name]() for name in names or makers}
    square = tf.random.normal((2048, 2048))
    timed = {name: step for name, (step, _) in steps.items()}
    times = interleaved_medians(timed | {"product": lambda _: (square @ square).numpy()}, _BATCHES)
    peak = 2 * 2048**3 / times["product"]
    floor_title = f"FLOP floor at {peak / 1e9:.0f} GFLOP/s, ms"
    print_header("Step", "ms", floor_title, "Times the floor", "Loss of one batch")
    for name, (step, passes) in steps.items():
        ms, floor = 1000 * times[name], 1000 * passes * _PASS_FLOPS / peak
        print_row(name, round(ms), round(floor), f"{ms / floor:.2f}", f"{step(0):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
