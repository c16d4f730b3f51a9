"""The default attack on the published networks, beside the truth.

python -m benchmarks.strong_attack [NETWORK ...]
"""

import sys

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, print_header, print_row


def main(*names: str) -> None:
    print(hardware())
    print_header("Network", "epsilon", "Found", "Truth", "Seconds", "Checks passed")
    x, y = published.mnist()
    for name in names or published.NETWORKS:
        epsilon = published.NETWORKS[name].epsilon
        report = robustlab.evaluate(published.network(name), x, y, norm="linf", epsilon=epsilon)
        passed = sum(check["status"] == "pass" for check in report.checks)
        print_row(
            name,
            epsilon,
            f"{report.results[0]['robust_error']:.2%}",
            published.truth(name),
            round(report.models[0]["seconds"]),
            f"{passed} of {len(report.checks)}",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
