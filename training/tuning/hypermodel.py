"""A method's search space and its trials, for users' own Keras Tuner scripts."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_tuner

from core.errors import InputError
from flags.tuning import parse_tune_keywords
from models.base.method import Method
from models.devices import prepare_devices
from storage.checkpoints import load_checkpoint
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.request import RunRequest
from training.student.hooks import make_method
from training.student.run import new_state
from training.tuning.space import Search, SearchSpace
from training.tuning.trial import Trial, run_trial
from training.workers import training_pool

_OF_THE_TUNER = {"search", "trials", "workers", "worker_timeout", "out"}


class HyperModel(keras_tuner.HyperModel):
    """A method's search space and its trials, for any stock Keras tuner.

    Args:
        **flags: those of tune.py that describe a trial.

    Attributes:
        objective: the `keras_tuner.Objective` to give to the tuner.

    Example:
        hypermodel = robustlab.HyperModel(method="erm", network="linear", steps=20)
        tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 2, directory="search")
        tuner.search()
        best_flags = hypermodel.flags(tuner.get_best_hyperparameters()[0])
    """

    def __init__(self, **flags: Any) -> None:
        super().__init__()
        if strays := sorted(_OF_THE_TUNER & flags.keys()):
            raise InputError(f"{strays[0]} is for the tuner to decide, not for a HyperModel.")
        prepare_devices()
        self._space = SearchSpace.of(Search.of(parse_tune_keywords(flags)))
        self.objective = keras_tuner.Objective(self._space.objective, "min")

    def flags(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """The arguments of `robustlab.train` for `hp`. Override this to search over more."""
        return dict(self._space.run_with(self._space.draw(hp)).given)

    def build(self, hp: keras_tuner.HyperParameters) -> Method:
        """The compiled method."""
        method = make_method(make_plan(RunRequest.of(**self.flags(hp))))
        method(self._space.plan.inputs(self._space.plan.split.labeled[:1]))
        return method

    def fit(
        self, hp: keras_tuner.HyperParameters, model: Method, callbacks: Sequence[Any], **_: Any
    ) -> dict[str, float]:
        """Trains as train.py does, and returns the validation errors. It takes no data."""
        tuner, name = next((c.tuner, c.trial.trial_id) for c in callbacks if hasattr(c, "tuner"))

        def folder_of(name: str) -> Path:
            return Path(tuner.get_trial_dir(name)).absolute() / "run"

        request, parent = RunRequest.of(**self.flags(hp)), hp.values.get("tuner/trial_id")
        plan = make_plan(request)
        oracle = getattr(tuner.oracle, "_oracle", tuner.oracle)  # A worker has it behind a client.
        steps = steps_of(hp, plan.settings.steps, getattr(oracle, "max_epochs", 1))
        folders = folder_of(name), parent and folder_of(parent)
        with training_pool(1) as pool:
            trial = pool.run(
                run_trial, Trial(name, {}, steps), request, self.objective.name, *folders
            )
        if trial.failure:
            raise keras_tuner.errors.FailedTrialError(trial.failure)
        checkpoint, state = load_checkpoint(RunFolder(folder_of(name)).checkpoints), new_state(plan)
        assert checkpoint
        state.restore(checkpoint)
        model.network.set_weights(state.final_network().get_weights())
        for callback in callbacks:  # One of them saves the weights for `get_best_models`.
            callback.set_model(model)
            callback.on_epoch_end(hp.values.get("tuner/epochs", 1) - 1, trial.errors)
        return trial.errors


def steps_of(hp: keras_tuner.HyperParameters, all_steps: int, all_epochs: int) -> int:
    """Hyperband's epochs are shares of the whole schedule."""
    return math.ceil(all_steps * hp.values.get("tuner/epochs", all_epochs) / all_epochs)
