"""Certificates against exact solvers and published networks."""

import cvxpy
import keras
import numpy as np
import pytest
from keras import layers

import robustlab
from benchmarks import published
from certificates.cache import Verdict
from certificates.certifier import Certifier
from certificates.sdp import sdp_upper_bounds
from graph.bounds import Bounds
from graph.reading import read_arrays
from graph.region import Region
from tests.helpers import dense_network, error_of, least_linear_margins
from tests.oracles import exact_margins, random_weights
from threat.box import Box
from threat.norms import LINF
from threat.threat import Threat


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("widths", [(4, 6, 3), (3, 5, 4, 3)])
def test_no_certified_point_can_be_broken_by_an_exact_search(widths, seed):
    weights, radius = random_weights(widths, seed), 0.12
    network = dense_network(weights)
    x = np.random.default_rng(seed).random((12, widths[0]), np.float32)
    y = np.argmax(network(x), axis=1)
    exact, graph = exact_margins(weights, x, y, radius), read_arrays(network, x.shape[1:])
    is_robust = np.all(exact > 0, axis=1)
    for row, label, least in zip(x, y, exact, strict=True):
        bounds = Bounds(graph, Region.around(row, Threat(LINF, radius, Box.of((0, 1)))))
        bounds.tighten(graph.activations[-1])
        for parallel in (False, True):
            assert np.all(bounds.by_crown(np.eye(3)[label] - np.eye(3), parallel) <= least + 1e-6)
    names = ["crown", "sdp", "lemma_1"] if len(widths) == 3 else ["crown"]
    each = [robustlab.certify(network, x, y, radius, certificate=name) for name in names]
    best = robustlab.certify(network, x, y, radius, seconds=0)
    assert np.all(np.any(each, axis=0) <= best)
    assert np.all(best <= is_robust)
    assert best.sum() >= is_robust.sum() / 2


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.05), ("l2", 0.25)])
@pytest.mark.parametrize("classes", [2, 5])
def test_linear_models_are_certified_exactly(classes, norm, radius):
    kernel = random_weights((20, classes), 0)[0]
    weights = [kernel, -kernel.sum(axis=0) / 2]
    x = np.clip(np.random.default_rng(0).normal(0.5, 0.8, (300, 20)), 0, 1).astype(np.float32)
    y = np.argmax(dense_network(weights)(x), axis=1)
    truth = least_linear_margins(*weights, x, y, radius, norm) > 0
    assert 0.2 < truth.mean() < 0.95
    np.testing.assert_array_equal(
        robustlab.certify(dense_network(weights), x, y, radius, norm), truth
    )


def test_a_normalising_layer_leaves_the_radius_in_input_units():
    dense = layers.Dense(1, "sigmoid")
    model = keras.Sequential(
        [keras.Input((1,)), layers.Normalization(mean=0.5, variance=1e-4), dense]
    )
    dense.set_weights([np.ones((1, 1)), np.zeros(1)])
    assert list(robustlab.certify(model, [[0.39], [0.41], [0.59], [0.61]], [0, 0, 1, 1], 0.1)) == [
        True,
        False,
        False,
        True,
    ]


def solved_sdp(matrix):
    rows, columns = matrix.shape
    q = np.block([[np.zeros((rows, rows)), matrix], [matrix.T, np.zeros((columns, columns))]])
    p = cvxpy.Variable(q.shape, PSD=True)
    return cvxpy.Problem(cvxpy.Maximize(cvxpy.trace(q @ p)), [cvxpy.diag(p) <= 1]).solve(
        cvxpy.CLARABEL
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_sdp_agrees_with_cvxpy_from_above(seed):
    random = np.random.default_rng(seed)
    first, combinations = random.normal(size=(6, 9)), random.normal(size=(3, 6))
    first[0], first[:, 0], combinations[2] = 0, 0, 0  # A dead unit, a dead input, equal classes.
    for v, found in zip(combinations, sdp_upper_bounds(first, combinations), strict=True):
        rows = v[:, None] * first
        expected = solved_sdp(np.vstack([rows.sum(axis=0), rows]))
        assert expected - 1e-6 <= found <= 1.002 * expected + 1e-6


def test_equation_7_as_printed_is_unsound():
    # relu(x1 - x2) moves by 2 epsilon. The printed matrix sums over the inputs, not the units.
    first = np.array([[1.0, -1.0]])
    assert solved_sdp(np.hstack([first.sum(axis=1, keepdims=True), first])) / 4 == pytest.approx(
        1, abs=1e-4
    )
    assert sdp_upper_bounds(first, np.ones((1, 1)))[0] / 4 == pytest.approx(2, abs=1e-4)
    network = dense_network([first.T, [0], [[0, 1]], [0.15, 0]])
    assert error_of(network, np.float32([[0.6, 0.4]]), 0) == 1
    assert not robustlab.certify(network, [[0.5, 0.5]], [0], 0.1, certificate="sdp")[0]


def test_weights_that_are_not_numbers_certify_nothing():
    weights = random_weights((3, 4, 2), 0)
    weights[0][0, 0] = np.nan
    with pytest.raises(robustlab.InputError, match="not finite"):
        robustlab.certify(dense_network(weights), np.ones((1, 3)), [0], 0.1)


def test_the_report_holds_the_band_and_the_bounds(trained, digits, tmp_path):
    report = robustlab.evaluate(trained, *digits[2:], epsilon=[0.01, 0.03], certify=True)
    report.save(tmp_path)
    assert all(
        row["robust_error"] <= row["certified_error"] < row["robust_error"] + 0.1
        for row in report.results
    )
    assert {check["status"] for check in report.checks} == {"pass"}
    assert report.models[0]["certificates"] == ["lipschitz", "sdp", "crown", "beta_crown"]
    page = (tmp_path / "report.html").read_text()
    for words in (
        "Theorem 5",
        "Theorem 6",
        "Theorem 8",
        "Najafi, Theorem 3",
        "vacuous",
        "rho_lambda",
        "<b>estimate</b>",
    ):
        assert words in page


@pytest.mark.usefixtures("unchecked")
def test_a_report_on_a_model_without_certificates_says_why(digits, tmp_path):
    report = robustlab.evaluate(
        keras.Sequential([keras.Input((14, 14, 1)), layers.Flatten(), layers.Dense(10, "mish")]),
        *digits[2:],
        attack="fgsm",
        examples=9,
        certify=True,
    )
    report.save(tmp_path)
    assert report.results[0]["certified_error"] is None
    assert "with the activation mish" in str(report)
    assert "Wasserstein bound" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("unchecked", "without_theory")
def test_a_broken_certificate_fails_its_check(trained, digits, monkeypatch):
    def prove_all(self, request, cache):
        return dict.fromkeys(request.labels, Verdict("crown", is_proved=True))

    monkeypatch.setattr(Certifier, "certify", prove_all)
    report = robustlab.evaluate(
        trained, *digits[2:], epsilon=0.05, attack="fgsm", examples=30, certify=True
    )
    assert {c["name"]: c["status"] for c in report.checks}["no certified point is broken"] == "fail"
    assert report.results[0]["certified_error"] >= report.results[0]["robust_error"]


@pytest.mark.slow
def test_the_published_sdp_certificate(real_data):
    proved = robustlab.certify(
        published.network("raghunathan_sdpnn"), *published.mnist(), 0.1, certificate="sdp"
    )
    assert 1 - proved.mean() == pytest.approx(0.3477, abs=0.001)


def test_crown_proves_most_rows_of_a_published_network_and_none_that_pgd_breaks(real_data):
    network = published.network("salman_LPD_MLP_B_0.1")
    x, y = (values[-1500:] for values in published.mnist())
    proved = robustlab.certify(network, x, y, 0.1, certificate="crown")
    broken = np.argmax(network(robustlab.pgd(network, x, y, 0.1)), axis=1) != y
    assert proved.mean() > 0.8 and broken.mean() > 0.05 and not np.any(proved & broken)
