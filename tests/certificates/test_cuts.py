"""Cuts against the ReLU itself, and the bounds that use them against brute force and a solver."""

import itertools

import keras
import numpy as np
import pytest
from keras import layers

from certificates.branching import Search
from certificates.cuts import Cuts
from certificates.dual import Batch, Dual
from certificates.refining import losses_of, refined
from graph.bounds import Bounds
from graph.reading import read_arrays
from graph.region import Region
from tests.helpers import dense_network
from tests.oracles import exact_margins, random_weights
from threat.box import Box
from threat.norms import NORMS
from threat.threat import Threat


def cube(size):
    return Region(np.zeros(size), -np.ones(size), np.ones(size), 1.0, np.inf, 1)


def heights(cuts, corner, z, variables):
    plane = cuts.towards(corner)
    return plane.slope * z + plane.offset - plane.lean * cuts.forward(variables, corner)


def bounds_for(network, x, radius, norm="linf"):
    region = Region.around(x, Threat(NORMS[norm], radius, Box.of((0, 1))))
    return Bounds(read_arrays(network, x.shape), region)


def test_a_cut_meets_the_relu_at_a_corner_where_the_chord_is_farthest():
    cuts, corner = Cuts.of(np.array([[1.0, -1.0]]), np.zeros(1), 0, cube(2)), np.ones((1, 2))
    assert heights(cuts, corner, 0, corner) == pytest.approx(0)
    assert heights(cuts, 0 * corner, 0, corner) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(10))
def test_no_cut_passes_below_the_relu_at_any_corner(seed):
    """A plane less the ReLU is concave, so it is least at a corner."""
    random = np.random.default_rng(seed)
    weights, bias, slack = random.normal(size=(40, 6)), random.normal(0, 3, 40), random.random(40)
    cuts = Cuts.of(weights, bias, slack, cube(6))
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=6)))
    towards = np.clip(random.normal(0, 2, (1, 6)), -1, 1)
    for z in (corners @ weights.T + bias + side * slack for side in (-1, 1)):
        assert np.all(heights(cuts, towards, z, corners) >= np.maximum(z, 0) - 1e-9)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("leak", [0.0, 0.3])
def test_the_best_values_and_any_others_bound_every_point_of_a_grid(norm, leak):
    keras.utils.set_random_seed(0)
    stack = [keras.Input((2,)), layers.Rescaling(4.0, -2.0)]
    for _ in range(3):
        stack += [layers.Dense(8, bias_initializer="random_normal"), layers.LeakyReLU(leak)]
    network, x = keras.Sequential([*stack, layers.Dense(20)]), np.full(2, 0.5)
    reduction = refined(bounds_for(network, x, 0.3, norm), {}, 0)
    problem, goals = reduction.problem, reduction.goals(np.eye(20), np.zeros(20))
    steps = np.array(list(itertools.product(np.linspace(-0.3, 0.3, 61), repeat=2)))
    steps = steps[np.linalg.norm(steps, NORMS[norm].order, axis=1) <= 0.3]
    least = np.min(network(x + steps), axis=0)
    batch = Dual(problem, goals, Batch.of_roots(problem, 20)).ascend(60, 1.0).batch
    assert batch.share.max() > 0.5
    for noise in (0, 0.1, 3):
        batch.free += np.random.default_rng(0).normal(0, noise, batch.free.shape)
        assert np.all(Dual(problem, goals, batch).bound()[0] <= least)


@pytest.mark.parametrize("seed", range(3))
def test_cuts_and_then_refining_near_the_solvers_answer_without_a_split(seed, monkeypatch):
    weights, x = random_weights((12, 9, 8, 2), seed), np.full(12, 0.5, np.float32)
    truth = exact_margins(weights, x[None], [0], 0.4)[0, 1]

    def gap(losses, seconds):
        bounds = bounds_for(dense_network(weights), x, 0.4)
        reduction = refined(bounds, losses, seconds)
        search = Search(reduction.problem, reduction.goals(np.array([[1.0, -1.0]]), -truth))
        return -search.bounds[0], losses_of(search, reduction.problem, bounds)

    monkeypatch.setattr("certificates.refining._MOST_BRANCHED", 0)
    with_cuts, losses = gap({}, 0)
    refining, _ = gap(losses, 1000)
    monkeypatch.setattr(Cuts, "of", lambda *_: None)
    assert 0 <= refining < with_cuts < 0.9 * gap({}, 0)[0]
