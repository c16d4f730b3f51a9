"""Run by `make gpu-test`: checks placement and agreement with the CPU, and times each step."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from models.devices import prepare_devices
from models.registry import METHODS
from tests.helpers import flat
from training.plan import make_plan
from training.request import RunRequest
from training.student.assembly import make_sampler, make_stream
from training.student.hooks import make_method
from training.student.loop import run_steps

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


def on_both(work):
    with tf.device("CPU:0"):
        expected = work()
    with tf.device("GPU:0"):
        return work(), expected


def network():
    keras.utils.set_random_seed(0)
    return robustlab.build_network("relu_cnn", (14, 14, 1), 10)


@pytest.mark.parametrize("kind", [robustlab.SSDRL, robustlab.VAT])
def test_a_step_with_muon_is_the_cpus(kind, digits):
    def update():
        method = kind(network(), seed=0)
        before = flat(method.network.get_weights())
        method.compile()
        method.train_on_batch(digits[0][:64], np.where(np.arange(64) % 2, -1, digits[1][:64]))
        return flat(method.network.get_weights()) - before

    found, expected = on_both(update)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def test_attacks_and_proofs_are_the_cpus(digits):
    (x, y, x_test, y_test), model = digits, robustlab.ERM(network(), augment=0)
    model.fit(x, y, epochs=3, verbose=0)

    def verdicts():
        copy = network()
        copy.set_weights(model.network.get_weights())
        attacked = robustlab.pgd(copy, x_test, y_test, 0.02)
        proved = robustlab.certify(copy, x_test, y_test, 0.005, certificate="crown")
        return np.array([np.argmax(copy(attacked), axis=1) != y_test, proved])

    found, expected = on_both(verdicts)
    assert expected.any(axis=1).all()
    assert np.sum(found != expected) <= 2
