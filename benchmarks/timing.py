"""What the benchmarks share."""

import platform
import resource
import time
from collections.abc import Callable
from pathlib import Path

import loky
import numpy as np


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{loky.cpu_count()} cores of {names[0] if names else platform.processor()}"


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def interleaved_medians(steps: dict[str, Callable[[int], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each step. They take turns, so a busy moment slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for number in range(rounds + 2):
        for name, step in steps.items():
            time.sleep(0.05)  # Lets the other library's threads stop spinning.
            started = time.perf_counter()
            step(number)
            times[name].append(time.perf_counter() - started)
    return {name: float(np.median(values[2:])) for name, values in times.items()}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_header(*titles: str) -> None:
    """Starts a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
