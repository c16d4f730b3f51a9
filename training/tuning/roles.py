"""Who runs the trials: threads of this process, or Keras Tuner's chief and workers."""

import os
import socket
import time
from collections.abc import Callable
from pathlib import Path

import keras_tuner

from core.errors import InputError, RunStopped
from core.progress import log, progress_bar
from core.workers import in_background
from flags.tuning import TuneConfig
from training.tuning.heartbeats import CHIEF, Heartbeats
from training.tuning.oracles import DurableOracle
from training.tuning.space import SearchSpace
from training.tuning.tuner import Tuner
from training.workers import CALLS_PER_PROCESS, training_pool

_ID, _HOST, _PORT = "KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT"


class Role:
    """Attributes:
    kind: "alone", or "chief" or "worker" as KERASTUNER_TUNER_ID says.
    """

    def __init__(
        self, oracle: DurableOracle, space: SearchSpace, folder: Path, config: TuneConfig
    ) -> None:
        self._oracle, self._space, self._folder, self._config = oracle, space, folder, config
        self._name, self._beats = os.environ.get(_ID), Heartbeats(folder, config.worker_timeout)
        self.kind = "alone" if not self._name else CHIEF if CHIEF in self._name else "worker"
        if self._name:
            os.environ.setdefault(_HOST, "127.0.0.1")
            os.environ.setdefault(_PORT, "8000")
        elif _HOST in os.environ:
            raise InputError(f"{_HOST} is set. Set {_ID} too: chief, or a name for this worker.")

    def lead(self) -> None:
        """Returns when no trial is left. A chief runs those that its lost workers leave."""
        if self.kind != CHIEF:
            self._work(lambda: None)
            return
        with self._beats.beating(CHIEF):
            self._serve()
            host = os.environ.pop(_HOST)  # Without it, new tuners use the oracle directly.
            try:
                self._work(self._release_the_lost)
                while len(self._oracle.end_order) < len(self._oracle.start_order):
                    self._work(self._release_the_lost)
            finally:
                os.environ[_HOST] = host

    def wait_for(self, file: Path) -> bool:
        """Whether the chief makes this file in time."""
        while not file.exists() and not self._beats.is_lost(CHIEF):
            time.sleep(0.2)
        return file.exists()

    def follow(self, is_over: Callable[[], bool]) -> None:
        def watch() -> bool:
            if self._beats.is_lost(CHIEF) and not is_over():
                raise RunStopped("The chief is silent. Start it, and then this worker again.")
            return is_over()

        with self._beats.beating(self._name or ""):
            self._work(watch)

    def _serve(self) -> None:
        host, port = os.environ[_HOST], os.environ[_PORT]
        _check_free(host, port)
        log.info("The chief listens on %s:%s, without authentication.", host, port)
        oracle, is_known = self._oracle, False
        server = in_background(Tuner(oracle, self._space, self._folder, training_pool(1)).search)
        # A worker leaves the list when it is told that nothing is left.
        while not server.done() and (oracle.tuner_ids or not is_known) and not self._is_complete():
            is_known = is_known or bool(oracle.tuner_ids)
            self._release_the_lost()
            time.sleep(0.1)
        if server.done():
            server.result()

    def _is_complete(self) -> bool:
        return len(self._oracle.end_order) >= self._oracle.max_trials

    def _release_the_lost(self) -> None:
        for worker in list(self._oracle.tuner_ids):
            if CHIEF not in worker and self._beats.is_lost(worker.rpartition(".")[0]):
                log.warning("The worker %s is lost. Another will finish its trial.", worker)
                self._oracle.release(worker)

    def _work(self, is_over: Callable[[], object]) -> None:
        oracle, done = self._oracle, len(self._oracle.end_order)
        with (
            progress_bar("Searching", oracle.max_trials, "trial", done) as bar,
            training_pool(self._config.workers, CALLS_PER_PROCESS) as pool,
        ):
            tuners = [
                Tuner(oracle, self._space, self._folder, pool, number, bar.update)
                for number in range(pool.size)
            ]
            try:
                list(pool.map(Tuner.search, tuners, is_over))
            except keras_tuner.errors.FatalError as error:
                raise (error.__cause__ or error) from None
            except Exception:
                if not is_over():  # A chief that has finished answers no more.
                    raise


def _check_free(host: str, port: str) -> None:
    """gRPC would share a port with another search's chief, and split the workers between them."""
    try:
        socket.create_server((host, int(port))).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"The chief cannot listen on {host}:{port}: {error}. Check {_HOST} and {_PORT}."
        ) from None
