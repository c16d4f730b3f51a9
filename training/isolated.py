"""Runs work in a process of its own: its memory comes back, and its death harms nobody else."""

import concurrent.futures
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import loky

from core.errors import InputError, RunStopped
from flags.console import quiet_start

T = TypeVar("T")

_running: set[int] = set()


class Crashed(RunStopped):
    """The process met an error that nobody foresaw."""


class Killed(RunStopped):
    """The process was ended from outside, perhaps for want of memory."""


def run_isolated(work: Callable[..., T], *arguments: Any, slot: int = 0, slots: int = 1) -> T:
    """`work(*arguments)`, on share number `slot` of the machine's `slots` equal shares."""
    process = 0
    try:
        with loky.ProcessPoolExecutor(1, env=_share(slot, slots)) as executor:
            _running.add(process := executor.submit(_start, os.getpid()).result())
            return executor.submit(work, *arguments).result()
    except (InputError, RunStopped):
        raise
    except loky.process_executor.TerminatedWorkerError:
        raise Killed("A run was killed. If memory ran out, use fewer --workers.") from None
    except Exception as error:
        raise Crashed(f"A run's process failed: {type(error).__name__}: {error}") from error
    finally:
        _running.discard(process)


def stop_all() -> None:
    """Tells the processes that are still at work to save and leave."""
    for process in list(_running):
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGTERM)


def in_background(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Unlike an executor's thread, this one does not keep an interrupted process alive."""
    future = concurrent.futures.Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _share(slot: int, slots: int) -> dict[str, str]:
    import tensorflow as tf  # A new process loads this file first, and TensorFlow quietly after.

    if slots == 1:
        return {}
    threads = str(max(loky.cpu_count() // slots, 1))
    names = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"
    share = {name: os.environ.get(name, threads) for name in names}
    if gpus := len(tf.config.list_physical_devices("GPU")):
        numbers = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        share["CUDA_VISIBLE_DEVICES"] = numbers.split(",")[slot % gpus]
    return share


def _start(parent: int) -> int:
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
    with quiet_start():
        from models.devices import prepare_devices

        prepare_devices()
    return os.getpid()
