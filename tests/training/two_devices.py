"""Trains on two logical CPU devices, and prints what test_distribution.py judges."""

import gc
import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import robustlab
from data.streams import Sampler, stream
from models.devices import set_precision
from models.networks.lipschitz.network import Stack
from tests.helpers import flat, method_of, tiny_batch, tiny_network, weights_of
from training.student.cluster import cluster_for
from training.student.loop import run_steps


def stepped(distribute, make, steps=2, batch=None):
    x, y = batch or tiny_batch(24)
    sampler = Sampler(np.flatnonzero(y >= 0), np.flatnonzero(y < 0), 4, 8, seed=0)
    with cluster_for(distribute).strategy.scope():
        method = make()
        method.compile(keras.optimizers.SGD(0.5))
        method.optimizer.build(method.trainable_weights)
    before = flat(method.network.get_weights())
    run_steps(method, lambda **place: stream(x, y, sampler, **place), range(steps), steps)
    return method, flat(method.network.get_weights()) - before


def comparable(name):
    if name == "lipschitz":
        keras.utils.set_random_seed(0)
        stack = Stack((6, 6, 1)).patches(8, 3).shift().windows(8, 1).dense(6).with_head(4)
        return robustlab.DRL(keras.Sequential([keras.Input((6, 6, 1)), *stack]), seed=3)
    if name != "trades":
        return method_of(name)
    # Its first gradient is nearly 0, so rounding can flip the sign that l-inf steps by.
    return robustlab.TRADES(tiny_network(), epsilon=0.5, norm="l2", ascent_steps=3, seed=3)


def against_one_device(name):
    tf.config.run_functions_eagerly(True)  # Two eager steps are quicker than tracing one.
    _, one = stepped("none", lambda: comparable(name))
    tf.config.run_functions_eagerly(False)
    _, two = stepped("mirrored", lambda: comparable(name))
    return float(np.abs(one).max()), float(np.abs(one - two).max())


def in_float16():
    method = robustlab.ERM(tiny_network())
    set_precision(method.network, "float16")
    return method


def half_against_one_device():
    one, two = (stepped(how, in_float16, steps=4)[1] for how in ("none", "mirrored"))
    return float(np.abs(one).max()), float(np.abs(one - two).max())


def overflow_on_the_second():
    """Only the batch's last labelled row, which the second replica gets, overflows."""
    x, y = tiny_batch(24)
    rows, shown = Sampler(np.flatnonzero(y >= 0), np.flatnonzero(y < 0), 4, 8, seed=0).draw(0)
    x[rows[shown][-1]] *= 3e4
    method, change = stepped("mirrored", in_float16, steps=1, batch=(x, y))
    return {"skipped": not change.any(), "scale": float(method.optimizer.dynamic_scale.numpy())}


def with_batch_norm():
    method, change = stepped("mirrored", lambda: method_of("ssdrl", batch_norm=True, dropout=True))
    copies = [weight.value.values for weight in method.network.weights]
    return {
        "finite": bool(np.isfinite(change).all()),
        "agree": all(np.array_equal(first, second) for first, second in copies),
        "moved": bool(method.network.layers[1].moving_mean.numpy().any()),
    }


def masks_differ():
    strategy = cluster_for("mirrored").strategy
    with strategy.scope():
        method = robustlab.ERM(tiny_network(dropout=True))
        method.compile("sgd")

    def logits():
        with method.begin_step(tuple(map(tf.constant, tiny_batch()))) as step:
            return step.clean_logits

    return not np.allclose(*tf.function(lambda: strategy.run(logits))().values)


def whole_runs(dataset, folder):
    flags = {"dataset": dataset, "labels": 100, "steps": 10, "optimizer": "sgd", "report": False}
    flags |= {"network": "small_cnn"}
    runs = [
        robustlab.train(warmup_steps=2, distribute=how, out=folder / how, **flags)
        for how in ("none", "mirrored")
    ]
    histories = [np.loadtxt(run / "history.csv", delimiter=",", skiprows=1) for run in runs]
    return {
        "weights": float(np.abs(np.subtract(*map(weights_of, runs))).max()),
        "history": float(np.abs(np.subtract(*histories)).max()),
    }


def refusal(dataset, folder):
    try:
        robustlab.train(dataset=dataset, batch_size=33, distribute="mirrored", out=folder / "odd")
    except robustlab.InputError as error:
        return str(error)


if __name__ == "__main__":
    gc.disable()
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    paths = Path(sys.argv[1]), Path(sys.argv[2])
    findings = {name: against_one_device(name) for name in sys.argv[3:]} | {
        "batch norm": with_batch_norm(),
        "float16": half_against_one_device(),
        "an overflow on the second": overflow_on_the_second(),
        "masks differ": masks_differ(),
        "run": whole_runs(*paths),
        "refusal": refusal(*paths),
    }
    print(json.dumps(findings))
