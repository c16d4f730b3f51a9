"""The certificates on the published networks, beside the truth.

python -m benchmarks.certificates [NETWORK ...]
"""

import sys
import time

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, print_header


def main(*names: str) -> None:
    x, y = published.mnist()
    print(hardware())
    print_header("Network", "epsilon", "Certificate", "Certified error", "Truth", "Seconds")
    for name in names or published.NETWORKS:
        network, epsilon = published.network(name), published.NETWORKS[name].epsilon
        for certificate in (
            ("sdp", "lemma_1", "crown", None) if name == "raghunathan_sdpnn" else ("crown",)
        ):
            started = time.perf_counter()
            error = 1 - robustlab.certify(network, x, y, epsilon, certificate=certificate).mean()
            cells = (
                name,
                epsilon,
                certificate or "combined",
                f"{error:.2%}",
                published.truth(name),
                f"{time.perf_counter() - started:.0f}",
            )
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
