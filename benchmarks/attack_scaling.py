"""The default attack's time and memory against the number of examples.

python -m benchmarks.attack_scaling
"""

import multiprocessing

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, peak_megabytes, print_header, seconds_of


def measure(examples: int) -> tuple[float, float]:
    (x, y), network = published.mnist(), published.network("salman_LPD_MLP_B_0.1")
    seconds = seconds_of(lambda: robustlab.evaluate(network, x, y, epsilon=0.1, examples=examples))
    return seconds, peak_megabytes()


def main() -> None:
    print(hardware())
    print_header("Examples", "Seconds", "Peak MB, with all 10,000 loaded")
    for examples in (1_000, 3_000, 10_000):
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            seconds, peak = fresh_process.apply(measure, (examples,))
        print(f"| {examples:,} | {seconds:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
