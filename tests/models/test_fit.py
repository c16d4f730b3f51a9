"""The base class as a Keras model."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from models.devices import set_precision
from tests.helpers import flat, sgd_gradient, tiny_batch, tiny_network
from threat.box import Box


def compiled(kind=robustlab.FastSSDRL, **compiling):
    plain = {} if kind is robustlab.ERM else {"gamma": 0.5, "warmup_steps": 0}
    method = kind(tiny_network(), seed=0, augment=0, **plain)
    method.compile(keras.optimizers.SGD(0.1), **compiling)
    return method


def test_fit_on_arrays_finds_the_few_labels_in_every_batch():
    x, y = tiny_batch(rows=400)
    y[8:] = -1
    losses = []
    record = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: method.reset_metrics(),
        on_train_batch_end=lambda _, logs: losses.append(float(logs["labeled_loss"])),
    )
    method = compiled()
    method.fit(x, y, batch_size=16, callbacks=[record], verbose=0)
    assert len(losses) == 25
    assert min(losses) > 0


def test_all_methods_take_as_many_steps_in_an_epoch(monkeypatch):
    (x, y), steps = tiny_batch(rows=400), []
    y[20:] = -1
    monkeypatch.setattr(
        keras.Model, "fit", lambda *_, **options: steps.append(options["steps_per_epoch"])
    )
    for kind in (robustlab.SSDRL, robustlab.DRL, robustlab.ERM):
        kind(tiny_network()).fit(x, y, epochs=2)
    assert steps == [4] * 3


def test_a_generator_loses_no_batch_and_gives_the_radius():
    parts = [(x / 10, y) for x, y in (tiny_batch(seed=seed) for seed in range(3))]
    method = robustlab.VAT(tiny_network())
    method.compile("sgd", run_eagerly=True)
    method.fit((part for part in parts), steps_per_epoch=3, verbose=0)
    assert int(method.optimizer.iterations) == 3
    assert 0.02 < method.epsilon < 0.1  # Two sevenths of the distances, which are about 0.2.


def test_a_callback_may_take_the_learning_rate_over():
    (x, y), method = tiny_batch(), robustlab.ERM(tiny_network())
    method.compile(run_eagerly=True)
    before = flat(method.network.get_weights())
    stopping = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)
    method.fit(x, y, steps_per_epoch=3, callbacks=[stopping], verbose=0)
    np.testing.assert_allclose(flat(method.network.get_weights()), before)


def test_logs_are_means_over_the_epoch():
    parts = [tiny_batch(seed=seed) for seed in range(3)]
    stepwise, fitted = compiled(), compiled()
    each = [stepwise.train_on_batch(*part, return_dict=True)["labeled_loss"] for part in parts]
    dataset = tf.data.Dataset.from_tensor_slices(tuple(map(np.stack, zip(*parts, strict=True))))
    assert fitted.fit(dataset, verbose=0).history["labeled_loss"] == pytest.approx([np.mean(each)])


def test_label_shapes_and_class_weights():
    x, y = tiny_batch()

    def weights(labels, **options):
        method = compiled(robustlab.ERM)
        method.fit(x, labels, epochs=1, verbose=0, **options)
        return flat(method.get_weights())

    plain = weights(y)
    np.testing.assert_array_equal(weights(y[:, None]), plain)
    np.testing.assert_array_equal(weights(y[:, None] == np.arange(4)), plain)
    start = flat(compiled(robustlab.ERM).get_weights())
    doubled = weights(y, class_weight=dict.fromkeys(range(4), 2.0))
    np.testing.assert_allclose(doubled - start, 2 * (plain - start), atol=1e-6)


def test_minus_one_in_uint8_is_refused():
    x, y = tiny_batch()
    with pytest.raises(robustlab.InputError, match="-1 stored as uint8 becomes 255"):
        compiled().fit(x, y.astype(np.uint8))


@pytest.mark.parametrize("xla", [False, True])
def test_a_stream_with_bad_labels_is_refused_before_any_update(xla):
    x, y = tiny_batch()
    method = compiled(jit_compile=xla)
    before = flat(method.network.get_weights())
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside -1 to 3"):
        method.fit(tf.data.Dataset.from_tensors((x, y.astype(np.uint8))), verbose=0)
    np.testing.assert_array_equal(flat(method.network.get_weights()), before)


def test_a_slow_check_still_comes_before_every_update(monkeypatch):
    def slowly_refuse(box, x):
        return tf.numpy_function(lambda: time.sleep(0.5) or False, [], tf.bool)

    monkeypatch.setattr(Box, "holds", slowly_refuse)
    method = robustlab.ERM(tiny_network(batch_norm=True))
    method.compile(keras.optimizers.AdamW(0.1, weight_decay=0.1), jit_compile=False)
    before = flat(method.network.get_weights())
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the bounds"):
        method.fit(tf.data.Dataset.from_tensors(tiny_batch()), verbose=0)
    np.testing.assert_array_equal(flat(method.network.get_weights()), before)
    assert int(method.optimizer.iterations) == 0


def test_data_outside_the_bounds_is_refused():
    x, y = tiny_batch()
    with pytest.raises(robustlab.InputError, match="normalise inside the model"):
        compiled().fit(255 * x, y)


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": 0},
        {"softmin_lambda": np.nan},
        {"ascent_steps": 1.5},
        {"bounds": (1, 0)},
        {"label_tolerance": 1},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(robustlab.InputError, match=next(iter(settings))):
        robustlab.SSDRL(tiny_network(), **settings)


def test_an_unbuilt_network_trains_and_exports(tmp_path):
    x, y = tiny_batch()
    method = robustlab.SSDRL(keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4)]))
    method.compile(optimizer="adam")
    method.fit(robustlab.batches(x, y, 4, 4), steps_per_epoch=2, verbose=0)
    method.export(tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    served = loaded.signatures["serving_default"](inputs=x[:3])
    np.testing.assert_allclose(served["logits"], method(x[:3]), atol=1e-6)


def test_float16_gets_loss_scaling():
    method = robustlab.ERM(tiny_network())
    set_precision(method.network, "float16")
    method.compile("adam")
    assert isinstance(method.optimizer, keras.optimizers.LossScaleOptimizer)


def test_fixed_features_never_move():
    fixed = np.ones((6, 6, 1), bool)
    _, logs = sgd_gradient(robustlab.FastSSDRL(tiny_network(), fixed_features=fixed), *tiny_batch())
    assert logs["transport_cost"] == 0
