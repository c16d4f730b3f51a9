"""Runs work in a process of its own: its memory comes back, and its death harms nobody else."""

import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from flags.console import RunStopped
from flags.errors import InputError
from models.devices import prepare_devices

T = TypeVar("T")

# Unpickling loads TensorFlow, which is much quicker without the garbage collector.
_START = """
import gc, pickle, sys
gc.disable()
work, *arguments = pickle.load(sys.stdin.buffer)
gc.freeze()
gc.enable()
work(*arguments)
"""


_running: set[subprocess.Popen[bytes]] = set()


class Crashed(RunStopped):
    """The process met an error that nobody foresaw."""


class Killed(RunStopped):
    """The process was ended by a signal, perhaps for want of memory."""


def run_isolated(work: Callable[..., T], *arguments: Any, slot: int = 0, slots: int = 1) -> T:
    """`work(*arguments)`, on share number `slot` of the machine's `slots` equal shares."""
    environment = os.environ | _share(slot, slots) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        answer = Path(scratch) / "answer"
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        ) as process:
            assert process.stdin
            process.stdin.write(pickle.dumps((_serve, work, arguments, answer)))
            process.stdin.flush()
            _running.add(process)
            status = process.wait()
            _running.remove(process)
        if status < 0:
            raise Killed(
                f"A run was killed by signal {-status}. If memory ran out, use fewer --workers."
            )
        if not answer.exists():
            output.seek(0)
            last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Crashed(f"A run's process failed: {last}")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def stop_all() -> None:
    """Tells the processes that are still at work to save and leave."""
    for process in list(_running):
        process.terminate()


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
    if slots == 1:
        return {}
    threads = str(max((os.cpu_count() or 1) // slots, 1))
    names = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"
    share = {name: os.environ.get(name, threads) for name in names}
    if gpus := len(tf.config.list_physical_devices("GPU")):
        numbers = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        share["CUDA_VISIBLE_DEVICES"] = numbers.split(",")[slot % gpus]
    return share


def _serve(work: Callable[..., Any], arguments: tuple[Any, ...], answer: Path) -> None:
    threading.Thread(target=_leave_with_the_parent, daemon=True).start()
    prepare_devices()
    try:
        result = work(*arguments)
    except (InputError, RunStopped) as error:
        result = error
    answer.write_bytes(pickle.dumps(result))


def _leave_with_the_parent() -> None:
    """The pipe closes however the parent ends. On SIGTERM a run saves before it leaves."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
