"""Our attacks beside those of the Adversarial Robustness Toolbox, on the same images in one run.

python -m benchmarks.peers.art_attacks
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from art.attacks.evasion import AutoProjectedGradientDescent, ProjectedGradientDescent
from art.estimators.classification import TensorFlowV2Classifier

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, print_header

_NETWORK, _EPSILON, _EXAMPLES, _SEEDS = "salman_LPD_MLP_B_0.1", 0.1, 1000, 3


def art_classifier(network: keras.Model, **options: Any) -> TensorFlowV2Classifier:
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    shape, classes = network.input_shape[1:], network.output_shape[-1]
    return TensorFlowV2Classifier(network, classes, shape, loss, clip_values=(0, 1), **options)


def main() -> None:
    x, y = (part[:_EXAMPLES] for part in published.mnist())
    network = published.network(_NETWORK)
    common = {
        "estimator": art_classifier(network),
        "eps": _EPSILON,
        "batch_size": 250,
        "verbose": False,
    }

    def art_apgd(loss: str) -> Callable[[], np.ndarray]:
        attack = AutoProjectedGradientDescent(
            eps_step=2 * _EPSILON, max_iter=100, nb_random_init=1, loss_type=loss, **common
        )
        return functools.partial(attack.generate, x, np.eye(10, dtype=np.float32)[y])

    def run(attack: Callable[[], np.ndarray], seed: int = 0) -> tuple[np.ndarray, float]:
        keras.utils.set_random_seed(seed)
        started = time.perf_counter()
        z = attack()
        assert np.abs(z - x).max() <= _EPSILON + 1e-6
        return np.argmax(network(z), axis=1) != y, time.perf_counter() - started

    print(f"{hardware()}; the first {_EXAMPLES:,} test images, {_NETWORK} at l-inf {_EPSILON}\n")
    print_header("Attack", "Error", "Seconds")
    first, second = (run(art_apgd(loss)) for loss in ("cross_entropy", "difference_logits_ratio"))
    print(f"| ART APGD-CE | {first[0].mean():.1%} | {first[1]:.1f} |")
    either = np.mean(first[0] | second[0])
    print(f"| ART APGD-CE + APGD-DLR | {either:.1%} | {first[1] + second[1]:.1f} |", flush=True)
    wrong, seconds = run(lambda: robustlab.strong_attack(network, x, y, _EPSILON))
    print(f"| robustlab strong | {wrong.mean():.1%} | {seconds:.1f} |")

    art_pgd = ProjectedGradientDescent(
        eps_step=_EPSILON / 10, max_iter=40, num_random_init=1, **common
    )
    pairs: dict[str, tuple[Callable[[], np.ndarray], Callable[..., np.ndarray]]] = {
        "PGD, 40 steps of 0.01": (
            functools.partial(art_pgd.generate, x, y),
            functools.partial(robustlab.pgd, network, x, y, _EPSILON, step_size=0.1),
        ),
        "APGD-CE, 100 steps": (
            art_apgd("cross_entropy"),
            functools.partial(robustlab.apgd, network, x, y, _EPSILON, loss="cross_entropy"),
        ),
    }
    print_header(f"Mean of {_SEEDS} seeds", "ART", "Seconds", "robustlab", "Seconds")
    for name, (theirs, ours) in pairs.items():
        sides = (
            [run(theirs, seed) for seed in range(_SEEDS)],
            [run(functools.partial(ours, seed=seed)) for seed in range(_SEEDS)],
        )
        cells = (
            f"{np.mean([r[0] for r in runs]):.2%} | {np.mean([r[1] for r in runs]):.1f}"
            for runs in sides
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
