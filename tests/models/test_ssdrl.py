"""The objective of SSDRL and its relatives, against the authors' results and closed forms."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from attacks.ascent import WassersteinAdversary
from tests.helpers import ROOT, dense_network, flat, sgd_gradient, tiny_batch, tiny_network
from threat.box import Box

# Computed with the code of Najafi et al.
REFERENCE = json.loads((ROOT / "tests/fixtures/ssdrl_reference.json").read_text())
X = np.float32(REFERENCE["x_labeled"] + REFERENCE["x_unlabeled"])
Y = np.int32(REFERENCE["y_labeled"] + [-1] * len(REFERENCE["x_unlabeled"]))


def reference_network():
    return dense_network(REFERENCE["weights"], activation="elu")


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["method"])
def test_one_step_matches_the_authors_code(case):
    kind = {"drl": robustlab.DRL, "ssdrl": robustlab.SSDRL, "fast_ssdrl": robustlab.FastSSDRL}
    settings = {name: case[name] for name in ("gamma", "kappa", "ascent_steps", "bounds")}
    attacked = robustlab.wasserstein_attack(
        reference_network(), X[Y >= 0], Y[Y >= 0], case["gamma"],
        steps=case["ascent_steps"], kappa=case["kappa"], bounds=case["bounds"],
    )  # fmt: skip
    np.testing.assert_allclose(attacked, case["x_labeled_adversarial"], atol=1e-5)
    if case["method"] != "drl":
        settings |= {"softmin_lambda": case["softmin_lambda"], "steer": False}
    if case["method"] == "ssdrl":
        settings |= {"label_tolerance": 0, "chunk_size": 25}
    found, _ = sgd_gradient(kind[case["method"]](reference_network(), **settings), X, Y)
    np.testing.assert_allclose(found, flat(case["gradients"]), atol=1e-5)


@pytest.mark.parametrize("power", [-np.inf, 0.0, np.inf])
def test_the_limits_of_lambda_match_a_label_by_label_computation(power):
    network, x = reference_network(), tf.constant(X[Y < 0])
    with tf.GradientTape() as tape:
        columns = []
        for label in range(10):
            y = tf.fill([len(x)], label)
            z = WassersteinAdversary(2.0, 1.0, 2, Box.of((-1, 1))).ascend(
                lambda z, _: network(z), x, y
            )
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, network(z))
            columns.append(loss - tf.reduce_sum((z - x) ** 2, axis=1))
        reduce = {-np.inf: tf.reduce_min, 0.0: tf.reduce_mean, np.inf: tf.reduce_max}[power]
        objective = tf.reduce_mean(reduce(columns, axis=0))
    expected = flat(tape.gradient(objective, network.trainable_weights))
    method = robustlab.SSDRL(network, 2.0, power, ascent_steps=2, bounds=(-1, 1), steer=False)
    found, logs = sgd_gradient(method, X[Y < 0], Y[Y < 0])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert logs["loss"] == pytest.approx(float(objective), rel=1e-5)


def test_without_an_ascent_the_unlabelled_term_is_log_k():
    method = robustlab.SSDRL(
        reference_network(), steer=False, ascent_steps=0, bounds=None, label_tolerance=0
    )
    found, logs = sgd_gradient(method, X[Y < 0], Y[Y < 0])
    assert logs["unlabeled_loss"] == pytest.approx(np.log(10), rel=1e-5)
    np.testing.assert_allclose(found, 0, atol=1e-5)


@pytest.mark.parametrize(
    ("general", "special", "rows"),
    [
        (lambda n: robustlab.SSDRL(n), lambda n: robustlab.DRL(n), slice(0, None, 2)),
        (lambda n: robustlab.SSDRL(n, warmup_steps=1), lambda n: robustlab.DRL(n), slice(None)),
        (
            lambda n: robustlab.FastSSDRL(n, ascent_steps=0, steer=False),
            robustlab.PseudoLabel,
            slice(None),
        ),
        (lambda n: robustlab.DRL(n, ascent_steps=0), robustlab.ERM, slice(None)),
        (lambda n: robustlab.PseudoLabel(n, threshold=0.999), robustlab.ERM, slice(None)),
    ],
    ids=["no unlabelled rows", "warm-up", "fast without ascent", "drl without ascent", "threshold"],
)
def test_special_cases_collapse(general, special, rows):
    x, y = (part[rows] for part in tiny_batch())
    found, expected = (sgd_gradient(make(tiny_network()), x, y)[0] for make in (general, special))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_ascent_reaches_the_closed_form_where_the_loss_is_linear():
    # Far on the wrong side, cross-entropy is the linear w.x + b, so z = x + w / gamma.
    w, gamma = np.float32([1.0, -2.0, 0.5]), 4.0
    network = dense_network([np.stack([0 * w, w], axis=1), [0, 30]])
    x = np.float32([[0.1, 0.2, 0.3]])
    _, logs = sgd_gradient(robustlab.DRL(network, gamma, bounds=None), x, [0])
    assert logs["loss"] == pytest.approx(x[0] @ w + 30 + w @ w / (2 * gamma), rel=1e-6)
    assert logs["transport_cost"] == pytest.approx(w @ w / (2 * gamma**2), rel=1e-5)


def test_weighting_by_shares():
    x, y = tiny_batch()
    _, logs = sgd_gradient(
        robustlab.FastSSDRL(tiny_network(), steer=False, labeled_share=0.25), x, y
    )
    assert logs["loss"] == pytest.approx(
        0.25 * logs["labeled_loss"] + 0.75 * logs["unlabeled_loss"]
    )


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.slow
def test_skipped_labels_cost_no_passes(digits, trained, xla):
    seen = tf.Variable(0.0)

    class Counter(keras.Layer):
        def call(self, x):
            seen.assign_add(tf.cast(tf.shape(x)[0], tf.float32))
            return x

        def compute_output_shape(self, shape):
            return shape

    def step(tolerance):
        twin = keras.models.clone_model(trained)
        twin.set_weights(trained.get_weights())
        network = keras.Sequential([keras.Input((14, 14, 1)), Counter(), twin])
        method = robustlab.SSDRL(
            network, gamma=8, ascent_steps=5, steer=False, label_tolerance=tolerance, chunk_size=16
        )
        seen.assign(0)
        gradient, logs = sgd_gradient(method, digits[2][:64], np.full(64, -1), jit_compile=xla)
        return gradient, logs["ascents"], float(seen)

    (exact, all_ascents, all_rows), (close, ascents, rows) = step(0), step(0.01)
    assert all_ascents == 10
    assert ascents < 4
    # Each skipped pair saves five ascent passes, one for phi and one for the gradient.
    assert all_rows - rows == pytest.approx(7 * 64 * (10 - ascents), abs=7 * 16)
    assert np.linalg.norm(close - exact) < 0.2 * np.linalg.norm(exact)


@pytest.mark.parametrize("start", [0.05, 50.0])
def test_gamma_adapts_until_the_radius_is_reached(digits, trained, start):
    method = robustlab.DRL(trained, gamma=start, ascent_steps=2, target_radius=0.4, leash=3)
    method.compile(keras.optimizers.SGD(0.0))
    history = method.fit(*digits[:2], batch_size=64, epochs=4, steps_per_epoch=60, verbose=0)
    assert history.history["radius"][-1] == pytest.approx(0.4, rel=0.1)


def test_with_a_target_radius_no_input_goes_past_its_leash():
    method = robustlab.DRL(tiny_network(), gamma=1e-4, bounds=None, target_radius=0.1, leash=3)
    assert sgd_gradient(method, *tiny_batch())[1]["radius"] == pytest.approx(0.3, rel=1e-4)
