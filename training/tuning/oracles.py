"""Keras Tuner's oracles, made to outlive a kill or a lost worker."""

import itertools
import math
import warnings
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from core.errors import InputError
from core.formats import read_json, write_json
from flags.ranges import Between, OneOf, Range
from flags.tuning import TuneConfig
from training.tuning.space import SearchSpace, is_whole

_FACTOR = 3
_TRIALS_OF_A_DEEP_BRACKET = 13  # Nine at a ninth of the steps, three at a third, one at all.


class DurableOracle(keras_tuner.Oracle):
    """Keeps its whole state in one file that is replaced atomically, and starts at the defaults.

    The stock oracle writes several files in place, and a kill can leave them torn.
    """

    file: Path
    ongoing_trials: dict[str, Trial]

    def save(self) -> None:
        trials = [trial.get_state() for trial in self.trials.values()]
        write_json(self.file, {"oracle": self.get_state(), "trials": trials}, allow_nan=True)

    def reload(self) -> None:
        stored = read_json(self.file)
        self.trials = {state["trial_id"]: Trial.from_state(state) for state in stored["trials"]}
        self.set_state(stored["oracle"])
        self.ongoing_trials = {}
        self._retry_queue = [name for name in self.start_order if name not in self.end_order]

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        """A worker that was given up for lost may still report, after or before its stand-in."""
        self._retry_queue = [name for name in self._retry_queue if name != trial.trial_id]
        if trial.trial_id not in self.end_order:
            super().end_trial(trial)
        self.ongoing_trials = {
            worker: held
            for worker, held in self.ongoing_trials.items()
            if held.trial_id != trial.trial_id
        }

    @keras_tuner.synchronized
    def release(self, worker: str) -> None:
        """Gives a lost worker's trial to the next one that asks."""
        if trial := self.ongoing_trials.pop(worker, None):
            self._retry_queue.append(trial.trial_id)
        self.tuner_ids.discard(worker)

    def _save_trial(self, trial: Trial) -> None:
        """`save` holds the trials too."""

    def _random_values(self) -> dict[str, Any] | None:
        if self.trials:
            return super()._random_values()
        return {hp.name: hp.default for hp in self.hyperparameters.space}


class _Random(DurableOracle, keras_tuner.oracles.RandomSearchOracle):
    def __init__(self, space: SearchSpace, trials: int, **options: Any) -> None:
        super().__init__(max_trials=trials, **options)


class _Bayesian(DurableOracle, keras_tuner.oracles.BayesianOptimizationOracle):
    def __init__(self, space: SearchSpace, trials: int, **options: Any) -> None:
        # Scores on a thousand rows are noisy, and the default alpha would fit that noise.
        first = max(trials // 3, 3)
        super().__init__(max_trials=trials, num_initial_points=first, alpha=0.01, **options)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        # A few points often leave the kernel's length unsettled, which a user can do nothing about.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return super().populate_space(trial_id)


class _BracketIsBusy(Exception):
    """Keras Tuner is about to open a bracket while trials of the last one still run."""


class _Hyperband(DurableOracle, keras_tuner.oracles.HyperbandOracle):
    def __init__(self, space: SearchSpace, trials: int, **options: Any) -> None:
        if trials <= _FACTOR:
            raise InputError(f"Hyperband needs at least --trials={_FACTOR + 1}.")
        epochs = _FACTOR ** (1 + (trials >= _TRIALS_OF_A_DEEP_BRACKET))
        super().__init__(max_epochs=epochs, factor=_FACTOR, hyperband_iterations=trials, **options)
        self.max_trials = trials

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        try:
            return super().populate_space(trial_id)
        except _BracketIsBusy:
            return {"status": TrialStatus.IDLE}

    def _increment_bracket_num(self) -> None:
        """A bracket that opened early would use up the trials that promotions still need."""
        if self.ongoing_trials:
            raise _BracketIsBusy
        super()._increment_bracket_num()


class _Grid(DurableOracle):
    """The stock grid forgets its place on a reload, and hands out one trial at a time."""

    def __init__(self, space: SearchSpace, trials: int, **options: Any) -> None:
        axes = _axes(space.ranges, trials)
        self._points = [dict(zip(axes, p, strict=True)) for p in itertools.product(*axes.values())]
        super().__init__(max_trials=len(self._points), **options)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        return {"status": TrialStatus.RUNNING, "values": dict(self._points[len(self.trials)])}


_ORACLES = {"bayesian": _Bayesian, "random": _Random, "hyperband": _Hyperband, "grid": _Grid}


def make_oracle(space: SearchSpace, config: TuneConfig, file: Path) -> DurableOracle:
    hyperparameters = keras_tuner.HyperParameters()
    space.draw(hyperparameters)
    options = {
        "objective": keras_tuner.Objective(space.objective, "min"),
        "hyperparameters": hyperparameters,
        "seed": space.plan.settings.seed + 1,  # Keras Tuner takes 0 for no seed.
        "max_consecutive_failed_trials": config.trials + 1,
    }
    oracle = _ORACLES[config.search](space, config.trials, **options)
    oracle.file, oracle.verbose = file, 0
    return oracle


def _axes(ranges: dict[str, Range], trials: int) -> dict[str, list[Any]]:
    """Every choice, and as many even points on each interval as the trials allow."""
    choices = math.prod(len(span.choices) for span in ranges.values() if isinstance(span, OneOf))
    intervals = sum(isinstance(span, Between) for span in ranges.values())
    if (least := choices * 2**intervals) > trials:
        raise InputError(
            f"A grid over {', '.join(ranges)} needs at least --trials={least}. Pass that, or hold "
            "some of them fixed."
        )
    points = int((trials // choices) ** (1 / max(intervals, 1)) + 1e-9)

    def axis(name: str, span: Range) -> list[Any]:
        if isinstance(span, OneOf):
            return list(span.choices)
        values = (np.geomspace if span.is_log else np.linspace)(span.low, span.high, points)
        return np.unique(values.round().astype(int) if is_whole(name) else values).tolist()

    return {name: axis(name, span) for name, span in ranges.items()}
