"""The theorems of both papers, against solvers, enumeration and sums done by hand."""

import itertools
import math

import cvxpy
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import robustlab
from tests.helpers import dense_network
from theory.rademacher import penalized_supremum
from threat.norms import dual

RANDOM = np.random.default_rng(0)
X = RANDOM.random((60, 5)).astype(np.float32)
KERNEL, BIAS = RANDOM.normal(size=(5, 3)), np.array([0.1, -0.2, 0.0])
Y = np.argmax(X @ KERNEL + BIAS, axis=1)
TWO_LAYERS = [RANDOM.normal(size=shape) for shape in ((5, 4), 4, (4, 3), 3)]


def solved_supremum(u, v, p):
    """By symmetry the best w has the signs of u, which makes the program convex for any v."""
    w = cvxpy.Variable(len(u), nonneg=True)
    return cvxpy.Problem(cvxpy.Maximize((np.abs(u) - v) @ w), [cvxpy.norm(w, p) <= 1]).solve()


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
@pytest.mark.parametrize("v", [-0.4, 0.0, 0.7, 5.0])
def test_the_inner_supremum_agrees_with_a_solver(p, v):
    u = np.random.default_rng(1).normal(size=6)
    assert penalized_supremum(u, v, dual(p)) == pytest.approx(solved_supremum(u, v, p), abs=1e-5)


def test_equation_10_as_printed_is_too_large():
    u, v, w = np.array([1, 0.2]), 0.5, cvxpy.Variable(2)
    truth = cvxpy.Problem(cvxpy.Maximize(u @ w - v * cvxpy.norm1(w)), [cvxpy.norm2(w) <= 1]).solve()
    assert np.linalg.norm(u - v * np.sign(u)) == pytest.approx(0.583, abs=1e-3)
    assert penalized_supremum(u, v, 2) == pytest.approx(truth, abs=1e-6) == 0.5


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("epsilon", [0, 0.01, 0.3, 10])
def test_theorem_2_holds_on_digits(digits, p, epsilon):
    found = robustlab.linear_complexities(
        digits[0][:200], digits[1][:200] % 2, epsilon, p, weight_limit=2
    )
    assert found.lower * (1 - 1e-12) <= found.adversarial <= found.upper * (1 + 1e-12)


def test_the_monte_carlo_complexities_agree_with_enumeration():
    x, y = X[:8], np.array([1, -1] * 4)
    signs = np.array(list(itertools.product([-1, 1], repeat=8)))
    u, v = signs @ (y[:, None] * x), 0.3 * signs.sum(axis=1, keepdims=True)
    found = robustlab.linear_complexities(x, y, 0.3, draws=5000)
    assert found.natural == pytest.approx(np.linalg.norm(u, axis=1).mean() / 8, rel=0.03)
    assert found.adversarial == pytest.approx(
        np.linalg.norm(np.maximum(abs(u) - v, 0), axis=1).mean() / 8, rel=0.03
    )


def test_theorems_3_and_4_by_hand():
    # With zero inputs only the constant feature is left, and E|sum sigma| is about sqrt(2n / pi).
    count, model = 400, dense_network([[[1, -1]], [2, -2]])
    x, y, mean_sum = np.zeros((count, 1)), np.zeros(count, int), math.sqrt(2 * count / math.pi)
    confidence = 3 * math.sqrt(math.log(2 / 0.05) / (2 * count))
    clean = robustlab.linear_margin_bound(model, x, y, margin=3, weight_limit=2.5)
    assert list(clean.terms.values()) == pytest.approx(
        [0, 4 * 2 * 2.5 / (3 * count) * mean_sum, confidence], rel=0.08
    )
    assert not clean.is_vacuous
    robust = robustlab.linear_margin_bound(model, x, y, 0.5, margin=3, weight_limit=2.5)
    scale = 2 * 2.5 * 2 / 3
    assert list(robust.terms.values()) == pytest.approx(
        [1, scale * mean_sum / count, scale * 0.5 * 2 / 20, confidence], rel=0.08
    )
    assert robust.is_vacuous
    assert "vacuous" in str(robust)


def test_a_limit_that_was_not_fixed_in_advance_is_paid_for():
    model = dense_network([KERNEL, BIAS])
    picked = robustlab.linear_margin_bound(model, X, Y)
    fixed = robustlab.linear_margin_bound(model, X, Y, weight_limit=picked.quantities["W"])
    assert picked.quantities["norm"] <= picked.quantities["W"] < 2 * picked.quantities["norm"]
    assert picked.terms["confidence"] > fixed.terms["confidence"]
    with pytest.raises(robustlab.InputError, match="outside weight_limit"):
        robustlab.linear_margin_bound(model, X, Y, weight_limit=0.1)


def test_theorems_5_6_and_8_by_hand():
    w1, b1, w2, b2 = TWO_LAYERS
    first, second = np.block([[w1.T, b1[:, None]], [np.zeros((1, 5)), 1]]), np.c_[w2.T, b2]
    s = np.array([np.linalg.norm(m, 2) for m in (first, second)])
    b = np.array([np.linalg.norm(m, axis=1).sum() for m in (first, second)])
    size, model = np.linalg.norm(np.c_[X, np.ones(60)]), dense_network(TWO_LAYERS)

    def covering(constant, s, b):
        return (
            4 / 60**1.5
            + constant
            * np.log(60)
            * np.log(12)
            / 60
            * size
            * s.prod()
            * np.sum((b / s) ** (2 / 3)) ** 1.5
        )

    assert robustlab.spectral_complexity_bound(model, X).value == pytest.approx(
        covering(26, s, b), rel=1e-5
    )
    floor = robustlab.adversarial_complexity_floor(model, X, Y, 0.1)
    assert floor.quantities["r"] == pytest.approx(s.prod(), rel=1e-5)
    assert floor.value < floor.quantities["complexity of the linear subclass"] < 4 * floor.value

    s, b = (2 ** np.ceil(np.log2(norms)) for norms in (s, [np.abs(first).sum(), b[1]]))
    bound = robustlab.sdp_margin_bound(model, X, Y, 0.1, margin=2)
    assert bound.terms["complexity of the data"] == pytest.approx(covering(60, s, b) / 2, rel=1e-5)
    assert bound.terms["complexity of the adversary"] == pytest.approx(0.1 * b.prod() / 60**0.5)
    attacked = robustlab.strong_attack(model, X, Y, 0.1, bounds=None)
    assert bound.quantities["ramp loss"] >= np.mean(np.argmax(model(attacked), 1) != Y)


def test_the_wasserstein_bound_is_proved_for_a_linear_model_and_only_there():
    smoothness = np.linalg.norm(KERNEL - KERNEL.mean(axis=1, keepdims=True), 2) ** 2 / 2
    gammas = smoothness * np.array([0.2, 1.05, 5])
    model = dense_network([KERNEL, BIAS])
    bound = robustlab.wasserstein_bound(model, X[:10], Y[:10], gammas)
    assert list(bound.is_proved) == [False, True, True]

    def phi(x, y, gamma):
        objective = lambda z: log_softmax(z @ KERNEL + BIAS)[y] + gamma / 2 * np.sum((z - x) ** 2)  # noqa: E731
        return -minimize(objective, np.float64(x), bounds=[(0, 1)] * 5, tol=1e-12).fun

    for gamma, found in zip(gammas[1:], bound.mean_phi[1:], strict=True):
        exact = np.mean([phi(x, y, gamma) for x, y in zip(X[:10], Y[:10], strict=True)])
        assert exact - 1e-6 <= found <= exact + 0.03
    for radius in (0.03, 0.1, 0.3):  # Points of another attack, which the bound has never seen.
        z = robustlab.pgd(model, X[:10], Y[:10], radius, "l2")
        loss, cost = robustlab.cross_entropy(model(z), Y[:10]), robustlab.transport_cost(z, X[:10])
        assert np.mean(loss) <= bound.at(np.mean(cost), proved_only=True) < np.mean(loss) + 0.2
    assert np.all(bound.at(bound.costs, proved_only=True) >= bound.at(bound.costs))
    other = robustlab.wasserstein_bound(dense_network(TWO_LAYERS), X, Y)
    assert other.at(0.1, proved_only=True) == np.inf > other.at(0.1)


def test_rho_lambda_and_the_least_safe_lambda():
    phi, y = [[0.0, 2.0]] * 4, [0, 0, 0, 1]
    assert [robustlab.rho_lambda(phi, y, power) for power in (-np.inf, 0, np.inf)] == [
        -0.5,
        0.5,
        1.5,
    ]
    safe = robustlab.least_safe_lambda(phi, y)
    assert math.log((1 + math.exp(2 * safe)) / 2) / safe == pytest.approx(0.5)
    assert robustlab.least_safe_lambda(phi, [0] * 4) == -np.inf
    assert robustlab.least_safe_lambda(phi, [1] * 4) == np.inf


def test_the_minimum_supervision_ratio_by_hand():
    # At lambda = -inf: the first is safe with risk 1; the second has risk 2 and rho = -2.
    safe, unsafe, y = [[1.0, 3.0]], [[2.0, 0.0]], [0]

    def ratio(tables, zeta):
        return robustlab.minimum_supervision_ratio(tables, y, -np.inf, zeta)

    assert [ratio([safe, unsafe], zeta) for zeta in (0, 0.5, 1.5)] == [0.5, 0.75, 1]
    assert (ratio([safe], 9), ratio([unsafe], 0)) == (0, 1)


def test_the_monge_complexity_agrees_with_enumeration():
    tables, y = RANDOM.random((4, 10, 2)), np.array([0, 1, 1, 0] + [-1] * 6)

    def exact(losses):
        signs = np.array(list(itertools.product([-1, 1], repeat=losses.shape[1])))
        return (signs @ losses.T).max(axis=1).mean() / losses.shape[1]

    found = robustlab.monge_complexity(tables, y)
    expected = [
        0.4 * exact(tables[:, range(4), y[:4]]),
        0.6 * (exact(tables[:, 4:, 0]) + exact(tables[:, 4:, 1])),
    ]
    assert list(found.terms.values()) == pytest.approx(expected, rel=0.06)
    assert found.value < found.quantities["Lemma E.3's upper bound"]


def test_theorem_3_of_najafi_bounds_a_risk_that_is_known():
    # The margin is 20 |x - 0.5|, at least 6: no move within rho = 0.005 reaches the ramp.
    good = dense_network([[[-10, 10]], [5, -5]])
    weak = dense_network([[[-0.1, 0.1]], [0.05, -0.05]])
    y = np.arange(4000) % 2
    x = np.float32(0.2 + 0.6 * y)[:, None]
    worst = robustlab.worst_ramp_losses(weak, x[:2], rho=0.005)
    np.testing.assert_allclose(worst, [[1 - 0.2 * 0.2, 1], [1, 1 - 0.2 * 0.2]], rtol=1e-5)
    assert robustlab.adversarial_losses(good, x[:1], 10, "ramp")[0, 0] == pytest.approx(
        1 - 10 * 0.3**2 / 2, abs=0.1
    )
    bound = robustlab.ssdrl_bound(
        [weak, good], x, np.where(np.arange(4000) < 2000, y, -1), (x, y), gamma=40, rho=0.005
    )
    assert (bound.quantities["best model"], bound.quantities["minimum supervision ratio"]) == (2, 0)
    assert bound.terms["least empirical risk"] == pytest.approx(
        -math.log((1 + math.exp(-1)) / 2) / 2, abs=1e-3
    )
    assert bound.terms["gamma rho"] == pytest.approx(0.2)
    assert not bound.is_vacuous


def test_the_table_of_adversarial_losses_is_drls_objective():
    model = dense_network(TWO_LAYERS)
    z = robustlab.wasserstein_attack(model, X, Y, 50.0)
    expected = robustlab.cross_entropy(model(z), Y) - 50 * robustlab.transport_cost(z, X)
    np.testing.assert_allclose(
        robustlab.adversarial_losses(model, X, 50.0)[range(60), Y], expected, atol=5e-3
    )
