"""What a run of train.py offers to a method's hooks."""

from typing import Any, Protocol

import keras
import numpy as np

from threat.threat import Threat


class Run(Protocol):
    """What a run offers to a method's hooks `for_run`, `before_training` and `after_training`.

    Example:
        class HeadStart(robustlab.DRL):
            def before_training(self, run: robustlab.Run) -> None:
                run.train_plainly(self.network, steps=100, title="A head start")
    """

    @property
    def settings(self) -> Any:
        """The run's settings, as attributes."""

    @property
    def has_unlabeled_rows(self) -> bool:
        """Whether batches will hold rows that neither the data nor a teacher has labelled."""

    def usual_radius(self, norm: str) -> float:
        """A radius that suits this data, in "l2" or "linf"."""

    def new_network(self) -> keras.Model:
        """Another network with the run's first weights."""

    def train_plainly(self, network: keras.Model, steps: int, title: str) -> None:
        """Trains it on the labelled rows by cross-entropy, under a progress bar of this title."""

    def broken_rows(
        self, network: keras.Model, part: str, threat: Threat, most: int | None = None
    ) -> np.ndarray:
        """Which of the "labeled", "validation" or "test" rows the strong attack breaks."""
