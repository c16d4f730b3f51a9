"""Run by `make gpu-test`: checks placement, and times each method's step."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

from models.devices import prepare_devices
from models.registry import METHODS
from training.assembly import make_sampler, make_stream
from training.hooks import make_method
from training.loop import run_steps
from training.plan import make_plan
from training.request import RunRequest

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def gpu():
    if not tf.config.list_physical_devices("GPU"):
        pytest.exit("TensorFlow sees no GPU. Check the driver with nvidia-smi.", returncode=1)
    prepare_devices()


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", METHODS)
def test_the_step_runs_on_the_gpu(name, precision):
    plan = make_plan(RunRequest.of(method=name, precision=precision))
    method, ends = make_method(plan), []
    sampler = make_sampler(plan, method)
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: ends.append((time.perf_counter(), logs["loss"]))
    )
    run_steps(
        method, lambda **position: make_stream(plan, sampler, **position), range(400), 200, [clock]
    )
    print(f"\n{name}, {precision}: {1000 * (ends[1][0] - ends[0][0]) / 200:.2f} ms a step")
    assert method.jit_compile
    assert all("GPU" in weight.value.device for weight in method.network.weights)
    assert tf.config.experimental.get_memory_info("GPU:0")["peak"] > 0
    assert np.isfinite(ends[1][1])
