"""A Keras Tuner that runs its trials in other processes, so that a crash ends only one."""

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner

from core.errors import InputError, RunStopped
from core.progress import log
from core.workers import Crashed, Killed, Pool
from evaluation.report.tables import setting_text
from training.tuning.hypermodel import steps_of
from training.tuning.oracles import DurableOracle
from training.tuning.space import SearchSpace
from training.tuning.trial import Trial, run_trial

_WORST = 1.0


def trial_folder(search: Path, name: str) -> Path:
    return search / "trials" / name


class Tuner(BaseTuner):
    """Under Keras Tuner's environment variables it is a chief or a worker, as any tuner is."""

    def __init__(
        self,
        oracle: DurableOracle,
        space: SearchSpace,
        folder: Path,
        pool: Pool,
        number: int = 0,
        on_done: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)
        self._space, self._folder, self._pool, self._on_done = space, folder, pool, on_done
        self._epochs = getattr(oracle, "max_epochs", 1)
        self.tuner_id: str = f"{self.tuner_id}.{number}"

    def save(self) -> None:
        """The oracle saves itself, and a tuner has no state."""

    def pre_create_trial(self) -> None:
        # The pause is for Keras Tuner's tight loop while Hyperband has nothing to give.
        time.sleep(0.2)
        if self._pool.is_closed:
            raise RunStopped("The search was stopped.")

    def run_trial(self, ticket: Any) -> dict[str, float]:
        """A failure gets the worst score, which steers the oracle away and lets Hyperband go on."""
        folder = trial_folder(self._folder, ticket.trial_id)
        try:
            trial = Trial.load(folder) or self._attempt(ticket, folder).save(folder)
        except (InputError, RunStopped, OSError) as error:
            raise keras_tuner.errors.FatalError from error  # No fault of the trial's settings.
        score = trial.errors.get(self._space.objective, _WORST)
        settings = ", ".join(f"{name} {setting_text(v)}" for name, v in trial.settings.items())
        verdict = f"failed. {trial.failure}" if trial.failure else f"{score:.2%}"
        log.info("Trial %s, %s steps (%s): %s", trial.name, trial.steps, settings, verdict)
        self._on_done()
        return {self._space.objective: score}

    def _attempt(self, ticket: Any, folder: Path) -> Trial:
        hp = ticket.hyperparameters
        settings = {name: self._space.value(name, hp.values[name]) for name in self._space.ranges}
        steps = steps_of(hp, self._space.plan.settings.steps, self._epochs)
        trial, parent = Trial(ticket.trial_id, settings, steps), hp.values.get("tuner/trial_id")
        inherited = parent and trial_folder(self._folder, parent)
        arguments = self._space.run_with(settings), self._space.objective, folder, inherited
        attempt = functools.partial(self._pool.run, run_trial, trial, *arguments)
        try:
            return self._outliving_a_kill(attempt, folder.with_suffix(".killed"))
        except Crashed as error:
            return dataclasses.replace(trial, failure=str(error))

    def _outliving_a_kill(self, attempt: Callable[[], Trial], mark: Path) -> Trial:
        """Two kills stop the search, as the machine may be at fault. Two more fail the trial."""
        for _ in range(2):
            try:
                return attempt()
            except Killed as error:
                if self._pool.is_closed:
                    raise
                killed = error
        if mark.exists():
            raise Crashed(str(killed))
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
        raise killed
