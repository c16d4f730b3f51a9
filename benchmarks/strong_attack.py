"""The default attack on the published networks, beside the truth.

python -m benchmarks.strong_attack [NETWORK ...]
"""

import sys

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, print_header


def main(*names: str) -> None:
    x, y = published.mnist()
    print(hardware())
    print_header("Network", "epsilon", "Found", "Truth", "Seconds", "Checks passed")
    for name in names or published.NETWORKS:
        epsilon = published.NETWORKS[name].epsilon
        report = robustlab.evaluate(published.network(name), x, y, norm="linf", epsilon=epsilon)
        passed = sum(check["status"] == "pass" for check in report.checks)
        print(
            f"| {name} | {epsilon} | {report.results[0]['robust_error']:.2%} | "
            f"{published.truth(name)} "
            f"| {report.models[0]['seconds']:.0f} | {passed} of {len(report.checks)} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
