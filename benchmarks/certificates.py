"""The verifier on published networks, through `evaluate`, and an exact MILP beside it.

python -m benchmarks.certificates [CASE ...]     CASE is NETWORK, NETWORK:SECONDS, crown or milp
"""

import sys
import time
from typing import Any

import keras
import numpy as np

import robustlab
from benchmarks import milp, published
from benchmarks.timing import hardware, print_header

# The radius, how many examples, and the seconds for each.
CASES = {
    "wong_kolter_cnn": (0.1, 10_000, 60),
    "salman_LPD_MLP_B_0.1": (0.1, 10_000, 60),
    "salman_ADV_MLP_B_0.1": (0.1, 500, 10),
    "mnist_cnn_a_adv": (0.3, 200, 60),
    "mnist_eran_6x100": (0.026, 100, 60),
    "cifar_resnet_2b": (2 / 255, 100, 30),
    "cifar_eran_sigmoid": (2 / 255, 100, 10),
}
_AGAINST_THE_MILP = {"salman_LPD_MLP_B_0.1": 200}


def load(name: str) -> tuple[keras.Model, np.ndarray, np.ndarray]:
    if name in published.NETWORKS:
        return published.network(name), *published.mnist()
    files = {"mnist_cnn_a_adv": "networks/mnist_cnn_a_200.npz", "mnist_eran_6x100": "mnist.npz"}
    with np.load(published.data_folder() / files.get(name, "cifar10_part.npz")) as arrays:
        x, y = arrays["x_test"] / np.float32(255), arrays["y_test"].ravel().astype(int)
    return published.network(name), x, y


def verify(case: str) -> None:
    name, _, budget = case.partition(":")
    (network, x, y), (epsilon, count, seconds) = load(name), CASES[name]
    seconds, started = int(budget or seconds), time.perf_counter()
    report = robustlab.evaluate(
        network, x[:count], y[:count], epsilon=epsilon, certify=True, certify_seconds=seconds
    )
    (row,) = report.results
    assert not any(check["status"] == "fail" for check in report.checks), report.checks
    shares = (f"{row[key]:.2%}" for key in ("proved", "robust_error", "undecided"))
    _print(name, f"{epsilon:.3g}", count, seconds, *shares, row["broken_by_verifier"], started)


def crown() -> None:
    (network, x, y), started = load("wong_kolter_cnn"), time.perf_counter()
    proved = robustlab.certify(network, x, y, 0.1, certificate="crown")
    _print(
        "wong_kolter_cnn, CROWN alone", 0.1, len(x), "", f"{proved.mean():.2%}", "", "", "", started
    )


def beside_the_milp() -> None:
    """HiGHS gets the rows that CROWN leaves open, with no attack first; it uses one core."""
    for name, count in _AGAINST_THE_MILP.items():
        (network, x, y), started = load(name), time.perf_counter()
        x, y, weights = x[:count], y[:count], network.get_weights()
        proved = robustlab.certify(network, x, y, 0.1, seconds=10)
        _print(f"{name}, ours", 0.1, count, 10, f"{proved.mean():.2%}", "", "", "", started)
        started, proved = time.perf_counter(), robustlab.certify(network, x, y, 0.1, seconds=0)
        found = [
            True if done else _decide(weights, *row)
            for done, *row in zip(proved, x, y, strict=True)
        ]
        shares = (f"{found.count(answer) / count:.2%}" for answer in (True, False, None))
        _print(f"{name}, HiGHS", 0.1, count, 10, *shares, "", started)


def _decide(weights: list[np.ndarray], x: np.ndarray, label: int) -> bool | None:
    deadline = time.perf_counter() + 10
    answers = []
    for rival in set(range(10)) - {label}:
        answers.append(milp.decide(weights, x, label, rival, 0.1, deadline - time.perf_counter()))
        if answers[-1] is False:
            return False
    return None if None in answers else True


def _print(*cells: Any) -> None:
    *others, started = cells
    print(f"| {' | '.join(map(str, others))} | {time.perf_counter() - started:.0f} |", flush=True)


def main(*names: str) -> None:
    print(hardware())
    print_header(
        "Network",
        "Radius",
        "Examples",
        "Budget",
        "Proved",
        "Broken",
        "Undecided",
        "Finds",
        "Seconds",
    )
    special = {"crown": crown, "milp": beside_the_milp}
    for name in names or (*CASES, *special):
        special[name]() if name in special else verify(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
