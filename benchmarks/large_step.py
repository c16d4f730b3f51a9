"""The work of an F-SSDRL step on the SVHN network of Najafi et al., and on its narrow twin.

TF_ENABLE_ONEDNN_OPTS=1 python -m benchmarks.large_step
"""

import math
import timeit

import keras
import numpy as np

import robustlab
from benchmarks.timing import hardware, print_header, print_row
from models.networks.built_in import build_network

_ASCENTS = 5
_PASSES = 2 * _ASCENTS + 3  # An ascent step goes forward and back; the weights' gradient takes 3.
_BATCHES = {"svhn_cnn": (32, 128), "narrow_svhn_cnn": (16, 64)}


def _step(name: str, labeled: int, unlabeled: int) -> tuple[float, float]:
    """Its floating-point operations, and its seconds once it is traced."""
    network = build_network(name, (32, 32, 3), 10, center=False)
    products = sum(
        math.prod(layer.output.shape[1:-1]) * math.prod(layer.kernel.shape)
        for layer in network.layers
        if hasattr(layer, "kernel")
    )
    method = robustlab.FastSSDRL(
        network, gamma=20, ascent_steps=_ASCENTS, steer=False, batch_norm="per_pass", bounds=(-1, 1)
    )
    method.compile(keras.optimizers.Adam())
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (labeled + unlabeled, 32, 32, 3)).astype(np.float32)
    y = np.r_[random.integers(10, size=labeled), np.full(unlabeled, -1)]
    seconds = min(timeit.repeat(lambda: method.train_on_batch(x, y), number=1, repeat=2))
    return 2 * products * _PASSES * len(x), seconds


if __name__ == "__main__":
    print(hardware())
    print_header("Network", "Batch", "GFLOP", "Seconds")
    for name, batch in _BATCHES.items():
        operations, seconds = _step(name, *batch)
        print_row(name, "{} + {}".format(*batch), f"{operations / 1e9:,.0f}", f"{seconds:.2f}")
