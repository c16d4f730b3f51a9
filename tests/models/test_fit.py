"""The base class as a Keras model."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from core.facts import Facts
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
    with pytest.raises(robustlab.InputError, match="outside -1 to 3"):
        method.fit(tf.data.Dataset.from_tensors((x, y.astype(np.uint8))), verbose=0)
    np.testing.assert_array_equal(flat(method.network.get_weights()), before)


def test_a_slow_check_still_comes_before_every_update(monkeypatch):
    def slowly_refuse(box, x):
        if not tf.is_tensor(x):
            return np.True_  # The first rows pass, so that the step's own check must refuse.
        return tf.numpy_function(lambda: time.sleep(0.5) or False, [], tf.bool)

    monkeypatch.setattr(Box, "holds", slowly_refuse)
    method = robustlab.ERM(tiny_network(batch_norm=True))
    method.compile(keras.optimizers.AdamW(0.1, weight_decay=0.1), jit_compile=False)
    before = flat(method.network.get_weights())
    with pytest.raises(robustlab.InputError, match="An input is outside the bounds"):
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


def test_a_restored_fit_averages_none_of_the_fresh_weights(tmp_path):
    class Stop(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 4:
                raise KeyboardInterrupt

    def fit(first_bias, *callbacks):
        model = robustlab.ERM(tiny_network(), seed=0)
        model.network.weights[-1].assign_add(np.full(4, first_bias, np.float32))
        backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
        model.compile()
        model(x)
        model.fit(x, y, epochs=5, steps_per_epoch=2, verbose=0, callbacks=[backup, *callbacks])
        return model.network.weights[-1].numpy()

    x, y = tiny_batch()
    with pytest.raises(KeyboardInterrupt):
        fit(0, Stop())
    assert np.abs(fit(1000)).max() < 1


@pytest.mark.parametrize("as_dataset", [True, False])
def test_series_may_differ_in_length(as_dataset):
    def series():
        for length in (5, 7, 6):
            yield np.random.default_rng(length).random((4, length, 2), np.float32), np.arange(4) % 2

    body = [keras.layers.Conv1D(3, 2), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2)]
    model = robustlab.DRL(keras.Sequential([keras.Input((None, 2)), *body]))
    specs = tf.TensorSpec((4, None, 2)), tf.TensorSpec((4,), tf.int64)
    dataset = tf.data.Dataset.from_generator(series, output_signature=specs)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(3))
    model.fit(dataset if as_dataset else series(), steps_per_epoch=3, verbose=0)
    assert int(model.optimizer.iterations) == 3


def test_default_augmentation_keeps_to_bounds_and_leaves_token_ids_alone():
    x, y = np.random.default_rng(0).random((8, 14, 14, 1), np.float32), np.arange(8) % 2
    flat_head = [keras.layers.Flatten(), keras.layers.Dense(2)]
    model = robustlab.ERM(keras.Sequential(flat_head), bounds=(x.min(0), x.max(0)))
    model.fit(x, y, epochs=2, verbose=0, callbacks=keras.callbacks.TerminateOnNaN())
    assert model.choices(Facts(x.shape[1:])).values["shift"] == 1  # For a second fit too.
    tokens = keras.Sequential(
        [keras.Input((3,)), keras.layers.Embedding(5, 2), keras.layers.Flatten()]
    )
    model = robustlab.ERM(tokens, bounds=None)
    model.fit(np.arange(24).reshape(8, 3) % 5, y, epochs=1, verbose=0)
    assert model.augment == 0


def test_a_stream_gives_its_own_scale_even_without_two_classes():
    x = np.random.default_rng(0).normal(0, 0.003, (64, 4)).astype(np.float32)
    stream = tf.data.Dataset.from_tensor_slices((x, np.zeros(64, int))).batch(8)
    for kind in (robustlab.ERM, robustlab.DRL):
        model = kind(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), bounds=None)
        model.fit(stream, verbose=0)
        np.testing.assert_allclose(model.box.spread, x.std(axis=0), rtol=1e-5)
    assert model.target_radius < 0.003


def test_a_subclassed_network_may_ask_for_the_batch_size():
    class Flat(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(4)

        def call(self, x):
            return self.dense(tf.reshape(x, [x.shape[0], -1]))

    model = robustlab.ERM(Flat())
    model.fit(*tiny_batch(), epochs=1, verbose=0)
    assert int(model.optimizer.iterations) == 1


@pytest.mark.parametrize("is_sorted", [False, True])
def test_validation_takes_labelled_rows_of_every_class(is_sorted, monkeypatch):
    x, labels = tiny_batch(rows=100)[0], np.arange(40) % 4
    y, seen = np.append(np.sort(labels) if is_sorted else labels, [-1] * 60), {}
    monkeypatch.setattr(keras.Model, "fit", lambda *_, **options: seen.update(options))
    robustlab.ERM(tiny_network()).fit(x, y, validation_split=0.2)
    held_out, held_out_labels, _ = seen["validation_data"]
    assert np.bincount(held_out_labels).tolist() == [2] * 4
    assert is_sorted or np.array_equal(held_out, x[32:40])


def test_validation_without_a_label_is_refused():
    x, y = tiny_batch()
    with pytest.raises(robustlab.InputError, match="has a label"):
        compiled(robustlab.ERM, run_eagerly=True).evaluate(x, np.full_like(y, -1), verbose=0)


def test_each_of_several_calls_has_a_whole_schedule_and_a_resumed_one_the_rest():
    (x, y), rates = tiny_batch(), []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: rates.append(float(method.optimizer.learning_rate))
    )
    for spans in ([(0, 1), (1, 2)], [(0, 2)], [(1, 2)]):
        (method := robustlab.ERM(tiny_network(), augment=0)).compile(run_eagerly=True)
        for first, last in spans:
            options = {"initial_epoch": first, "epochs": last, "steps_per_epoch": 3}
            method.fit(x, y, callbacks=[note], verbose=0, **options)
    first, second, _, late, resumed = np.reshape(rates, (5, 3)).tolist()
    assert first == second != late == resumed


@pytest.mark.usefixtures("unchecked")
def test_a_fitted_method_its_file_and_its_export_keep_their_threat(tmp_path):
    x = np.random.default_rng(0).normal(size=(140, 9)).astype(np.float32)
    y, network = (x[:, 0] > 0).astype(int), robustlab.build_network("lipschitz", (9,), 2)
    method = robustlab.DRL(network, bounds=None, fixed_features=np.arange(9) == 8)
    method.fit(x[:100], y[:100], epochs=30, verbose=0)
    method.save(tmp_path / "method.keras")
    method.export(tmp_path / "export")
    x, y = x[100:], y[100:]
    in_l2, in_linf = (robustlab.certify(method, x, y, 0.3, n, seconds=0) for n in ("l2", "linf"))
    assert in_l2.sum() > in_linf.sum()
    np.testing.assert_array_equal(robustlab.certify(method, x, y, 0.3, seconds=0), in_l2)
    for model in (method, tmp_path / "method.keras", tmp_path / "export"):
        report = robustlab.evaluate(model, x, y, attack="fgsm", epsilon=0.3).to_dict()
        assert (report["norm"], report["models"][0]["objective"]) == (
            "l2",
            "DRL with a certified bound",
        )
        assert "1 features are fixed" in report["threat"]["words"]
    served, own = (robustlab.predict(m, x).certified_radius for m in (tmp_path / "export", method))
    assert own.median() > 0
    np.testing.assert_allclose(served, own, atol=1e-4)
