"""The teacher that steers SSDRL, and the rows that it drops."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import robustlab
from tests.helpers import dense_network, error_of, flat, sgd_gradient, tiny_batch, tiny_network


@pytest.mark.parametrize("compiling", [{}, {"jit_compile": False}, {"jit_compile": True}])
def test_a_steered_step_is_its_formula_whether_rows_are_dropped_or_masked(compiling):
    (x, y), network = tiny_batch(rows=24), tiny_network()
    beliefs, labeled = special.softmax(network(x), axis=1), y >= 0
    choice, confidence = beliefs.argmax(axis=1), beliefs.max(axis=1)
    bars = np.array(
        [
            confidence[~labeled & (choice == k)].mean() if k in choice[~labeled] else 0
            for k in range(4)
        ]
    )
    counts = ~labeled & (confidence > bars[choice] - 1e-4)
    trust = beliefs[labeled, y[labeled]].mean()
    shares = np.bincount(y[labeled], minlength=4), np.bincount(choice[~labeled], minlength=4)
    damping = np.minimum(shares[0][choice] / np.maximum(shares[1][choice], 1), 1)
    prior = beliefs**2 / np.sum(beliefs**2, axis=1, keepdims=True)
    with tf.GradientTape() as tape:
        p = tf.nn.softmax(network(x))
        loss = -tf.reduce_mean(tf.math.log(tf.gather(p[labeled], y[labeled], batch_dims=1)))
        loss -= (
            trust**2
            * tf.reduce_sum((damping * tf.math.log(tf.reduce_sum(prior * p, 1)))[counts])
            / 12
        )
    expected = flat(tape.gradient(loss, network.trainable_weights))
    method = robustlab.SSDRL(network, ascent_steps=0, label_tolerance=0, steer=True)
    found, logs = sgd_gradient(method, x, y, **compiling)
    assert 0 < counts.sum() < 12
    assert logs["counted"] == pytest.approx(counts.sum() / 12)
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.slow
def test_steering_finds_the_gap_between_clusters_that_two_labels_miss():
    random = np.random.default_rng(0)
    y = np.arange(600) % 2
    x = np.float32(np.c_[2 * y - 1 + random.normal(0, 0.2, 600), random.normal(0, 1, 600)])
    x[:2], shown = [[-1, -1], [1, 1]], np.where(np.arange(600) < 2, y, -1)
    errors = []
    for method in (robustlab.DRL, robustlab.FastSSDRL):
        network = dense_network([np.zeros((2, 2)), np.zeros(2)])
        steering = {"steer": True, "warmup_steps": 30} if method is robustlab.FastSSDRL else {}
        model = method(
            network, ascent_steps=1, bounds=None, target_radius=0.2, augment=1, seed=0, **steering
        )
        model.compile(keras.optimizers.Adam(0.05))
        model.fit(x, shown, batch_size=64, steps_per_epoch=400, verbose=0)
        errors.append(error_of(network, x, y))
    assert errors[0] > 0.1 > 0.02 > errors[1]


def test_augmentation_keeps_to_the_box_and_leaves_fixed_features():
    seen = []

    class Watched(robustlab.ERM):
        def finish_step(self, step):
            seen.append(step.x.numpy())
            return super().finish_step(step)

    x, fixed = np.random.default_rng(0).random((40, 3), np.float32), [True, False, False]
    network = dense_network([np.ones((3, 2)), np.zeros(2)])
    sgd_gradient(
        Watched(network, bounds=(0, 1), fixed_features=fixed, augment=3), x, np.arange(40) % 2
    )
    np.testing.assert_array_equal(seen[0][:, 0], x[:, 0])
    assert (seen[0].min(), seen[0].max()) == (0, 1)
