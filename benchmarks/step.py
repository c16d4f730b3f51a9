"""Times the SSDRL step beside plain PyTorch and the FLOP floor, and measures what skipping costs.

    TF_ENABLE_ONEDNN_OPTS=0 python -m benchmarks.step [RUN_FOLDER]      and again with 1

The first call trains the supplement's MNIST network into the run folder.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import robustlab
from benchmarks.timing import hardware, interleaved_medians, print_header, seconds_of
from benchmarks.torch_ssdrl import TorchSSDRL
from flags.run_request import RunRequest
from training.assembly import make_sampler, make_stream
from training.hooks import make_method
from training.plan import make_plan

_RUN: dict[str, Any] = {
    "method": "fast_ssdrl",
    "network": "mnist_cnn",
    "input_space": "signed",
    "gamma": 0.5,
    "ascent_steps": 2,
    "steps": 2000,
    "batch_size": 64,
    "learning_rate": 0.004,
    "warmup_steps": 200,
    "shift": 0,
}
_BATCHES = 12
# Multiply-adds of one pass of one image: three convolutions, and the dense layer.
_PASS_FLOPS = 2 * (14**2 * 16 * 64 + (7**2 + 4**2) * 16 * 64 * 64 + 640)
_PASSES = 5 * 2 + 3  # Each ascent step goes forward and back; the weights' gradient takes three.


def main(folder: str = "runs/benchmark-step") -> None:
    run = robustlab.train(**_RUN, out=folder)
    network = keras.saving.load_model(run / "model.keras").layers[-1]
    plan = make_plan(RunRequest.of(**_RUN))
    stream = make_stream(plan, make_sampler(plan, make_method(plan)), first_step=_RUN["steps"])
    batches = list(stream.take(_BATCHES).as_numpy_iterator())
    test = plan.split.test
    error = np.mean(network.predict(plan.inputs(test), verbose=0).argmax(1) != plan.dataset.y[test])
    print(f"{hardware()}, TF_ENABLE_ONEDNN_OPTS={os.environ.get('TF_ENABLE_ONEDNN_OPTS')}")
    print(f"The network's test error is {error:.2%}.\n")
    ascents = _print_skipping(network, batches)
    _print_times(network, batches, ascents)


def _method(
    kind: type[robustlab.Method], network: keras.Model, optimizer: Any, **options: Any
) -> Any:
    twin = keras.models.clone_model(network)
    twin.set_weights(network.get_weights())
    method = kind(twin, bounds=(-1.0, 1.0), **options)
    method.compile(optimizer)
    return method


def _print_skipping(network: keras.Model, batches: list[Any]) -> float:
    """Returns the ascents for each unlabelled row at the default tolerance."""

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
    return cases["label_tolerance=0.01"][1]


def _print_times(network: keras.Model, batches: list[Any], ascents: float) -> None:
    def ours(kind: type[robustlab.Method]) -> Callable[[int], object]:
        method = _method(kind, network, keras.optimizers.Adam(0.0))
        return lambda i: method.train_on_batch(*batches[i % _BATCHES], return_dict=True)["loss"]

    def theirs(fast: bool) -> Callable[[int], object]:
        model = TorchSSDRL(network.get_weights(), fast)
        return lambda i: model.step(*batches[i % _BATCHES])

    steps = {
        "PyTorch SSDRL, every label": (theirs(fast=False), 10.0),
        "PyTorch F-SSDRL": (theirs(fast=True), 1.0),
        "robustlab ssdrl": (ours(robustlab.SSDRL), ascents),
        "robustlab fast_ssdrl": (ours(robustlab.FastSSDRL), 1.0),
    }
    times = interleaved_medians({name: step for name, (step, _) in steps.items()}, _BATCHES)
    square = tf.random.normal((2048, 2048))
    peak = 2 * 2048**3 / min(seconds_of(lambda: (square @ square).numpy()) for _ in range(8))
    print_header("Step", "ms", f"FLOP floor at {peak / 1e9:.0f} GFLOP/s, ms", "Loss of one batch")
    for name, (step, labels) in steps.items():
        floor = 64 * (1 + labels) * _PASSES * _PASS_FLOPS / peak
        print(f"| {name} | {1000 * times[name]:.0f} | {1000 * floor:.0f} | {step(0):.3f} |")
    torch_full, _, full, fast = times.values()
    print(
        f"\nssdrl is {torch_full / full:.1f} times as fast as PyTorch's, and costs "
        f"{full / fast:.2f} times fast_ssdrl."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
