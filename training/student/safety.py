"""The callbacks that keep a run from being lost."""

import math
import signal
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

import keras
import numpy as np

from core.errors import RunStopped
from storage.checkpoints import save_checkpoint
from training.student.state import RunState


class StopIfNotFinite(keras.callbacks.Callback):
    """Comes first among the callbacks, so that nothing bad is validated or saved."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise _diverged("The loss", epoch)
        check_weights(self.model, epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise _diverged("The loss", batch)


class Diverged(RunStopped):
    """A loss or a weight stopped being finite. `what` says which and when, without advice."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what

    def __str__(self) -> str:
        return (
            f"{self.what} The likely cause is too high a --learning_rate; else too strong an "
            "adversary (a small --gamma, --kappa above 1) or --precision=float16. Nothing was "
            "exported, and the last good checkpoint, if any, is kept."
        )


def check_weights(model: keras.Model, step: int) -> None:
    for variable in [*model.weights, *model.optimizer.variables]:
        if not np.isfinite(variable.numpy()).all():
            raise _diverged(f"The variable {variable.path}", step)


def _diverged(what: str, step: int) -> Diverged:
    return Diverged(f"{what} stopped being finite by step {step}.")


class Checkpoints(keras.callbacks.Callback):
    """Saves by the clock, at the last step, and before leaving on SIGINT or SIGTERM."""

    def __init__(self, state: RunState, folder: Path, seconds: float, last_step: int) -> None:
        super().__init__()
        self._state = state
        self._folder = folder
        self._seconds = seconds
        self._last_step = last_step
        self._saved_at = time.monotonic()
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }

    def on_train_end(self, logs: Any = None) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._state.step = batch
        is_due = time.monotonic() - self._saved_at >= self._seconds
        if is_due or self._signal or batch == self._last_step:
            self._save()
        if self._signal:
            raise RunStopped(
                f"Stopped and saved at step {batch}. The same command goes on from there.",
                status=128 + self._signal,
            )

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._signal = number
        self.on_train_end()  # A second signal acts at once.

    def _save(self) -> None:
        check_weights(self.model, self._state.step)
        save_checkpoint(self._folder, self._state.checkpoint())
        self._saved_at = time.monotonic()
