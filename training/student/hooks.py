"""A plan as a method's hooks see it, and the plain training that comes before a run's own steps.

That is short and follows from the seed, so a run that stops before its first checkpoint repeats it.
"""

import dataclasses
import functools

import keras
import numpy as np

from core.ranges import one_of
from flags.data import is_on_hub
from flags.settings import Settings
from models.base.method import Method
from models.networks.own import HEAD
from threat.threat import Threat
from training.frozen import fit_head
from training.plan import Plan
from training.probe import Fit
from training.scoring import attack_rows
from training.student.assembly import assemble, make_network, make_sampler, make_stream
from training.student.callbacks import Progress
from training.student.loop import run_steps
from training.student.safety import StopIfNotFinite

_HEAD_LEARNING_RATE = 0.01


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """See `models.base.run.Run`."""

    plan: Plan

    @property
    def settings(self) -> Settings:
        return self.plan.settings

    @property
    def has_unlabeled_rows(self) -> bool:
        return self.plan.uses_unlabeled and not self.plan.teacher

    def usual_radius(self, norm: str) -> float:
        return self.plan.usual_radius(norm)

    def new_network(self) -> keras.Model:
        return make_network(self.plan)

    def train_plainly(self, network: keras.Model, steps: int, title: str) -> None:
        plan = self.plan.as_erm(steps)
        erm = make_method(plan, network)
        callbacks = [StopIfNotFinite(), Progress(range(steps), title)]
        streams = functools.partial(make_stream, plan, make_sampler(plan, erm))
        run_steps(erm, streams, range(steps), steps, callbacks)

    def broken_rows(
        self, network: keras.Model, part: str, threat: Threat, most: int | None = None
    ) -> np.ndarray:
        rows = getattr(self.plan.split, one_of("labeled", "validation", "test").check("part", part))
        return attack_rows(self.plan, network, rows, threat, most).broken[0]


def make_method(plan: Plan, network: keras.Model | None = None) -> Method:
    return assemble(plan, PlannedRun(plan), network)


def run_first_phase(plan: Plan, method: Method) -> Fit | None:
    fit = None
    if is_on_hub(plan.settings.network) and plan.settings.head_steps:
        fit = fit_head(plan, bool(make_sampler(plan, method).unlabeled_batch_size))
        method.network.get_layer(HEAD).set_weights(fit.head)
    elif plan.settings.new_head and plan.settings.head_steps:
        network, run = make_network(plan), PlannedRun(plan.but(learning_rate=_HEAD_LEARNING_RATE))
        for layer in network.layers:
            layer.trainable = layer.name == HEAD
        run.train_plainly(network, plan.settings.head_steps, "Training the head")
        method.network.get_layer(HEAD).set_weights(network.get_layer(HEAD).get_weights())
    method.before_training(PlannedRun(plan))
    return fit
