"""Spreads examples over the cores, in processes that load NumPy but no TensorFlow."""

import concurrent.futures
import itertools
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator

import loky

from certificates.ladder import Ladder, Outcome, Task

_PATIENCE = 1.0  # Seconds of work, below which starting processes does not pay.
_SECONDS_AT_ONCE, _MOST_AT_ONCE = 0.1, 64
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_ladder: Ladder


def cores() -> int:
    """Those that this process may use."""
    return loky.cpu_count()


def climb(
    ladder: Ladder, rung: str, tasks: Iterable[tuple[int, Task]]
) -> Iterator[tuple[int, Outcome]]:
    """Calls the ladder's method `rung` on each numbered task. Outcomes come as they are ready."""
    tasks, started = iter(tasks), time.monotonic()
    for done, (number, task) in enumerate(tasks):
        is_long = time.monotonic() - started + task.seconds * (rung == "search") > _PATIENCE
        if is_long and cores() > 1:
            pace = (time.monotonic() - started) / done if done and rung != "search" else 1.0
            at_once = min(max(int(_SECONDS_AT_ONCE / pace), 1), _MOST_AT_ONCE)
            yield from _in_processes(
                ladder, rung, itertools.chain([(number, task)], tasks), at_once
            )
            return
        yield number, getattr(ladder, rung)(task)


def _in_processes(
    ladder: Ladder, rung: str, tasks: Iterator[tuple[int, Task]], at_once: int
) -> Iterator[tuple[int, Outcome]]:
    pool = loky.ProcessPoolExecutor(
        cores(), initializer=_start, initargs=(ladder, os.getpid()), env=_ONE_THREAD
    )
    pieces = iter(lambda: list(itertools.islice(tasks, at_once)), [])
    running = set[concurrent.futures.Future[list[tuple[int, Outcome]]]]()
    try:
        while True:
            more = itertools.islice(pieces, 2 * cores() - len(running))
            running |= {pool.submit(_work, rung, piece) for piece in more}
            if not running:
                return
            ready, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for future in ready:
                yield from future.result()
    finally:
        pool.shutdown(kill_workers=bool(running))


def _start(ladder: Ladder, parent: int) -> None:
    def leave_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    global _ladder
    _ladder = ladder
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=leave_with_the_parent, daemon=True).start()


def _work(rung: str, tasks: list[tuple[int, Task]]) -> list[tuple[int, Outcome]]:
    return [(number, getattr(_ladder, rung)(task)) for number, task in tasks]
