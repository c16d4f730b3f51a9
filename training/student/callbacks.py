"""The callbacks that watch a run: weight averaging, validation, the history, the progress bar."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.progress import log, progress_bar
from evaluation.validation import Validator
from models.base.optimizers import WeightAverage
from storage.csv_files import write_csv
from training.diagnosis import all_broken, has_adversary, is_all_broken
from training.plan import Plan
from training.scoring import own_certificate, unproved_rows
from training.student.state import RunState

_PROVED_ROWS, _LEAST_ATTACKED, _TRAINED_PER_ATTACKED = 300, 100, 60
_EARLY, _EARLY_ROWS = 0.2, 64  # Of the steps. By then the adversary has its full strength.


class Publish(keras.callbacks.Callback):
    """Keeps the published copy at the network's weights, or at their moving average."""

    def __init__(self, state: RunState, momentum: float) -> None:
        super().__init__()
        self._average = WeightAverage(
            state.published.weights, state.method.network.weights, momentum
        )
        self._momentum, self._updated_at = momentum, state.step

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._update(epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._momentum:
            self._update(batch)

    def _update(self, step: int) -> None:
        if step > self._updated_at:
            self._average.update(step)
            self._updated_at = step


class Validate(keras.callbacks.Callback):
    """Adds the validation error, clean and under a short PGD, to the logs. It is a trend only.

    It warns once if that attack breaks every row; without validation rows, every labelled one.
    """

    def __init__(self, state: RunState, plan: Plan) -> None:
        super().__init__()
        self._state, self._plan = state, plan
        sample = plan.inputs(plan.split.labeled[:2])
        self._validator, self._has_looked = Validator(state.published, plan.threat, sample), False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        split, settings = self._plan.split, self._plan.settings
        is_due = not self._has_looked and epoch >= _EARLY * settings.steps
        self._has_looked |= is_due
        if not len(split.validation):
            if is_due and epoch < settings.steps and self._may_all_break():
                early = split.labeled[:_EARLY_ROWS]
                self._warn_if_all(self._measure(self._validator.broken, early), "labelled")
            return
        wrong = self._measure(self._validator.wrong, split.validation)
        logs["validation_error"], aim = wrong.mean().item(), "validation_pgd_error"
        if not self._plan.facts.has_ramps:  # Its proofs are quicker than an attack, and close.
            broken = self._measure(self._validator.broken, self._attacked_rows())
            logs[aim] = broken.mean().item()
            if is_due:
                self._warn_if_all(broken, "validation")
        is_for_proofs = self._state.method.is_certified or settings.proved_phi
        only = own_certificate(self._plan)
        can_prove = only or self._plan.box.is_plain
        if (is_for_proofs and can_prove and self._plan.box.can_move) or self._plan.facts.has_ramps:
            aim, rows = "validation_certified_error", split.validation[:_PROVED_ROWS]
            only = None if only == "crown" else only
            logs[aim] = (
                unproved_rows(self._plan, self._state.published, rows, 0, only).mean().item()
            )
        earlier = [row[aim] for row in self._state.history]
        if self._plan.settings.keep == "best" and logs[aim] <= min(earlier, default=1):
            self._state.best_weights = self._state.published.get_weights()

    def _attacked_rows(self) -> np.ndarray:
        """About a tenth of the work between two validations, unless they pick the weights."""
        rows, settings = self._plan.split.validation, self._plan.settings
        if settings.keep == "best":
            return rows
        batch_rows = settings.batch_size + (settings.unlabeled_batch_size or 0)
        trained = settings.validate_every * batch_rows
        return rows[: max(trained // _TRAINED_PER_ATTACKED, _LEAST_ATTACKED)]

    def _may_all_break(self) -> bool:
        """Elsewhere the usual radius is safe, and the look would cost seconds."""
        plan = self._plan
        is_beyond = plan.threat.radius > plan.usual_radius(plan.threat.norm.name)
        if plan.facts.has_ramps:
            return False
        return has_adversary(self._state.method) and (is_beyond or plan.facts.kind == "colour")

    def _warn_if_all(self, broken: np.ndarray, rows: str) -> None:
        if is_all_broken(self._state.method, broken.mean()):
            log.warning("Warning:  %s", all_broken(self._plan.threat.radius, rows))

    def _measure(self, errors: Callable[..., np.ndarray], rows: np.ndarray) -> np.ndarray:
        return np.concatenate([errors(x, y) for x, y in self._plan.blocks(rows)])


class KeepWarm(keras.callbacks.Callback):
    """Keeps the weights from just before the unlabelled term, to tell later whether it did harm."""

    def __init__(self, state: RunState, warmup_steps: int | None) -> None:
        super().__init__()
        self._state, self._step = state, warmup_steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch == self._step:
            self._state.warm_weights = self._state.method.network.get_weights()


class History(keras.callbacks.Callback):
    """Writes history.csv and TensorBoard's logs."""

    def __init__(self, state: RunState, folder: Path) -> None:
        super().__init__()
        self._state, self._folder = state, folder

    def on_train_begin(self, logs: Any = None) -> None:
        self._board = tf.summary.create_file_writer(str(self._folder / "tensorboard"))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._state.history.append({"step": epoch, **logs})
        write_history(self._folder, self._state.history)
        with self._board.as_default(step=epoch):
            for name, value in logs.items():
                tf.summary.scalar(name, value)

    def on_train_end(self, logs: Any = None) -> None:
        self._board.close()


def write_history(folder: Path, history: list[dict[str, float]]) -> None:
    """On Windows a file that is being viewed cannot be replaced. The next row tries again."""
    with contextlib.suppress(PermissionError):
        write_csv(folder / "history.csv", history)


class Progress(keras.callbacks.Callback):
    def __init__(self, steps: range, title: str = "Training") -> None:
        super().__init__()
        self._steps, self._title = steps, title

    def on_train_begin(self, logs: Any = None) -> None:
        self._bar = progress_bar(self._title, self._steps.stop, "step", self._steps.start)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        error = logs.get("validation_error")
        validation = "" if error is None else f", validation error {error:.1%}"
        self._bar.set_postfix_str(f"loss {logs['loss']:.3f}{validation}", refresh=False)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update()

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()
