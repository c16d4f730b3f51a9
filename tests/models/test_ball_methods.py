"""L1Adversarial, SDP, TRADES and RST, against NumPy and closed forms."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import robustlab
from certificates.sdp import sdp_upper_bounds
from tests.helpers import (
    dense_network,
    flat,
    least_linear_margins,
    method_of,
    sgd_gradient,
    tiny_batch,
    tiny_network,
)

RANDOM = np.random.default_rng(0)
X = np.clip(RANDOM.normal(0.5, 0.6, (30, 8)), 0, 1).astype(np.float32)


def linear(classes):
    random = np.random.default_rng(classes)
    return random.normal(size=(8, classes)), random.normal(size=classes), np.arange(30) % classes


def test_a_linear_step_is_the_papers_in_numpy():
    kernel, bias, y = linear(4)
    gaps = kernel.T[y][:, None] - kernel.T
    margins = (
        np.einsum("nkd,nd->nk", gaps, X) + bias[y, None] - bias - 0.1 * np.abs(gaps).sum(axis=2)
    )
    rivals = np.where(y[:, None] == np.arange(4), np.inf, margins).argmin(axis=1)
    z = X - 0.1 * np.sign(gaps[range(30), rivals])
    residual = (softmax(z @ kernel + bias, axis=1) - np.eye(4)[y]) / 30
    found, _ = sgd_gradient(
        robustlab.L1Adversarial(dense_network([kernel, bias]), 0.1, l1=0.01, bounds=None), X, y
    )
    np.testing.assert_allclose(
        found, flat([z.T @ residual + 0.01 * np.sign(kernel), residual.sum(axis=0)]), atol=1e-5
    )


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.2), ("l2", 0.5)])
@pytest.mark.parametrize("is_closed_form", [True, False])
def test_both_adversaries_reach_the_worst_loss_of_two_classes_in_a_box(
    norm, radius, is_closed_form
):
    kernel, bias, y = linear(2)
    network = dense_network([kernel, bias])
    if not is_closed_form:
        network = keras.Sequential([keras.Input((8,)), keras.layers.Lambda(lambda v: v), network])
    _, logs = sgd_gradient(
        robustlab.L1Adversarial(network, radius, norm=norm, ascent_steps=20, step_size=0.5), X, y
    )
    expected = np.mean(np.logaddexp(0, -least_linear_margins(kernel, bias, X, y, radius, norm)))
    assert logs["labeled_loss"] == pytest.approx(expected, rel=1e-5 if is_closed_form else 1e-3)


def test_the_ramp_and_the_fast_mode():
    method = robustlab.L1Adversarial(tiny_network(), 0.2, ascent_steps=1, ramp_steps=4)
    method.compile(keras.optimizers.SGD(0.0))
    logs = [method.train_on_batch(*tiny_batch(), return_dict=True) for _ in range(5)]
    assert [row["epsilon"] for row in logs] == pytest.approx([0.05, 0.1, 0.15, 0.2, 0.2])
    assert logs[0]["labeled_loss"] < logs[1]["labeled_loss"] < logs[3]["labeled_loss"]


def test_trades_on_a_linear_model_ends_in_a_corner_and_differentiates_both_arguments():
    kernel, bias, y = linear(2)
    network, x = dense_network([kernel, bias]), tf.constant(X[:1])
    candidates = []
    for side in (1, -1):
        with tf.GradientTape() as tape:
            p, q = (
                tf.nn.softmax(network(z)) for z in (x, x + side * 0.1 * np.sign(np.diff(kernel).T))
            )
            loss = -tf.math.log(p[0, y[0]]) + 3 * tf.reduce_sum(p * tf.math.log(p / q))
        candidates.append(flat(tape.gradient(loss, network.trainable_weights)))
    found, _ = sgd_gradient(robustlab.TRADES(network, 0.1, beta=3, bounds=None), X[:1], y[:1])
    assert min(np.abs(found - expected).max() for expected in candidates) < 1e-5


def test_rst_is_trades_under_the_teachers_labels_and_leaves_the_teacher_alone():
    (x, _), teacher = tiny_batch(), tiny_network(seed=1, batch_norm=True)
    before = flat(teacher.get_weights())
    found, _ = sgd_gradient(robustlab.RST(tiny_network(), teacher, 0.1, seed=0), x, np.full(12, -1))
    expected, _ = sgd_gradient(
        robustlab.TRADES(tiny_network(), 0.1, seed=0), x, np.argmax(teacher(x), 1)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_array_equal(flat(teacher.get_weights()), before)


@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_the_sdp_loss_converges_to_that_of_the_certificate(loss):
    network, (x, y) = method_of("sdp").network, tiny_batch()
    method = robustlab.SDP(network, 0.1, l1=0.01, ramp_steps=0, sdp_loss=loss)
    method.compile(keras.optimizers.SGD(0.0))
    method.fit(x, abs(y), batch_size=12, epochs=40, verbose=0)
    logs = method.train_on_batch(x, abs(y), return_dict=True)
    first, _, second, _ = network.get_weights()
    differences = np.float64(second.T[:, None] - second.T).reshape(16, -1)
    table = sdp_upper_bounds(np.float64(first.T), differences).reshape(4, 4)
    worst = network(x).numpy() + 0.1 / 4 * table[abs(y)]
    hinge = np.max(worst + 1 - np.eye(4)[abs(y)], axis=1) - worst[range(12), abs(y)]
    expected = hinge if loss == "hinge" else robustlab.cross_entropy(worst, abs(y))
    assert logs["labeled_loss"] == pytest.approx(np.mean(expected), rel=2e-3)
    assert logs["l1_penalty"] == pytest.approx(0.01 * np.abs(first).sum(), rel=1e-5)


def test_sdp_training_names_a_network_that_it_cannot_bound():
    with pytest.raises(robustlab.InputError, match=r"one_hidden_layer\. This has Conv2D"):
        robustlab.SDP(tiny_network())


@pytest.mark.usefixtures("unchecked")
@pytest.mark.slow
def test_a_run_reports_the_gap_and_l1_narrows_it(digits_file, digits, tmp_path):
    def result(l1):
        folder = robustlab.train(
            recipe="paper_l1_linear",
            dataset=digits_file,
            labels=150,
            steps=500,
            validate_every=500,
            l1=l1,
            report=False,
            out=tmp_path / str(l1),
        )
        return json.loads((folder / "result.json").read_text()), folder

    (plain, _), (sparse, folder) = result(0), result(0.005)
    assert (
        sparse["robust_gap"]
        == sparse["robust_test_error"] - sparse["robust_train_error"]
        < plain["robust_gap"]
    )
    assert sparse["sparsity"] > plain["sparsity"]
    model = keras.saving.load_model(folder / "model.keras")
    assert sparse["l1_norm"] == pytest.approx(np.abs(model.get_weights()[0]).sum(), rel=1e-5)
    report = robustlab.evaluate(folder, epsilon=0.03, certify=True)
    assert (
        report.results[0]["robust_error"]
        == report.results[0]["certified_error"]
        == sparse["robust_test_error"]
    )
    assert [bound["quantities"]["n"] for bound in report.models[0]["bounds"]] == [150] * 6
