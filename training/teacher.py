"""The first phase of robust self-training."""

import dataclasses
import functools

import keras

from flags.methods import MethodSettings, RSTSettings
from training.assembly import make_method, make_sampler, make_stream
from training.callbacks import Progress
from training.loop import run_steps
from training.plan import Plan
from training.safety import StopIfNotFinite


def train_teacher(plan: Plan, teacher: keras.Model) -> None:
    """Trains it plainly on the labelled rows. Checkpoints keep it from then on."""
    assert isinstance(plan.config.settings, RSTSettings)
    steps = range(plan.config.settings.teacher_steps)
    config = dataclasses.replace(
        plan.config, method="erm", settings=MethodSettings(), steps=len(steps), decay_steps=None
    )
    plan = dataclasses.replace(plan, config=config)
    erm = make_method(plan)
    streams = functools.partial(make_stream, plan, make_sampler(plan, erm))
    run_steps(
        erm,
        streams,
        steps,
        len(steps),
        [StopIfNotFinite(), Progress(steps, "Training the teacher")],
    )
    teacher.set_weights(erm.network.get_weights())
