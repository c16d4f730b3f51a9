"""Bounds, attacks and the judge of valid rows, each against enumeration."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from attacks.classifier import Classifier
from attacks.columns import search_columns
from certificates.cache import ProofCache
from certificates.certifier import Certifier, Request
from data.tables.columns import Column
from evaluation.array_attacks import array_subject
from evaluation.attacking import searches_columns
from evaluation.scores import margins_of
from evaluation.targeting import aimed
from flags.evaluation import AttackConfig
from models.networks.ramps.network import ramps_network, ramps_of
from tests.tables import encoded, least_margins, random_cells, random_network, reachable, threat_of
from threat.box import Box
from threat.norms import NORMS
from threat.tables import box_of
from threat.threat import Threat


def case(seed, classes, is_additive=False, count=25):
    random = np.random.default_rng(seed)
    sample = encoded(random_cells(random, 200))
    network, rows = (
        random_network(random, sample, classes, is_additive),
        random_cells(random, count),
    )
    x = encoded(rows)
    return network, rows, x, np.argmax(network(x), 1)


def verifier_of(network, x, norm):
    return Certifier(Classifier.of(network, x), x, NORMS[norm]).ramps


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_no_bound_lies_above_the_least_margin(seed, norm):
    radius, target = (0.5, 1.0, 1.3, 0.8)[seed], (None, 0)[seed % 2]
    network, rows, x, labels = case(seed, 2 + seed // 2)
    labels = labels if target is None else np.maximum(labels, 1)
    bounds = verifier_of(network, x, norm).margins(x, labels, threat_of(norm, radius, target))
    truth = least_margins(network, rows, labels, norm, radius, target)
    assert np.all(bounds <= truth) and np.all(np.isfinite(bounds))


@pytest.mark.parametrize("radius", [0.4, 1.0])
def test_for_a_sum_over_columns_the_bound_is_exact_in_linf_and_close_in_l2(radius):
    network, rows, x, labels = case(5, 3, is_additive=True)
    for norm, mean_gap in (("linf", 5e-3), ("l2", 0.15)):  # Whole steps leave a knapsack's gap.
        bounds = verifier_of(network, x, norm).margins(x, labels, threat_of(norm, radius))
        gaps = least_margins(network, rows, labels, norm, radius) - bounds
        assert gaps.min() >= 0 and gaps.mean() < mean_gap


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_on_numbers_that_move_freely_no_sampled_point_lies_below_the_bound(norm):
    random = np.random.default_rng(0)
    x = (random.normal(size=(300, 3)) * [1, 30, 0.1] + [0, 1000, 0]).astype(np.float32)
    inner = random_network(random, (x - [0, 1000, 0]) / [1, 30, 0.1], 2)
    front = keras.layers.Normalization(mean=[0, 1000, 0], variance=[1, 900, 0.01])
    network, x = keras.Sequential([keras.Input((3,)), front, inner]), x[:20]
    labels = np.argmax(network(x), 1)
    bounds = verifier_of(network, x, norm).margins(
        x, labels, Threat(NORMS[norm], 0.3, Box.of(None))
    )
    moves = random.uniform(-1, 1, (3000, 3))
    moves *= 0.3 / np.maximum(np.linalg.norm(moves, NORMS[norm].order, axis=1, keepdims=True), 0.7)
    for row, label, bound in zip(x, labels, bounds, strict=True):
        assert bound <= margins_of(network(row + moves).numpy(), np.full(3000, label)).min()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_search_finds_the_worst_row_and_only_valid_ones(norm):
    network, rows, x, labels = case(7, 3, count=40)
    run = tf.function(network, input_signature=[tf.TensorSpec([None, 10])])
    found = search_columns(
        lambda z, numbers: margins_of(run(z).numpy(), labels[numbers]),
        x,
        threat_of(norm, 1.0),
        np.random.default_rng(0),
    )
    for row, z in zip(rows, found.z, strict=True):
        assert np.abs(encoded(reachable(row, norm, 1.0)) - z).max(axis=1).min() < 1e-5
    gaps = found.score - least_margins(run, rows, labels, norm, 1.0)
    assert gaps.min() > -1e-4 and np.mean(gaps < 1e-4) >= 0.7 and gaps.mean() < 0.05


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_threat_allows_what_enumeration_reaches_and_nothing_else(norm):
    random, threat = np.random.default_rng(1), threat_of(norm, 1.0)
    for row in random_cells(random, 12):
        inside, wider = set(reachable(row, norm, 1.0)), reachable(row, "linf", 1.6)
        x = encoded([row] * len(wider))
        assert threat.allows(x, encoded(wider)).tolist() == [one in inside for one in wider]
        for feature in (0, 3, 5, 8, 9):  # Half a step, a fixed number, a mix of two categories.
            assert not threat.allows(x[:1], x[:1] + 0.1 * np.eye(10)[feature])[0]


@pytest.mark.parametrize("target", [None, 0])
def test_any_other_network_is_proved_only_where_no_switch_breaks_it(target):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(6, "relu"), keras.layers.Dense(3)]
    network = keras.Sequential([keras.Input((10,)), *layers])
    network.layers[-1].bias.assign([-1, 1.2, 0])
    rows = random_cells(np.random.default_rng(2), 30)
    x = encoded(rows)
    labels = np.maximum(np.argmax(network(x), 1), 1)
    request = Request(
        x.__getitem__, dict(enumerate(labels)), threat_of("linf", 0.8, target), seconds=0
    )
    certifier = Certifier(Classifier.of(network, x), x, NORMS["linf"])
    proved = np.array([v.is_proved for v in certifier.certify(request, ProofCache()).values()])
    stands = least_margins(network, rows, labels, "linf", 0.8, target) > 0
    assert proved.any() and not stands.all() and np.all(stands[proved])


def test_the_knots_are_values_that_occur_and_a_changed_network_is_not_taken_for_ramps():
    x = np.random.default_rng(0).poisson(30, (500, 2)).astype(np.float32)
    network = ramps_network(x, 2)
    starts = ramps_of(network).starts
    np.testing.assert_allclose(starts, starts.round(), atol=1e-4)
    network.get_layer("to_ramps").kernel.assign_add(np.full((2, len(starts)), 0.01))
    assert ramps_of(network) is None


def test_a_target_among_many_classes_keeps_the_search_over_columns():
    network, _, x, labels = case(3, 3)
    subject = aimed(array_subject(network, x, labels, None, None), np.arange(len(x)), 0)
    assert searches_columns(subject, AttackConfig())


@pytest.mark.parametrize(("step", "radius"), [(1.0, 0.5), (None, 1e-6)])
def test_blanks_in_a_column_do_not_hide_that_it_can_barely_move(step, radius):
    column = Column("late", change=1.0, step=step, fill=2.0, flags_missing=True)
    threat = Threat(NORMS["linf"], radius, box_of([column], 0, 1))
    x = np.float32([[0, 0], [5, 0], [2, 1]])
    assert threat.warning(x) and not threat.at(1.0).warning(x)
