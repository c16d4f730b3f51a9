"""The one pool of worker processes. Searches, grids of experiments and the verifier all use it."""

import collections
import concurrent.futures
import contextlib
import itertools
import math
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import loky

from core.errors import InputError, RunStopped

T = TypeVar("T")
R = TypeVar("R")

# loky would replace a process that has grown by 300 MB, with one that never ran `start`.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


class Crashed(RunStopped):
    """The process met an error that nobody foresaw."""


class Killed(RunStopped):
    """The process was ended from outside, perhaps for want of memory."""


class Pool:
    """One worker for each set of environment variables. Leaving its `with` block stops them all.

    Args:
        start: runs first in each new process.
        calls: how many a process serves, before a new one gives its memory back.
    """

    def __init__(
        self,
        environments: Sequence[Mapping[str, str]],
        start: Callable[[], object],
        calls: float = math.inf,
    ) -> None:
        self.size, self._start, self._calls = len(environments), start, calls
        self._served = collections.Counter[int]()
        self._idle = queue.SimpleQueue[Mapping[str, str]]()
        self._processes: dict[int, tuple[Any, int]] = {}  # By the id of their environment.
        self.is_closed = False
        for environment in environments:
            self._idle.put(dict(environment))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """On SIGTERM a run saves before it leaves."""
        self.is_closed = True
        for executor, process in list(self._processes.values()):
            if self._idle.qsize() == self.size:
                executor.shutdown()
            else:
                with contextlib.suppress(OSError):
                    os.kill(process, signal.SIGTERM)

    def run(self, work: Callable[..., R], *arguments: Any) -> R:
        """`work(*arguments)` in the next worker that is free. Any thread may call this."""
        environment = self._idle.get()
        self._served[key := id(environment)] += 1
        try:
            if self.is_closed:
                raise RunStopped("The work was stopped.")
            return self._executor(environment).submit(work, *arguments).result()
        except (InputError, RunStopped):
            raise
        except loky.process_executor.TerminatedWorkerError:
            self._retire(key)
            raise Killed("A worker was killed. If memory ran out, use fewer --workers.") from None
        except Exception as error:
            raise Crashed(f"A worker failed: {type(error).__name__}: {error}") from error
        finally:
            if self._served[key] >= self._calls:
                self._retire(key)
            self._idle.put(environment)

    def map(
        self, work: Callable[[T], R], tasks: Iterable[T], is_over: Callable[[], object] = bool
    ) -> Iterator[R]:
        """Results as they are ready. `work` runs in a thread here, and may call `run`."""
        tasks, running = iter(tasks), set[concurrent.futures.Future[R]]()
        while not is_over():
            more = itertools.islice(tasks, self.size - len(running))
            if not (running := running | {in_background(work, task) for task in more}):
                return
            ready, running = concurrent.futures.wait(running, 0.5, "FIRST_COMPLETED")
            yield from (future.result() for future in ready)

    def _retire(self, key: int) -> None:
        self._served[key] = 0
        if key in self._processes:
            self._processes.pop(key)[0].shutdown()

    def _executor(self, environment: Mapping[str, str]) -> Any:
        if id(environment) not in self._processes:
            executor = loky.ProcessPoolExecutor(1, env={**environment, **_NO_RESTARTS})
            process = executor.submit(_begin, os.getpid()).result()
            self._processes[id(environment)] = executor, process
            executor.submit(self._start).result()
        return self._processes[id(environment)][0]


def cores() -> int:
    """Those that this process may use."""
    return loky.cpu_count()


def in_background(work: Callable[..., R], *arguments: Any) -> concurrent.futures.Future[R]:
    """Unlike an executor's thread, this one does not keep an interrupted process alive."""
    future = concurrent.futures.Future[R]()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _begin(parent: int) -> int:
    def leave_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        while True:  # On the first SIGTERM a run saves, and the next ends the process.
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(5)

    threading.Thread(target=leave_with_the_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    for screen in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), screen)
    return os.getpid()
