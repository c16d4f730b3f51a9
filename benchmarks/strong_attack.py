"""The default attack on the published networks, beside the truth.

python -m benchmarks.strong_attack [NETWORK ...]
"""

import sys

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, print_header

# Zhang et al. (2019). No proof reaches it, so it stands beside Croce and Hein's attack.
_TRADES, _TRADES_EPSILON, _TRADES_EXAMPLES = "mnist_trades", 0.3, 500


def main(*names: str) -> None:
    print(hardware())
    print_header("Network", "epsilon", "Found", "Truth", "Seconds", "Checks passed")
    for name in names or [*published.NETWORKS, _TRADES]:
        x, y = published.mnist()
        if name == _TRADES:
            x, y, epsilon = x[:_TRADES_EXAMPLES], y[:_TRADES_EXAMPLES], _TRADES_EPSILON
            truth = "AutoAttack finds 7.19% of all 10,000"
        else:
            epsilon, truth = published.NETWORKS[name].epsilon, published.truth(name)
        report = robustlab.evaluate(published.network(name), x, y, norm="linf", epsilon=epsilon)
        passed = sum(check["status"] == "pass" for check in report.checks)
        print(
            f"| {name} | {epsilon} | {report.results[0]['robust_error']:.2%} | "
            f"{truth} "
            f"| {report.models[0]['seconds']:.0f} | {passed} of {len(report.checks)} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
