"""What holds for every method in the registry."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from core.facts import Facts
from flags.methods import METHOD_FLAGS
from models.devices import set_precision
from models.registry import METHODS, SIGNATURES
from tests.helpers import flat, method_of, sgd_gradient, slow_but, tiny_batch

# Each of these has a kind of step of its own.
each_kind = pytest.mark.parametrize(
    "name", slow_but(METHODS, "ssdrl", "vat", "trades", "ibp", "sdp")
)


def without_names(program):
    """Its operations with their shapes and constants. XLA numbers them anew each time."""
    return re.sub(r"(?<=[a-z_])[._]\d+|, metadata=.*", "", program)


@pytest.mark.parametrize("name", METHODS)
def test_it_has_its_own_step_and_a_flag_for_each_argument(name):
    assert "train_step" in vars(METHODS[name])
    of_every_run = {
        "bounds",
        "fixed_features",
        "labeled_share",
        "batch_norm",
        "augment",
        "seed",
        "name",
        "target",
        "eval_norm",
        "eval_epsilon",
    }
    assert SIGNATURES[name].defaults.keys() - of_every_run <= METHOD_FLAGS.keys()
    assert getattr(robustlab, METHODS[name].__name__) is METHODS[name]


@each_kind
def test_xla_and_eager_steps_agree_with_graph_mode_and_compiles_once(name):
    graph, xla, eager = (method_of(name, batch_norm=True) for _ in range(3))
    for method in (graph, xla, eager):
        method.compile(keras.optimizers.SGD(0.1))
        method.optimizer.build(method.trainable_weights)
        method.choose_defaults(method.choices(Facts((6, 6, 1), is_single_step=True)))
    steps = [
        tf.function(graph.train_step, autograph=False),
        tf.function(xla.train_step, jit_compile=True, autograph=False),
        eager.train_step,
    ]
    programs = set()
    for labeled in (6, 12, 0, 1):  # Either part may be empty.
        x, y = tiny_batch(seed=labeled)
        batch = tf.constant(x), tf.constant(np.where(np.arange(12) < labeled, abs(y), -1))
        losses = [float(step(batch)["loss"]) for step in steps]
        assert np.isfinite(losses[0])
        assert losses[1:] == pytest.approx([losses[0]] * 2, rel=1e-3)
        if labeled < 2:  # XLA recompiles when a shape, or a value that it has folded in, changes.
            programs.add(without_names(steps[1].experimental_get_compiler_ir(batch)(stage="hlo")))
    assert steps[1].experimental_get_tracing_count() == len(programs) == 1
    assert np.isfinite(flat(xla.get_weights())).all()
    for other in (xla, eager):
        np.testing.assert_allclose(
            flat(other.network.get_weights()), flat(graph.network.get_weights()), atol=2e-4
        )


@each_kind
def test_it_fits_saves_and_goes_on_like_any_keras_model(name, tmp_path):
    x, y = tiny_batch(rows=20)
    method = method_of(name, batch_norm=True, dropout=True)
    # The compiled loops of `fit` are the same for all methods, so one of them traces those.
    method.compile("adam", metrics=["accuracy"], run_eagerly=name != "fast_ssdrl")
    history = method.fit(x, y, batch_size=8, epochs=2, validation_split=0.2, verbose=0).history
    assert np.isfinite(history["loss"] + history["val_loss"] + history["accuracy"]).all()

    logits = method.predict(x[y >= 0], verbose=0)
    loss, accuracy = method.evaluate(x, y, batch_size=7, verbose=0)
    assert accuracy == pytest.approx(np.mean(logits.argmax(1) == y[y >= 0]))
    assert loss == pytest.approx(np.mean(robustlab.cross_entropy(logits, y[y >= 0])), rel=1e-5)

    method.save(tmp_path / "method.keras")
    loaded = keras.saving.load_model(tmp_path / "method.keras")
    assert type(loaded) is type(method)
    for model in (method, loaded):
        model.train_on_batch(x[:8], y[:8])
    np.testing.assert_allclose(flat(loaded.get_weights()), flat(method.get_weights()), atol=1e-6)


@each_kind
def test_mixed_precision_stays_close_to_float32(name):
    exact, half = method_of(name), method_of(name)
    set_precision(half.network, "float16")
    x, y = tiny_batch()
    half(x)
    # The first loss scale overflows on purpose, so start from one that does not.
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0), initial_scale=256)
    half.compile(optimizer, run_eagerly=name != "ssdrl")
    before = flat(half.network.get_weights())
    half.train_on_batch(x, y)
    expected, _ = sgd_gradient(exact, x, y)
    found = before - flat(half.network.get_weights())
    assert half.network(x).dtype == tf.float16
    assert found @ expected > 0.95 * np.linalg.norm(found) * np.linalg.norm(expected)
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(expected), rel=0.2)
