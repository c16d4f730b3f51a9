"""Certified training: its bound, its two ends, and a run from few labels to a proof."""

import itertools

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import robustlab
from core.formats import read_json
from graph.reading import read_graph
from graph.tensors import Tensors, interval_margins
from tests.helpers import dense_network, sgd_gradient, tiny_batch, tiny_network
from tests.oracles import random_weights
from training.teachers.runs import _ssdrl_plan

EXACT = {"overshoot": 1, "ramp_steps": 0, "l1": 0}


def test_on_a_linear_model_the_loss_is_that_of_each_rivals_worst_corner():
    kernel, bias = random_weights((4, 3), 0)
    x, y = np.random.default_rng(0).random((9, 4), np.float32), np.arange(9) % 3
    moves = 0.2 * np.array(list(itertools.product((-1, 1), repeat=4))) * [1, 1, 1, 0]
    logits = np.clip(x[:, None] + moves, 0, 1) @ kernel + bias
    margins = np.min(logits[range(9), :, y][..., None] - logits, axis=1)
    method = robustlab.IBP(
        dense_network([kernel, bias]), 0.2, bound_share=1, fixed_features=[0, 0, 0, 1], **EXACT
    )
    expected = np.mean(np.log(np.exp(-margins).sum(axis=1)))
    assert sgd_gradient(method, x, y)[1]["labeled_loss"] == pytest.approx(expected, rel=1e-5)


def test_the_bound_lies_below_every_margin_in_the_box():
    (x, y), network = tiny_batch(), tiny_network(batch_norm=True)
    graph, y = read_graph(network, x.shape[1:]), abs(y)
    bound = interval_margins(graph, x - 0.05, x + 0.05, y)
    for signs in np.random.default_rng(0).choice([-1, 1], (20, *x.shape)):
        logits = graph.run(tf.constant(x + 0.05 * signs, tf.float32), Tensors).numpy()
        assert np.all(bound <= logits[range(12), y, None] - logits + 1e-6)


@pytest.mark.parametrize("share", [0.4, 1])
def test_at_radius_0_it_is_plain_training_under_batch_norm_too(share):
    x, y = tiny_batch()
    plain = robustlab.ERM(tiny_network(batch_norm=True))
    method = robustlab.IBP(tiny_network(batch_norm=True), 0, bound_share=share, **EXACT)
    np.testing.assert_allclose(*(sgd_gradient(m, x, abs(y))[0] for m in (method, plain)), atol=1e-5)


def test_with_no_share_of_the_bound_it_is_adversarial_training():
    weights, x, y = random_weights((4, 5, 2), 0), np.full((6, 4), 0.5, np.float32), np.arange(6) % 2
    methods = (
        robustlab.IBP(dense_network(weights), 0.1, bound_share=0, seed=0, **EXACT),
        robustlab.L1Adversarial(dense_network(weights), 0.1, ascent_steps=1, seed=0),
    )
    np.testing.assert_allclose(*(sgd_gradient(method, x, y)[0] for method in methods), atol=1e-5)


def test_a_layer_without_a_bound_is_refused():
    stack = [keras.Input((3,)), keras.layers.LayerNormalization(name="odd"), keras.layers.Dense(2)]
    with pytest.raises(robustlab.InputError, match="odd"):
        robustlab.IBP(keras.Sequential(stack))


@pytest.mark.slow
def test_a_run_trains_its_teacher_and_ends_with_a_model_that_is_proved(
    digits_file, tmp_path, monkeypatch
):
    def small_teacher(plan):
        return _ssdrl_plan(plan).but(network="small_cnn", augment=0.0, shift=1)

    monkeypatch.setattr("training.teachers.runs._ssdrl_plan", small_teacher)
    flags = {"labels": 200, "validation_labels": 60, "steps": 300, "validate_every": 300}
    run = robustlab.train(
        method="ibp", dataset=digits_file, epsilon=0.05, report=False, out=tmp_path, **flags
    )
    teacher, result = read_json(run / "teacher/result.json"), read_json(run / "result.json")
    assert teacher["split_hash"] == result["split_hash"]
    history = pd.read_csv(run / "history.csv").iloc[-1]
    assert history.validation_pgd_error <= history.validation_certified_error < 0.4
    with np.load(digits_file) as arrays:
        proved = robustlab.certify(
            run / "model.keras", arrays["x_test"], arrays["y_test"], 0.05, seconds=0
        )
    assert proved.mean() > 0.55
