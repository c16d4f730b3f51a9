"""A Keras Tuner that runs each trial in a process of its own."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner

from core.errors import InputError, RunStopped
from core.progress import log
from evaluation.tables import setting_text
from training.isolated import Crashed, Killed, run_isolated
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
        share: tuple[int, int] = (0, 1),
        on_done: Callable[[], object] = lambda: None,
    ) -> None:
        """`share` says which of how many equal shares of this machine its trials get."""
        super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)
        self._space, self._folder, self._share, self._on_done = space, folder, share, on_done
        self.stopping = threading.Event()
        self._epochs = getattr(oracle, "max_epochs", 1)
        self.tuner_id: str = f"{self.tuner_id}.{share[0]}"

    def save(self) -> None:
        """The oracle saves itself, and a tuner has no state."""

    def pre_create_trial(self) -> None:
        # The pause is for Keras Tuner's tight loop while Hyperband has nothing to give.
        if self.stopping.wait(0.2):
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
        hp, (slot, slots) = ticket.hyperparameters, self._share
        settings = {name: self._space.value(name, hp.values[name]) for name in self._space.ranges}
        steps = steps_of(hp, self._space.plan.config.steps, self._epochs)
        trial, parent = Trial(ticket.trial_id, settings, steps), hp.values.get("tuner/trial_id")
        inherited = parent and trial_folder(self._folder, parent)
        arguments = self._space.run_with(settings), folder, inherited
        attempt = functools.partial(
            run_isolated, run_trial, trial, *arguments, slot=slot, slots=slots
        )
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
                if self.stopping.is_set():
                    raise
                killed = error
        if mark.exists():
            raise Crashed(str(killed))
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
        raise killed
