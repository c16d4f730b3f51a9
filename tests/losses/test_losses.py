import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from scipy.special import logsumexp, softmax

import robustlab
from losses.classification import (
    cross_entropy,
    kl_divergence,
    log_odds_against,
    margin,
    targeted_dlr,
)
from losses.softmin import labels_that_weigh, softmin, weight_lost

VALUES = np.random.default_rng(0).uniform(0, 8, (50, 10))


def gradient_of(function, values):
    values = tf.constant(values, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(values)
        result = function(values)
    return tape.gradient(result, values).numpy()


@pytest.mark.parametrize("power", [-1e4, -10, -1, -1e-3, -1e-7, 1e-7, 0.5, 200])
def test_softmin_matches_float64_and_its_gradient_is_the_softmax(power):
    expected = (logsumexp(power * VALUES, axis=1) - np.log(10)) / power
    np.testing.assert_allclose(softmin(np.float32(VALUES), power), expected, atol=5e-6)
    found = gradient_of(lambda values: softmin(values, power), VALUES)
    np.testing.assert_allclose(found, softmax(power * VALUES, axis=1), atol=1e-4)


@pytest.mark.parametrize(("power", "limit"), [(-np.inf, np.min), (0, np.mean), (np.inf, np.max)])
def test_softmin_limits(power, limit):
    np.testing.assert_allclose(softmin(np.float32(VALUES), power), limit(VALUES, axis=1), rtol=1e-6)


def test_softmin_over_kept_labels_still_divides_by_all():
    kept = np.median(VALUES, axis=1, keepdims=True) >= VALUES
    expected = -np.log(np.sum(np.exp(-VALUES) * kept, axis=1) / 10)
    np.testing.assert_allclose(softmin(np.float32(VALUES), -1.0, kept), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("power", "tolerance", "expected"),
    [(-1, 0.01, 2), (-0.5, 0.01, 3), (-10, 0.01, 2), (-1, 0, 4), (0, 0.01, 4), (-np.inf, 0.01, 4)],
)
def test_which_labels_are_kept(power, tolerance, expected):
    logits = tf.math.log([[1, 0.02, 0.005, 1e-6]])
    assert np.sum(labels_that_weigh(logits, power, tolerance)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_weight_lost_bounds_the_skipped_weight(seed):
    random = np.random.default_rng(seed)
    logits = tf.constant(random.normal(0, 4, (30, 10)), tf.float32)
    clean = -tf.nn.log_softmax(logits)
    phi = clean + random.exponential(1, (30, 10)).astype(np.float32)
    kept = labels_that_weigh(logits, -1.0, 0.05)
    lost = np.sum(softmax(-phi, axis=1) * ~kept.numpy(), axis=1)
    assert lost.max() > 0
    assert np.all(lost <= weight_lost(clean, phi, -1.0, kept) + 1e-6)


def test_kl_has_the_right_order_and_stays_finite():
    p, q = tf.math.log([[0.9, 0.1]]), tf.math.log([[0.5, 0.5]])
    assert float(kl_divergence(p, q)[0]) == pytest.approx(0.368, abs=1e-3)
    extreme = [[200.0, -200.0]]
    assert float(kl_divergence(tf.constant(extreme), -tf.constant(extreme))[0]) == pytest.approx(
        400
    )
    assert np.isfinite(gradient_of(lambda logits: kl_divergence(logits, -logits), extreme)).all()


def test_cross_entropy_is_the_softplus_of_the_log_odds():
    logits, labels = tf.constant(VALUES, tf.float32), tf.range(50) % 10
    expected = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    np.testing.assert_allclose(cross_entropy(logits, labels), expected, rtol=1e-5)
    np.testing.assert_allclose(
        tf.nn.softplus(log_odds_against(logits, labels)), expected, rtol=1e-5
    )
    sure = gradient_of(lambda z: log_odds_against(z, tf.constant([0])), [[1e4, 0.0, -1e4]])
    np.testing.assert_allclose(sure, [[-1, 1, 0]])


def test_margin_and_dlr_by_hand():
    logits, label, target = tf.constant([[5.0, 1.0, 4.0, 2.0]]), tf.constant([0]), tf.constant([1])
    assert margin(logits, label)[0] == 1
    assert float(targeted_dlr(logits, label, target)[0]) == pytest.approx(-4 / (5 - 1.5))
    assert targeted_dlr(logits[:, :3], label, target)[0] == -4
    assert targeted_dlr(logits[:, :2], label, target)[0] == -4


@pytest.mark.parametrize("power", [-5.0, -1.0, 0.0, 2.0])
def test_the_softmin_under_a_prior(power):
    values, logits = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    prior = special.softmax(logits, axis=1)
    expected = (
        np.log(np.sum(prior * np.exp(power * values), 1)) / power
        if power
        else np.sum(prior * values, 1)
    )
    found = robustlab.softmin(values, power, prior_logits=logits)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    even = robustlab.softmin(values, power, prior_logits=0 * logits)
    np.testing.assert_allclose(even, robustlab.softmin(values, power), atol=1e-5)
