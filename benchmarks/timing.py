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
    cores = loky.cpu_count()
    return f"{cores} core{'s' * (cores > 1)} of {names[0] if names else platform.processor()}"


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def interleaved_medians(steps: dict[str, Callable[[int], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each step. They take turns, so a busy moment slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for number in range(rounds + 1):
        for name, step in steps.items():
            # Untimed: the other library's threads stop spinning, and no core falls asleep.
            step(number)
            started = time.perf_counter()
            step(number)
            times[name].append(time.perf_counter() - started)
    return {name: float(np.median(values[1:])) for name, values in times.items()}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_header(*titles: str) -> None:
    """Starts a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
