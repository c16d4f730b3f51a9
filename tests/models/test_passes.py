"""Batch norm and dropout in training, against stock Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import robustlab
from attacks.layer_swaps import fast_layers
from models.base.passes import Passes
from models.devices import compiles_under_xla
from tests.helpers import flat, sgd_gradient, tiny_batch, tiny_network

KEY = tf.constant([1, 2], tf.int64)


def keras_gradient(network, parts):
    with tf.GradientTape() as tape:
        losses = [
            robustlab.cross_entropy(network(x, training=True), tf.constant(y)) for x, y in parts
        ]
        total = sum(map(tf.reduce_mean, losses))
    return flat(tape.gradient(total, network.trainable_weights))


@pytest.mark.parametrize("mode", ["clean", "standard", "per_pass"])
def test_on_clean_labelled_rows_batch_norm_is_that_of_keras(mode):
    x, y = tiny_batch()
    stock, ours = tiny_network(batch_norm=True), tiny_network(batch_norm=True)
    expected = keras_gradient(stock, [(x, abs(y))])
    found, _ = sgd_gradient(robustlab.DRL(ours, ascent_steps=0, batch_norm=mode), x, abs(y))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(
        flat(ours.non_trainable_weights), flat(stock.non_trainable_weights), atol=1e-6
    )


def test_the_authors_rule_keeps_labelled_and_unlabelled_rows_apart():
    x, y = tiny_batch()
    stock, ours = tiny_network(batch_norm=True), tiny_network(batch_norm=True)
    guesses = np.argmax(tiny_network(batch_norm=True)(x[y < 0], training=True), axis=1)
    expected = keras_gradient(stock, [(x[y >= 0], y[y >= 0]), (x[y < 0], guesses)])
    found, _ = sgd_gradient(robustlab.PseudoLabel(ours, batch_norm="per_pass"), x, y)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_authors_rule_updates_the_statistics_once_from_clean_labelled_rows():
    x, y = tiny_batch()
    stock, ours = tiny_network(batch_norm=True), tiny_network(batch_norm=True)
    stock(x[y >= 0], training=True)
    sgd_gradient(robustlab.SSDRL(ours, batch_norm="per_pass"), x, y)
    np.testing.assert_allclose(
        flat(ours.non_trainable_weights), flat(stock.non_trainable_weights), atol=1e-6
    )


def test_standard_batch_norm_is_adversarial_training_written_in_plain_keras():
    (x, y), gamma = map(tf.constant, tiny_batch()), 0.5
    scout, stock, ours = (tiny_network(batch_norm=True) for _ in range(3))
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = robustlab.cross_entropy(scout(x, training=True), abs(y))
    z = tf.clip_by_value(x + tape.gradient(loss, x) / gamma, 0, 1)
    expected = keras_gradient(stock, [(z, abs(y))])
    method = robustlab.DRL(ours, gamma, ascent_steps=1, batch_norm="standard")
    np.testing.assert_allclose(sgd_gradient(method, x, abs(y))[0], expected, atol=1e-5)
    np.testing.assert_allclose(
        flat(ours.non_trainable_weights), flat(stock.non_trainable_weights), atol=1e-6
    )


def test_frozen_statistics_stay():
    network = tiny_network(batch_norm=True)
    before = flat(network.non_trainable_weights)
    gradient, _ = sgd_gradient(robustlab.FastSSDRL(network, batch_norm="frozen"), *tiny_batch())
    assert gradient.any()
    np.testing.assert_array_equal(flat(network.non_trainable_weights), before)


@pytest.mark.parametrize("mode", ["clean", "standard"])
def test_chunking_is_exact_and_gradients_flow_through_the_statistics(mode):
    def step(size):
        options = {"ascent_steps": 0, "softmin_lambda": 1.0, "batch_norm": mode}
        method = robustlab.SSDRL(tiny_network(batch_norm=True), chunk_size=size, **options)
        return sgd_gradient(method, x, y)[0]

    x, y = (part[1::2] for part in tiny_batch())
    stock = tiny_network(batch_norm=True)
    with tf.GradientTape() as tape:
        losses = -tf.nn.log_softmax(stock(x, training=True))
        objective = tf.reduce_mean(tf.reduce_logsumexp(losses, axis=1))
    expected = flat(tape.gradient(objective, stock.trainable_weights))
    # Of the 18 further pairs this leaves one, which is padded.
    np.testing.assert_allclose(step(17), expected, atol=1e-5)
    np.testing.assert_allclose(step(1000), expected, atol=1e-5)


def test_dropout_masks_follow_the_key_and_the_draw():
    x, y = map(tf.constant, tiny_batch())
    network = tiny_network(dropout=True)
    passes, other = (Passes(network, x, y >= 0, "clean", key) for key in (KEY, KEY + 1))
    np.testing.assert_array_equal(passes(x, 0), passes.clean_logits)
    assert not np.allclose(passes(x, 1), passes(x, 0))
    assert not np.allclose(other(x, 0), passes(x, 0))


def test_vat_at_radius_zero_has_no_loss_under_dropout():
    method = robustlab.VAT(tiny_network(dropout=True, batch_norm=True), epsilon=0)
    assert sgd_gradient(method, *tiny_batch())[1]["unlabeled_loss"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("batch_norm", ["clean", "standard"])
def test_vat_has_the_same_gradient_when_it_skips_the_labelled_rows(batch_norm, monkeypatch):
    def gradient():
        method = robustlab.VAT(tiny_network(batch_norm=True), batch_norm=batch_norm, seed=0)
        return sgd_gradient(method, *tiny_batch())[0]

    skipping = gradient()
    monkeypatch.setattr(Passes, "takes_rows_singly", False)
    np.testing.assert_allclose(skipping, gradient(), atol=1e-4)


def test_vat_finds_the_top_eigenvector():
    # With two classes the divergence's Hessian has rank one, along the difference of the kernels.
    network = keras.Sequential([keras.Input((50,)), keras.layers.Dense(2)])
    x = np.random.default_rng(0).random((8, 50), np.float32)
    direction = np.diff(network.get_weights()[0])[:, 0]
    direction /= np.linalg.norm(direction)
    ends = [robustlab.kl_divergence(network(x), network(x + s * direction)) for s in (0.1, -0.1)]
    _, logs = sgd_gradient(robustlab.VAT(network, 0.1, bounds=None), x, np.full(8, -1))
    assert (
        0.995 * np.mean(np.min(ends, 0))
        <= logs["unlabeled_loss"]
        <= 1.005 * np.mean(np.max(ends, 0))
    )


def test_the_networks_own_penalties_count():
    def network(**penalties):
        keras.utils.set_random_seed(0)
        return keras.Sequential(
            [keras.Input((6, 6, 1)), keras.layers.Flatten(), keras.layers.Dense(4, **penalties)]
        )

    penalties = {
        "kernel_regularizer": keras.regularizers.L2(0.3),
        "activity_regularizer": keras.regularizers.L1(0.2),
    }
    x, y = tiny_batch()
    stock = network(**penalties)
    stock.compile(
        keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    stock.train_on_batch(x, abs(y))
    ours = network(**penalties)
    sgd_gradient(robustlab.ERM(ours), x, abs(y))
    np.testing.assert_allclose(flat(ours.get_weights()), flat(stock.get_weights()), atol=1e-5)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((28, 28, 1), 4, 2),
        ((9, 11, 3), (2, 6), 2),
        ((10, 8, 2), 3, 3),
        ((8, 8, 1), 5, 1),
        ((7, 9, 3), (2, 3), 1),
    ],
)
def test_the_fast_convolution_has_the_same_values_and_gradients(shape, size, stride, padding):
    network = keras.Sequential([keras.Input(shape), keras.layers.Conv2D(5, size, stride, padding)])
    x = tf.constant(tiny_batch(shape=shape)[0])

    def passes(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(network(x))
        return [y, *tape.gradient(y, [x, *network.trainable_weights])]

    with fast_layers(network):
        traced = tf.function(passes).get_concrete_function(tf.TensorSpec([None, *shape]))
    assert "Transpose" in {operation.type for operation in traced.graph.get_operations()}
    np.testing.assert_allclose(flat(traced(x)), flat(passes(x)), rtol=1e-4, atol=1e-4)


def test_what_xla_cannot_compile_is_found_out():
    plain, odd = (
        keras.Sequential([keras.Input((4, 4, 1)), *front, layers.Flatten(), layers.Dense(2)])
        for front in ([], [layers.Resizing(8, 8, "bicubic")])
    )
    assert (compiles_under_xla(plain, (4, 4, 1)), compiles_under_xla(odd, (4, 4, 1))) == (
        True,
        False,
    )


def test_batch_renormalisation_is_refused_and_leaves_no_tape_open():
    stack = [layers.Flatten(), layers.BatchNormalization(renorm=True), layers.Dense(4)]
    with pytest.raises(robustlab.InputError, match="renorm=True"):
        sgd_gradient(
            robustlab.ERM(keras.Sequential([keras.Input((6, 6, 1)), *stack])), *tiny_batch()
        )
    weight = tf.Variable(2.0)

    @tf.function(jit_compile=True, autograph=False)
    def doubled_past_nine(x):  # XLA cannot compile this loop for a tape.
        return tf.while_loop(lambda z: z < 9, lambda z: [z * weight], [x])[0]

    assert doubled_past_nine(tf.constant(1.0)) == 16
