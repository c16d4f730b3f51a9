"""Everything about a run in progress that a checkpoint must hold."""

import dataclasses
import time
from typing import Any

import keras
import numpy as np

from models.base.method import Method
from storage.checkpoints import Checkpoint
from training.probe import Fit


@dataclasses.dataclass
class RunState:
    """Attributes:
    published: a float32 copy of the method's network on one device, which is validated and
        exported. It holds the moving average of the weights, or a copy of them.
    best_weights: the copy's weights at the best row of the history, with --keep=best.
    probe: the fit of a run that has only a head, and so no checkpoint.
    warm_weights: the network's weights when the unlabelled term began.
    """

    method: Method
    published: keras.Model
    step: int = 0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_weights: list[np.ndarray] = dataclasses.field(default_factory=list)
    warm_weights: list[np.ndarray] = dataclasses.field(default_factory=list)
    probe: Fit | None = None
    started: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        """Wall time of this run, its earlier sittings included."""
        return time.monotonic() - self.started

    def final_network(self) -> keras.Model:
        """The copy, set to the weights that are to be exported."""
        if self.best_weights:
            self.published.set_weights(self.best_weights)
        return self.published

    def checkpoint(self) -> Checkpoint:
        arrays = {
            group: [v.numpy() for v in variables] for group, variables in self._variables().items()
        }
        progress = {"history": self.history, "seconds": self.seconds}
        return Checkpoint(
            self.step, progress, arrays | {"best": self.best_weights, "warm": self.warm_weights}
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        for group, variables in self._variables().items():
            for variable, value in zip(variables, checkpoint.arrays[group], strict=True):
                variable.assign(value)
        self.step, self.history = checkpoint.step, checkpoint.progress["history"]
        self.best_weights = checkpoint.arrays["best"]
        self.warm_weights = checkpoint.arrays.get("warm", [])
        self.started -= checkpoint.progress["seconds"]

    def _variables(self) -> dict[str, list[Any]]:
        return {
            "method": self.method.weights,
            "optimizer": self.method.optimizer.variables,
            "published": self.published.weights,
        }
