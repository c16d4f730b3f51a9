"""A plan as a method's hooks see it, and the plain training that comes before a run's own steps.

That is short and follows from the seed, so a run that stops before its first checkpoint repeats it.
"""

import dataclasses
import functools

import keras
import numpy as np

from core.ranges import one_of
from evaluation.attack_result import AttackResult
from evaluation.stages import attack_subject
from evaluation.subject import Examples, make_subject
from evaluation.sweep import Sweep
from flags.data import is_on_hub
from flags.evaluation import AttackConfig
from flags.method_base import MethodSettings
from models.method import Method
from models.own_network import HEAD
from storage.opening import open_model
from threat.norms import norm_named
from threat.threat import Threat
from training.assembly import assemble, make_network, make_sampler, make_stream
from training.callbacks import Progress
from training.loop import run_steps
from training.plan import Plan
from training.probe import fit_head
from training.safety import StopIfNotFinite

_HEAD_LEARNING_RATE = 0.01
_MOST_ROWS_FOR_A_HEAD = 2000


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """See `models.run.Run`."""

    plan: Plan

    @property
    def settings(self) -> MethodSettings:
        return self.plan.config.settings

    @property
    def has_unlabeled_rows(self) -> bool:
        plan = self.plan
        return len(plan.split.unlabeled) > 0 and not (plan.teacher or plan.config.labels_only)

    def usual_radius(self, norm: str) -> float:
        return self.plan.radii[norm_named(norm).name]

    def new_network(self) -> keras.Model:
        return make_network(self.plan)

    def train_plainly(self, network: keras.Model, steps: int, title: str) -> None:
        plan = self.plan.but(method="erm", settings=MethodSettings(), steps=steps, decay_steps=None)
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


def run_first_phase(plan: Plan, method: Method) -> None:
    if is_on_hub(plan.config.network) and plan.config.head_steps:
        rows = np.random.default_rng(plan.config.seed).permutation(plan.split.unlabeled)
        most = _MOST_ROWS_FOR_A_HEAD * bool(make_sampler(plan, method).unlabeled_batch_size)
        fit_head(plan, network := make_network(plan), rows[:most])
        method.network.get_layer(HEAD).set_weights(network.get_layer(HEAD).get_weights())
    elif plan.config.new_head and plan.config.head_steps:
        network, run = make_network(plan), PlannedRun(plan.but(learning_rate=_HEAD_LEARNING_RATE))
        for layer in network.layers:
            layer.trainable = layer.name == HEAD
        run.train_plainly(network, plan.config.head_steps, "Training the head")
        method.network.get_layer(HEAD).set_weights(network.get_layer(HEAD).get_weights())
    method.before_training(PlannedRun(plan))


def attack_rows(
    plan: Plan, network: keras.Model, rows: np.ndarray, threat: Threat, most: int | None = None
) -> AttackResult:
    """The strong attack. `network` takes inputs in the plan's space."""
    fetch, labels = lambda i: plan.inputs(rows[i]), plan.dataset.y[rows]
    examples = Examples("", fetch, labels, None, plan.box)
    subject = make_subject(open_model(network), examples.limited_to(most))
    return attack_subject(subject, Sweep(threat, [threat.radius]), AttackConfig())[0]
