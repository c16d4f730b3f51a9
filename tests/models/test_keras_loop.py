"""Selecting on robustness in `fit`, and networks that people build themselves."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import robustlab
from evaluation.validation import Validator
from graph.reading import read_arrays
from threat.box import Box
from threat.norms import LINF
from threat.threat import Threat


def own_lipschitz():
    hidden = layers.Dense(
        32, kernel_initializer="orthogonal", kernel_constraint=robustlab.Orthonormal()
    )
    stack = [layers.Flatten(), hidden, robustlab.RotatedMaxMin(), layers.Rescaling(5.0)]
    return keras.Sequential([keras.Input((14, 14, 1)), *stack, layers.Dense(10)])


def test_a_checkpoint_holds_the_weights_that_were_scored(digits, tmp_path):
    x, y, x_val, y_val = digits
    network = keras.Sequential([keras.Input((14, 14, 1)), layers.Flatten(), layers.Dense(10)])
    method = robustlab.ERM(network, eval_norm="linf", eval_epsilon=0.05, augment=0)
    keep = keras.callbacks.ModelCheckpoint(
        tmp_path / "best.keras", "val_robust_error", save_best_only=True, mode="min"
    )
    validation = x_val[:100], y_val[:100]
    history = method.fit(x, y, epochs=3, validation_data=validation, callbacks=[keep], verbose=0)
    best = keras.saving.load_model(tmp_path / "best.keras")
    exact = robustlab.evaluate(best, *validation, attack="linear", epsilon=0.05)
    assert min(history.history["val_robust_error"]) == pytest.approx(
        exact.results[0]["robust_error"], abs=0.011
    )
    assert exact.clean_error + 0.05 < exact.results[0]["robust_error"]
    assert "val_certified_error" not in history.history


def test_hiding_the_gradients_earns_nothing(digits, trained):
    x, y, threat = *digits[2:], Threat(LINF, 0.05, Box.of((0, 1)))
    rounded = keras.Sequential(
        [keras.Input((14, 14, 1)), layers.Lambda(lambda x: tf.round(255 * x) / 255), trained]
    )
    honest, hiding = (
        Validator(model, threat, x[:2]).broken(x, y).mean() for model in (trained, rounded)
    )
    assert 0.2 < honest <= hiding


def test_a_network_from_the_public_parts_is_cloned_trained_proved_and_stock(digits, tmp_path):
    x, y, x_val, y_val = digits
    method = robustlab.DRL(keras.models.clone_model(own_lipschitz()), eval_epsilon=0.2)
    stream = tf.data.Dataset.from_tensor_slices((x_val, y_val)).batch(50)
    logs = method.fit(x, y, batch_size=128, epochs=2, validation_data=stream, verbose=0).history
    assert (
        method.proved_phi and logs["val_robust_error"][-1] <= logs["val_certified_error"][-1] < 0.7
    )
    values = np.linalg.svd(method.network.layers[1].kernel, compute_uv=False)
    np.testing.assert_allclose(values, 1, atol=0.01)
    robustlab.as_stock(method.network).save(tmp_path / "stock.keras")
    stock = keras.saving.load_model(tmp_path / "stock.keras")
    assert "robustlab" not in stock.to_json()
    np.testing.assert_allclose(stock(x_val), method.network(x_val), atol=1e-5)
    again = robustlab.DRL(stock)
    again.compile()
    again.train_on_batch(x[:8], y[:8])
    assert again.proved_phi


def test_the_constraint_holds_under_keras_own_fit(digits):
    network = own_lipschitz()
    network.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(True))
    network.fit(*digits[:2], batch_size=100, verbose=0)
    assert np.linalg.norm(network.layers[1].kernel, 2) <= 1.0001


def max_min(x):
    a, b = keras.ops.split(x, 2, axis=-1)
    return keras.ops.concatenate([keras.ops.maximum(a, b), keras.ops.minimum(a, b)], axis=-1)


def two_inputs(x):
    a, b = keras.Input((4, 2)), keras.Input((4, 4))
    both = layers.Concatenate()([layers.Dense(3, "relu")(a), b])
    return keras.Model([a, b], both)([x[:, 0, :, :2], x[:, -1, ..., 2:]])


@pytest.mark.parametrize(
    "middle",
    [
        max_min,
        two_inputs,
        layers.Permute((3, 1, 2)),
        lambda x: keras.ops.transpose(keras.ops.abs(x), (0, 2, 3, 1))[:, ::2, None, 1],
        lambda x: layers.Minimum()([layers.Maximum()([x, -x]), 2 * x]),
        lambda x: keras.ops.reshape(layers.SpectralNormalization(layers.Dense(2))(x), (-1, 24)),
    ],
)
def test_the_verifier_reads_layers_that_move_numbers(middle):
    keras.utils.set_random_seed(0)
    inputs, random = keras.Input((3, 4, 6)), np.random.default_rng(0)
    model = keras.Model(inputs, layers.Dense(3)(layers.Flatten()(middle(inputs - 0.5))))
    x = random.uniform(0.1, 0.9, (20, 3, 4, 6)).astype(np.float32)
    np.testing.assert_allclose(read_arrays(model, (3, 4, 6)).run(x), model(x), atol=1e-5)
    y = np.argmax(model(x), 1)
    proved = robustlab.certify(model, x, y, 0.01, seconds=0)
    for _ in range(20):
        moved = x + 0.01 * random.choice([-1, 1], x.shape)
        assert proved.any() and np.all((np.argmax(model(moved), 1) == y)[proved])


def test_mistakes_in_python_get_pythons_words(trained, digits):
    with pytest.raises(robustlab.InputError, match=r"SSDRL has no argument steps\. help"):
        robustlab.SSDRL(trained, steps=3)
    with pytest.raises(robustlab.InputError, match="There is no argument zzz") as refusal:
        robustlab.train(zzz=1)
    assert "--help" not in str(refusal.value)
    stream = tf.data.Dataset.from_tensor_slices((255 * digits[0][:8], digits[1][:8])).batch(4)
    for options in ({}, {"gamma": 1.0, "augment": 0}):
        with pytest.raises(
            robustlab.InputError, match=r"outside the bounds \[0, 1\].* Scale pixels"
        ):
            robustlab.DRL(keras.models.clone_model(trained), **options).fit(stream, verbose=0)


def test_help_lists_every_argument_and_the_version_is_the_cited_one():
    from models.registry import METHODS, SIGNATURES
    from tests.helpers import ROOT

    for name, method in METHODS.items():
        missing = [one for one in SIGNATURES[name].defaults if one not in method.__doc__]
        assert missing == ["name"] or not missing, (name, missing)
        assert "`Wasserstein`" not in method.__doc__ and "`BallMethod`" not in method.__doc__
    assert f"version: {robustlab.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_an_attack_in_a_loop_is_traced_once_follows_the_weights_and_runs_in_a_graph(digits):
    traces, (x, y) = [], (part[:16] for part in digits[2:])

    class Counting(layers.Dense):
        def call(self, inputs):
            traces.extend([] if tf.executing_eagerly() else [1])
            return super().call(inputs)

    model = keras.Sequential([keras.Input((14, 14, 1)), layers.Flatten(), Counting(2)])
    y = np.argmax(model(x), 1)
    first, count = robustlab.fgsm(model, x, y, 0.001), len(traces)
    model.set_weights([-weights for weights in model.get_weights()])
    np.testing.assert_allclose(robustlab.fgsm(model, x, 1 - y, 0.001), first)
    model.set_weights([np.flip(weights, 0) for weights in model.get_weights()])
    y = np.argmax(model(x), 1)
    in_a_graph = tf.function(lambda x, y: robustlab.fgsm(model, x, y, 0.001))(x, y)
    slopes = np.diff(model.layers[-1].kernel).reshape(14, 14, 1) * (1 - 2 * y)[:, None, None, None]
    np.testing.assert_allclose(in_a_graph, np.clip(x + 0.001 * np.sign(slopes), 0, 1), atol=1e-6)
    assert len(traces) == count


def test_an_attack_follows_statistics_that_a_trace_holds_as_constants():
    x = np.random.default_rng(0).random((20, 6), np.float32)
    scaling = layers.Normalization()
    model = keras.Sequential([keras.Input((6,)), scaling, layers.Dense(8, "tanh"), layers.Dense(3)])
    scaling.adapt(5 * x + 3)
    robustlab.fgsm(model, x, np.argmax(model(x), 1), 0.01)
    scaling.adapt(x)
    y, fresh = np.argmax(model(x), 1), keras.Sequential([keras.Input((6,)), *model.layers])
    np.testing.assert_allclose(robustlab.fgsm(model, x, y, 0.01), robustlab.fgsm(fresh, x, y, 0.01))


def test_an_attack_in_a_graph_with_one_thread_is_refused(trained, digits, monkeypatch):
    attack = tf.function(lambda x, y: robustlab.fgsm(trained, x, y, 0.1), autograph=False)
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "1")
    with pytest.raises(robustlab.InputError, match="TF_NUM_INTEROP_THREADS=2"):
        attack(*digits[2:])
