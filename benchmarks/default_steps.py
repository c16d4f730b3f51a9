"""The step of each default network, beside the time that its multiplications need at the least.

python -m benchmarks.default_steps
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks import published
from benchmarks.timing import hardware, interleaved_medians, print_header, print_row
from graph.nodes import Linear
from graph.reading import read_graph
from models.networks.lipschitz.orthonormal import is_orthonormal
from training.plan import make_plan
from training.request import RunRequest
from training.student.assembly import make_sampler, make_stream
from training.student.run import new_state

_CASES: list[tuple[str, dict[str, Any]]] = [
    ("mnist.npz", {"labels": 1000, "warmup_steps": 100}),
    ("cifar10_part.npz", {"labels": 4000, "warmup_steps": 100}),
    ("mnist.npz", {"network": "lipschitz"}),
    ("cifar10_part.npz", {"network": "lipschitz"}),
    ("own/pendigits.csv", {"label_column": "label"}),
]
_ROUNDS, _SIDE = 12, 1024


def _planned_step(file: str, flags: dict[str, Any]) -> tuple[str, Callable[[int], Any], float]:
    """The preset's name, its step, and the multiplications in that."""
    plan = make_plan(RunRequest.of(dataset=published.data_folder() / file, **flags))
    method = new_state(plan).method
    sampler = make_sampler(plan, method)
    batches = iter(make_stream(plan, sampler))
    advance = tf.function(lambda batches: method.train_step(next(batches)), autograph=False)
    for _ in range(2 * plan.settings.warmup_steps or _ROUNDS):
        method.reset_metrics()
        logs = advance(batches)
    labeled, unlabeled = sampler.sizes.values()
    # The weights' gradient takes three passes, each ascent step two, and the steering one.
    attacked = unlabeled * float(logs.get("counted", 1)) * float(logs.get("ascents", 1))
    passes = (3 + 2 * method.ascent_steps) * (labeled + attacked)
    passes += (labeled + unlabeled) * ("counted" in logs)
    nodes = read_graph(method.network, plan.dataset.input_shape).nodes
    one_pass = sum(_products(node) for node in nodes if isinstance(node, Linear))
    products = passes * one_pass + _of_the_optimizer(method.network)
    return plan.choices.preset.name, lambda _: advance(batches)["loss"].numpy(), products


def _products(node: Linear) -> float:
    """A shift or a pooling is a matrix in the graph, and multiplies nothing in the network."""
    return node.size * node.fan_in if node.fan_in > 9 else 0


def _of_the_optimizer(network: keras.Model) -> float:
    total = 0
    for kernel in [w for w in network.trainable_weights if w.ndim > 1][:-1]:
        short, long = sorted([int(np.prod(kernel.shape[:-1])), kernel.shape[-1]])
        total += (6 if is_orthonormal(kernel) else 2) * long * short**2 + 9 * short**3
    return total


def main() -> None:
    square = tf.random.normal((_SIDE, _SIDE))
    product = functools.partial(tf.matmul, square, square)
    print(hardware())
    print_header("Preset", "ms", "Floor, ms", "Ratio", "GFLOP/s of the floor")
    for file, flags in _CASES:
        name, step, products = _planned_step(file, flags)
        times = interleaved_medians({"step": step, "product": lambda _: product().numpy()}, _ROUNDS)
        rate = _SIDE**3 / times["product"]
        ms, floor = 1000 * times["step"], 1000 * products / rate
        print_row(f"`{name}`", f"{ms:.1f}", f"{floor:.1f}", f"{ms / floor:.1f}", round(rate / 5e8))


if __name__ == "__main__":
    main()
