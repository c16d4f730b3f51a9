"""The default attack beside ART's parts of AutoAttack, on the TRADES network of Zhang et al.

python -m benchmarks.peers.art_auto_attack
"""

import time

import keras
import numpy as np
from art.attacks.evasion import AutoProjectedGradientDescent, SquareAttack

import robustlab
from benchmarks import published
from benchmarks.peers.art_attacks import art_classifier
from benchmarks.timing import hardware, print_header, print_row

_EPSILON, _EXAMPLES = 0.3, 500


def main() -> None:
    x, y = (part[:_EXAMPLES] for part in published.mnist())
    network = published.network("mnist_trades")
    print(f"{hardware()}; the first {_EXAMPLES} test images at l-inf {_EPSILON}")
    print_header("Attack", "Error", "Seconds")
    report = robustlab.evaluate(network, x, y, norm="linf", epsilon=_EPSILON)
    ours = report.results[0]["robust_error"]
    print_row(
        "robustlab strong, with its checks", f"{ours:.1%}", round(report.models[0]["seconds"])
    )

    # The budgets are AutoAttack's, and as there each part meets only what the earlier ones left.
    common = {"estimator": art_classifier(network), "eps": _EPSILON, "verbose": False}
    apgd = common | {"eps_step": 2 * _EPSILON, "max_iter": 100, "nb_random_init": 5}
    parts = {
        "APGD-CE": AutoProjectedGradientDescent(loss_type="cross_entropy", **apgd),
        "APGD-DLR": AutoProjectedGradientDescent(loss_type="difference_logits_ratio", **apgd),
        "Square": SquareAttack(max_iter=5000, p_init=0.8, nb_restarts=1, batch_size=32, **common),
    }
    keras.utils.set_random_seed(0)
    is_right, started = np.argmax(network(x), axis=1) == y, time.perf_counter()
    for name, attack in parts.items():
        z = attack.generate(x[is_right], np.eye(10, dtype=np.float32)[y[is_right]])
        assert np.abs(z - x[is_right]).max() <= _EPSILON + 1e-6
        is_right[is_right] = np.argmax(network(z), axis=1) == y[is_right]
        seconds = round(time.perf_counter() - started)
        print_row(f"ART, up to its {name}", f"{1 - is_right.mean():.1%}", seconds)


if __name__ == "__main__":
    main()
