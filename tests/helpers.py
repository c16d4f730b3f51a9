import contextlib
import dataclasses
import socket
from pathlib import Path

import numpy as np
import pytest

from core.presets import pick_preset

ROOT = Path(__file__).parent.parent


def tiny_network(shape=(6, 6, 1), classes=4, batch_norm=False, dropout=False, seed=0):
    import keras

    keras.utils.set_random_seed(seed)
    stack = [keras.Input(shape), keras.layers.Conv2D(3, 2, 2)]
    stack += [keras.layers.BatchNormalization(momentum=0.9)] * batch_norm + [keras.layers.ELU()]
    stack += [keras.layers.Dropout(0.5)] * dropout
    return keras.Sequential([*stack, keras.layers.Flatten(), keras.layers.Dense(classes)])


def tiny_batch(rows=12, shape=(6, 6, 1), classes=4, seed=0):
    """Every second row is unlabelled."""
    random = np.random.default_rng(seed)
    y = np.where(np.arange(rows) % 2, -1, random.integers(classes, size=rows))
    return random.random((rows, *shape), np.float32), y.astype(np.int32)


def dense_network(weights, shape=None, activation="relu"):
    """Dense layers with these kernels and biases, in Keras' order."""
    import keras

    stack = [keras.Input(shape or (len(weights[0]),)), keras.layers.Flatten()]
    stack += [keras.layers.Dense(len(bias), activation) for bias in weights[1:-1:2]]
    network = keras.Sequential([*stack, keras.layers.Dense(len(weights[-1]))])
    network.set_weights([np.float32(weight) for weight in weights])
    return network


def sgd_gradient(method, x, y, **compiling):
    """The gradient of a method's objective, read off one SGD step at rate 1; and the logs.

    One eager step is much quicker than tracing it. test_method_contract.py holds graphs to that.
    """
    import keras

    before = [weight.numpy() for weight in method.network.trainable_weights]
    method.compile(keras.optimizers.SGD(1.0), **compiling or {"run_eagerly": True})
    logs = method.train_on_batch(x, y, return_dict=True)
    after = method.network.trainable_weights
    return flat([old - new.numpy() for old, new in zip(before, after, strict=True)]), logs


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def error_of(network, x, y):
    return np.mean(np.argmax(network(x), axis=1) != y)


def method_of(name, **network):
    """A built-in method on a tiny network that it can train, with a short ascent."""
    from models.registry import METHODS, SIGNATURES

    if name == "sdp":
        random = np.random.default_rng(0)
        weights = [random.normal(0, 0.3, shape) for shape in ((36, 5), 5, (5, 4), 4)]
        return METHODS[name](dense_network(weights, (6, 6, 1)), ramp_steps=2, seed=3)
    others = {"teacher": tiny_network(seed=1)} if name == "rst" else {}
    if "ascent_steps" in SIGNATURES[name].defaults:
        others["ascent_steps"] = 3
    return METHODS[name](tiny_network(**network), seed=3, **others)


def request_of(*words):
    """What train.py makes of this command line."""
    from flags.training import parse_train
    from training.request import request_for

    return request_for(parse_train(list(map(str, words))))


def weights_of(run):
    import keras

    return flat(keras.saving.load_model(run / "model.keras").get_weights())


def least_linear_margins(kernel, bias, x, y, radius, norm):
    """The least margin of a linear model over ball and [0, 1] box, by bisection in float64."""
    margins = np.full((len(x), len(bias)), np.inf)
    for rival in range(len(bias)):
        w = kernel.T[y] - kernel[:, rival]
        low = np.zeros((len(x), 1))
        high = np.full((len(x), 1), 1e6)
        for _ in range(80):
            t = (low + high) / 2
            fits = np.linalg.norm(np.clip(x - t * w, 0, 1) - x, axis=1, keepdims=True) <= radius
            low, high = np.where(fits, t, low), np.where(fits, high, t)
        z = np.clip(x - (radius * np.sign(w) if norm == "linf" else low * w), 0, 1)
        margins[y != rival, rival] = (np.sum(w * z, axis=1) + bias[y] - bias[rival])[y != rival]
    return margins.min(axis=1)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


COLOURS = {"blue": (40, 60, 200), "green": (40, 190, 60), "red": (210, 50, 40)}


def photo_folder(folder, count=90, side=56, sorts=False):
    """Noisy photos of one colour each. Returns their classes by their names in the folder."""
    from PIL import Image

    random, truth = np.random.default_rng(0), {}
    for number in range(count):
        colour = list(COLOURS)[number % 3]
        pixels = COLOURS[colour] + random.normal(0, 12, 3) + random.normal(0, 9, (side, side, 3))
        truth[name := f"{colour + '/' if sorts else ''}{number:03}.png"] = colour
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
    return truth


def waves(scale=1.0):
    random = np.random.default_rng(0)
    y, x = random.integers(2, size=300), random.normal(0, 0.3, (300, 32, 16))
    x[np.arange(300), :, 7 + y] += np.sin(np.arange(32) / 2)
    x[..., -1] *= scale
    return x, y


def change_preset(monkeypatch, **changes):
    """As a later release might."""
    monkeypatch.setattr(
        "core.choices.pick_preset", lambda task: dataclasses.replace(pick_preset(task), **changes)
    )


def slow_but(names, *in_ci):
    """As parameters. Those that share their code with one `in_ci` run in `make test-all`."""
    return [pytest.param(n, marks=() if n in in_ci else pytest.mark.slow) for n in names]
