"""The attacks against closed forms and solvers, and the mistakes that other tools have shipped."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from attacks.apgd import checkpoint_windows
from attacks.attacker import Attacker, Rows
from attacks.classifier import Classifier
from attacks.state import AttackState
from attacks.strong import polish
from attacks.worst_case import Found
from graph.reading import is_linear
from tests.helpers import (
    dense_network,
    error_of,
    flat,
    least_linear_margins,
    tiny_batch,
    tiny_network,
)
from threat.box import Box
from threat.norms import L2, LINF, Ball
from threat.rows import unit_length
from threat.threat import Threat

UNIT = Box.of((0, 1))
ATTACKS = {
    "fgsm": robustlab.fgsm,
    "pgd": lambda *args, **threat: robustlab.pgd(*args, steps=5, step_size=3, **threat),
    "apgd": lambda *args, **threat: robustlab.apgd(*args, steps=10, **threat),
    "square": lambda *args, **threat: robustlab.square_attack(*args, steps=30, **threat),
    "strong": robustlab.strong_attack,
}


def distances(z, x, norm):
    return np.linalg.norm((z - x).reshape(len(x), -1), np.inf if norm == "linf" else 2, axis=1)


def linear_problem(classes, seed=0):
    """Half of the features sit on a side of the box, as MNIST's pixels do."""
    random = np.random.default_rng(seed)
    kernel = random.normal(size=(20, classes))
    weights = [kernel, -kernel.sum(axis=0) / 2]
    x = np.clip(random.normal(0.5, 0.8, (200, 20)), 0, 1).astype(np.float32)
    return weights, x, np.argmax(x @ weights[0] + weights[1], axis=1)


def test_tiny_and_zero_gradients():
    lengths = np.linalg.norm(unit_length(tf.constant([[1e-9] * 4, [1e-30] * 4, [0.0] * 4])), axis=1)
    np.testing.assert_allclose(lengths, [1, 1, 0], rtol=1e-6)
    flat_model = dense_network([np.zeros((4, 2)), [1, 0]], activation=None)
    x = np.full((3, 4), 0.5, np.float32)
    for attack in (ATTACKS["pgd"], ATTACKS["apgd"], ATTACKS["fgsm"]):
        assert np.isfinite(attack(flat_model, x, [0, 0, 0], 0.3, "l2")).all()
    assert np.isfinite(robustlab.pgm(flat_model, x, [0, 0, 0], 0.3)).all()


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.15), ("l2", 0.7)])
@pytest.mark.parametrize(
    ("name", "classes"), [("fgsm", 2), ("pgd", 2), ("apgd", 2), ("strong", 2), ("strong", 10)]
)
def test_on_a_linear_model_the_closed_form_is_reached(name, classes, norm, radius):
    weights, x, y = linear_problem(classes)
    radius /= 1 if classes == 2 else 3
    truth = least_linear_margins(*weights, x, y, radius, norm) < 0
    network = dense_network(weights)
    # A layer of no known kind hides that it is linear, so the whole ensemble has to find out.
    hidden = keras.Sequential([keras.Input((20,)), keras.layers.Lambda(lambda v: v), network])
    assert 0.1 < truth.mean() < 0.95
    assert (is_linear(network), is_linear(hidden)) == (True, False)
    np.testing.assert_array_equal(
        np.argmax(network(ATTACKS[name](hidden, x, y, radius, norm)), 1) != y, truth
    )
    if name == "strong":
        np.testing.assert_array_equal(
            np.argmax(network(robustlab.linear_attack(network, x, y, radius, norm)), 1) != y, truth
        )


@pytest.mark.parametrize(("norm", "radius"), [("linf", 8 / 255), ("l2", 0.3)])
@pytest.mark.parametrize("name", ATTACKS)
def test_every_point_lies_in_ball_and_box(name, norm, radius):
    # Inputs of rank 4 on the sides of a box that differs by feature, three classes, an odd batch.
    shape, random = (2, 3, 2, 2), np.random.default_rng(0)
    high, fixed = np.float32([1, 2]), random.random(shape) < 0.2
    x = np.float32(random.integers(2, size=(5, *shape)) * high)
    network = dense_network(
        [random.normal(size=(24, 8)), np.ones(8), random.normal(size=(8, 3)), np.zeros(3)], shape
    )
    z = ATTACKS[name](
        network,
        x,
        np.argmax(network(x), 1),
        radius,
        norm,
        bounds=(0, high),
        fixed_features=fixed,
        batch_size=4,
    )
    assert z.shape == x.shape
    assert np.all((z >= 0) & (z <= high))
    assert np.all((z == x)[:, fixed])
    assert 0 < distances(z, x, norm).max() <= radius + 1e-6


def test_batch_size_and_label_shape_change_nothing(digits, trained):
    x, y = digits[2][:5], digits[3][:5]
    expected = robustlab.pgd(trained, x, y, 0.05, steps=3)
    np.testing.assert_allclose(
        robustlab.pgd(trained, x, y[:, None], 0.05, steps=3, batch_size=4), expected, atol=1e-6
    )
    np.testing.assert_allclose(
        robustlab.pgd(trained, x, np.eye(10)[y], 0.05, steps=3, batch_size=1), expected, atol=1e-6
    )


def test_batch_norm_and_dropout_are_left_alone():
    network, (x, _) = tiny_network(batch_norm=True, dropout=True), tiny_batch()
    y, before = np.argmax(network(x), 1), flat(network.get_weights())
    first, second = (robustlab.pgd(network, x, y, 0.1, steps=5) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(flat(network.get_weights()), before)


def test_an_iterate_on_the_way_counts():
    # Class 1 wins only in a narrow band around 0.6, which the second step leaves again.
    band = dense_network([[[1, -1]], [-0.6, 0.6], [[0, -10], [0, -10]], [0, 0.1]])
    rows = Rows.untargeted(np.float32([[0.4], [0.5]]), np.zeros(2))
    attacker = Attacker(Classifier.of(band, rows.x), Threat(LINF, 0.4, UNIT))
    found = attacker.pgd(rows, 0.4, 2, (0.5, 0.5), start=rows.x)
    assert list(found.score < 0) == [True, False]
    assert found.z[0, 0] == pytest.approx(0.6)


def test_two_attacks_that_each_break_one_point_break_both():
    rows = Rows.untargeted(np.zeros((2, 1), np.float32), np.zeros(2))
    state = AttackState(None, rows, 1.0)
    state.run("first", lambda rows: Found(rows.x + 1, np.array([-1, 1])), np.arange(2))
    state.run("second", lambda rows: Found(rows.x + 2, np.array([1, -1])), np.arange(2))
    assert (list(state.z[:, 0]), len(state.standing())) == ([1, 2], 0)
    assert state.tally == {"first": 1, "second": 1}


def test_polishing_breaks_close_examples_that_can_be_broken_and_no_others():
    weights, x, y = linear_problem(classes=2)
    attacker = Attacker(Classifier.of(dense_network(weights), x), Threat(LINF, 0.05, UNIT))
    state = AttackState(attacker, Rows.untargeted(x, y), 0.05)
    state.run("short", lambda rows: attacker.fgsm(rows, 0.04), state.standing())
    closest, exact = state.standing(8), least_linear_margins(*weights, x, y, 0.05, "linf")
    polish(state)
    assert state.tally["polishing"] > 0
    np.testing.assert_array_equal(state.scores[closest] < 0, exact[closest] < 0)


def test_apgd_checkpoints_are_the_papers():
    assert list(np.flatnonzero(checkpoint_windows(100))) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.08), ("l2", 0.7)])
def test_square_nears_the_gradient_attacks_without_gradients(digits, trained, norm, radius):
    x, y = digits[2][:100], digits[3][:100]
    blind = keras.Sequential(
        [keras.Input(x.shape[1:]), keras.layers.Lambda(tf.stop_gradient), trained]
    )
    clean = error_of(trained, x, y)
    white = error_of(trained, robustlab.pgd(trained, x, y, radius, norm), y)
    black = error_of(trained, robustlab.square_attack(blind, x, y, radius, norm, steps=1500), y)
    assert white > clean + 0.2
    assert black > clean + 0.6 * (white - clean)


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.06), ("l2", 0.6)])
def test_pgd_is_as_strong_as_arts(digits, trained, norm, radius):
    from art.attacks.evasion import ProjectedGradientDescent

    from benchmarks.peers.art_attacks import art_classifier

    x, y = digits[2:]
    keras.utils.set_random_seed(0)
    theirs = ProjectedGradientDescent(
        art_classifier(trained),
        np.inf if norm == "linf" else 2,
        radius,
        radius / 8,
        max_iter=20,
        num_random_init=1,
        batch_size=200,
        verbose=False,
    )
    ours = robustlab.pgd(trained, x, y, radius, norm, steps=20, step_size=1 / 8)
    assert error_of(trained, ours, y) >= error_of(trained, theirs.generate(x, y), y) - 0.01


def test_pgm_follows_the_papers_formula():
    weights, x, y = linear_problem(2)
    heading = np.where(y[:, None] == 0, 1, -1) * np.diff(weights[0])[:, 0]
    expected = x + 0.5 * heading / np.linalg.norm(heading, axis=1, keepdims=True)
    scaled = dense_network([weights[0] / 10, weights[1] / 10])
    np.testing.assert_allclose(robustlab.pgm(scaled, x, y, 0.5, bounds=None), expected, atol=1e-5)


def test_a_projection_is_feasible_from_anywhere():
    random = np.random.default_rng(0)
    x = np.clip(random.normal(0.5, 0.6, (500, 30)), 0, 1).astype(np.float32)
    far = x + np.float32(random.normal(size=x.shape) * 10.0 ** random.uniform(-3, 4, (500, 1)))
    z = Ball(x, 0.7, L2, UNIT).project(far).numpy()
    assert UNIT.holds(z).all()
    assert distances(z, x, "l2").max() <= 0.7 + 1e-5
