"""Verifies many examples: here while that is quick, and then in workers without TensorFlow."""

import functools
import itertools
import time
from collections.abc import Iterable, Iterator

import numpy as np

from certificates.verifiers import Outcome, Task, Verifiers
from core.workers import Pool, cores

_PATIENCE = 1.0  # Seconds of work, below which starting processes does not pay.
_SECONDS_AT_ONCE, _MOST_AT_ONCE = 0.2, 128
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_verifiers: Verifiers  # A worker gets them once, since they hold the whole network.


def verify(
    verifiers: Verifiers, stage: str, tasks: Iterable[tuple[int, Task]]
) -> Iterator[tuple[int, Outcome]]:
    """Runs the stage "bound" or "search" on each numbered task. Outcomes come in any order."""
    _warm_up_blas()
    tasks, started = iter(tasks), time.monotonic()
    for done, (number, task) in enumerate(tasks):
        spent = time.monotonic() - started
        if spent + task.seconds * (stage == "search") <= _PATIENCE or cores() == 1:
            yield number, getattr(verifiers, stage)(task)
            continue
        pace = spent / done if done and stage == "bound" else 1.0
        at_once = min(max(int(_SECONDS_AT_ONCE / pace), 1), _MOST_AT_ONCE)
        left = itertools.chain([(number, task)], tasks)
        pieces = iter(functools.partial(_take, left, at_once), [])
        start = functools.partial(_keep, verifiers)
        with Pool([_ONE_THREAD] * cores(), start) as pool:
            for outcomes in pool.map(functools.partial(pool.run, _work, stage), pieces):
                yield from outcomes


def _take(tasks: Iterator[tuple[int, Task]], count: int) -> list[tuple[int, Task]]:
    return list(itertools.islice(tasks, count))


def _keep(verifiers: Verifiers) -> None:
    global _verifiers
    _verifiers = verifiers
    _warm_up_blas()


@functools.cache
def _warm_up_blas() -> None:
    """Small products can run three times slower until a large one has filled OpenBLAS's buffer."""
    for dtype in (np.float32, np.float64):
        square = np.ones((512, 512), dtype)
        square @ square


def _work(stage: str, tasks: list[tuple[int, Task]]) -> list[tuple[int, Outcome]]:
    return [(number, getattr(_verifiers, stage)(task)) for number, task in tasks]
