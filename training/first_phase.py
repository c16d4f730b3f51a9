"""Plain training that comes before a run's own steps: a new head, or the teacher of RST.

It is short and follows from the seed, so a run that stops before its first checkpoint repeats it.
"""

import dataclasses
import functools

import keras

from flags.methods import MethodSettings, RSTSettings
from models.method import Method
from models.own_network import HEAD
from training.assembly import make_method, make_network, make_sampler, make_stream
from training.callbacks import Progress
from training.loop import run_steps
from training.plan import Plan
from training.safety import StopIfNotFinite

_HEAD_LEARNING_RATE = 0.01


def run_first_phase(plan: Plan, method: Method) -> None:
    config, network = plan.config, make_network(plan)
    if config.new_head and config.head_steps:
        for layer in network.layers:
            layer.trainable = layer.name == HEAD
        _train_plainly(plan, network, config.head_steps, _HEAD_LEARNING_RATE, "Training the head")
        method.network.get_layer(HEAD).set_weights(network.get_layer(HEAD).get_weights())
    if isinstance(config.settings, RSTSettings):
        teacher = make_network(plan)
        teacher.set_weights(method.network.get_weights())
        _train_plainly(
            plan,
            teacher,
            config.settings.teacher_steps,
            config.learning_rate,
            "Training the teacher",
        )
        method.teacher.set_weights(teacher.get_weights())


def _train_plainly(plan: Plan, network: keras.Model, steps: int, rate: float, title: str) -> None:
    changes = {"steps": steps, "decay_steps": None, "learning_rate": rate}
    config = dataclasses.replace(plan.config, method="erm", settings=MethodSettings(), **changes)  # type: ignore[arg-type]
    plan = dataclasses.replace(plan, config=config)
    erm = make_method(plan, network)
    streams = functools.partial(make_stream, plan, make_sampler(plan, erm))
    run_steps(erm, streams, range(steps), steps, [StopIfNotFinite(), Progress(range(steps), title)])
