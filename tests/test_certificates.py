"""Certificates against exact solvers and published networks."""

import itertools

import cvxpy
import keras
import numpy as np
import pytest
from keras import layers
from scipy.optimize import Bounds, LinearConstraint, milp

import robustlab
from benchmarks import published
from certificates.certifier import Certifier
from certificates.crown import SLOPES, crown_margins
from certificates.region import Region
from certificates.sdp import sdp_upper_bounds
from certificates.stack import read_stack, run_stack
from tests.helpers import dense_network, error_of, least_linear_margins
from threat.box import Box
from threat.norms import LINF, NORMS
from threat.threat import Threat


def random_weights(widths, seed):
    random = np.random.default_rng(seed)
    shapes = [shape for pair in itertools.pairwise(widths) for shape in (pair, pair[1])]
    return [np.float32(random.normal(0, 1 if np.ndim(shape) else 0.3, shape)) for shape in shapes]


def exact_least_margin(weights, x, label, rival, radius):
    """The big-M program of a ReLU network over the l-inf ball in [0, 1]."""
    weights = [np.float64(array) for array in weights]
    hidden = sum(map(len, weights[1:-1:2]))
    count, big = len(x) + 2 * hidden, 200
    unit, rows, previous, start = np.eye(count), [], slice(len(x)), len(x)
    for kernel, bias in zip(weights[:-2:2], weights[1:-1:2], strict=True):
        outputs, switches = (
            slice(start, start + len(bias)),
            slice(start + hidden, start + hidden + len(bias)),
        )
        excess = unit[outputs] - kernel.T @ unit[previous]
        rows += [
            LinearConstraint(excess, lb=bias),
            LinearConstraint(excess + big * unit[switches], ub=bias + big),
            LinearConstraint(unit[outputs] - big * unit[switches], ub=0),
        ]
        previous, start = outputs, outputs.stop
    low = np.r_[np.maximum(x - radius, 0), np.zeros(2 * hidden)]
    high = np.r_[np.minimum(x + radius, 1), np.full(hidden, big), np.ones(hidden)]
    objective = (weights[-2][:, label] - weights[-2][:, rival]) @ unit[previous]
    solved = milp(
        objective,
        constraints=rows,
        integrality=np.arange(count) >= count - hidden,
        bounds=Bounds(low, high),
    )
    return solved.fun + weights[-1][label] - weights[-1][rival]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("widths", [(4, 6, 3), (3, 5, 4, 3)])
def test_no_certified_point_can_be_broken_by_an_exact_search(widths, seed):
    weights, radius = random_weights(widths, seed), 0.12
    network, x = (
        dense_network(weights),
        np.random.default_rng(seed).random((12, widths[0]), np.float32),
    )
    y = np.argmax(network(x), axis=1)
    exact = np.array(
        [
            [exact_least_margin(weights, *row, k, radius) for k in range(3)]
            for row in zip(x, y, strict=True)
        ]
    )
    is_robust = np.sum(exact > 0, axis=1) == 2
    stack, region = (
        read_stack(network, x.shape[1:]),
        Region.around(x, Threat(LINF, radius, Box.of((0, 1)))),
    )
    for slope in SLOPES:
        assert np.all(
            crown_margins(stack, region, y, slope, np.ones((12, 3), bool)) <= exact + 1e-3
        )
    names = ["crown", "sdp", "lemma_1"] if len(widths) == 3 else ["crown"]
    each = [robustlab.certify(network, x, y, radius, certificate=name) for name in names]
    best = robustlab.certify(network, x, y, radius)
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


def varied_network(seed):
    keras.utils.set_random_seed(seed)
    inner = keras.Sequential(
        [
            layers.Conv2D(3, 3, padding="same", dilation_rate=2),
            layers.BatchNormalization(),
            layers.ReLU(),
        ]
    )
    stack = [
        layers.Rescaling(2.0, -1.0),
        layers.ZeroPadding2D(((1, 0), (0, 2))),
        layers.Conv2D(4, (3, 2), 2, "same", activation="relu"),
    ]
    stack += [
        layers.MaxPooling2D(3, 1, "same"),
        layers.Dropout(0.5),
        inner,
        layers.AveragePooling2D(2, padding="same"),
    ]
    stack += [
        layers.Dense(5),
        layers.LeakyReLU(0.1),
        (layers.GlobalMaxPooling2D, layers.GlobalAveragePooling2D)[seed % 2](),
        layers.Dense(3),
    ]
    values = inputs = keras.Input((8, 7, 2))
    for layer in stack:
        values = layer(values)
    inner.layers[1].set_weights(
        list(
            np.random.default_rng(seed).uniform(0.5, 2, (4, 3))
            * [[1, -1, 1], [1, 1, 1], [0.1] * 3, [1] * 3]
        )
    )
    return keras.Model(inputs, values)


@pytest.mark.parametrize(
    ("seed", "norm", "radius"), [(0, "linf", 0.02), (1, "linf", 0.004), (2, "l2", 0.1)]
)
def test_every_kind_of_layer_is_read_right_and_bounded_soundly(seed, norm, radius):
    network, x = varied_network(seed), np.random.default_rng(0).random((20, 8, 7, 2), np.float32)
    stack = read_stack(network, x.shape[1:])
    np.testing.assert_allclose(run_stack(stack, x), network(x), atol=1e-5)
    y = np.argmax(network(x), axis=1)
    clean, attacked = (
        robustlab.margin(network(z), y).numpy()
        for z in (x, robustlab.pgd(network, x, y, radius, norm))
    )
    for slope in SLOPES:
        bound = crown_margins(
            stack,
            Region.around(x, Threat(NORMS[norm], radius, Box.of((0, 1)))),
            y,
            slope,
            np.ones((20, 3), bool),
        )
        least = np.where(y[:, None] == np.arange(3), np.inf, bound).min(axis=1)
        assert np.all(least <= attacked + 1e-5)
        assert np.mean(clean - least) < 8 * np.mean(clean - attacked)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda x: layers.Dense(3, "elu", name="soft")(x),
            r"soft \(Dense with the activation elu\)",
        ),
        (lambda x: layers.Add(name="skip")([x, layers.Dense(3)(x)]), r"skip \(Add\)"),
        (lambda x: layers.ReLU(6, name="capped")(x), "capped"),
        (lambda x: layers.Softmax(name="inner")(x), "inner"),
        (lambda x: x * 2, "Multiply"),
        (lambda x: (twice := layers.Dense(3))(twice(x)), "uses a layer twice"),
    ],
)
def test_what_cannot_be_certified_is_refused_by_name(make, cause):
    inputs = keras.Input((3,))
    with pytest.raises(robustlab.InputError, match=cause):
        robustlab.certify(
            keras.Model(inputs, layers.Dense(2)(make(inputs))), np.zeros((1, 3)), [0], 0.1
        )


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
    assert report.models[0]["certificates"] == ["sdp", "crown"]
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


def test_a_report_on_a_model_without_certificates_says_why(digits, tmp_path):
    report = robustlab.evaluate(
        robustlab.build_network("small_cnn", (14, 14, 1), 10),
        *digits[2:],
        attack="fgsm",
        examples=9,
        certify=True,
    )
    report.save(tmp_path)
    assert report.results[0]["certified_error"] is None
    assert "with the activation elu" in str(report)
    assert "Wasserstein bound" in (tmp_path / "report.html").read_text()


def test_a_broken_certificate_fails_its_check(trained, digits, monkeypatch):
    monkeypatch.setattr(Certifier, "certify", lambda self, x, labels, threat: np.ones(len(x), bool))
    report = robustlab.evaluate(
        trained, *digits[2:], epsilon=0.05, attack="fgsm", examples=30, certify=True
    )
    assert {c["name"]: c["status"] for c in report.checks}["no certified point is broken"] == "fail"
    assert report.results[0]["certified_error"] >= report.results[0]["robust_error"]


def test_the_published_sdp_certificate(real_data):
    proved = robustlab.certify(
        published.network("raghunathan_sdpnn"), *published.mnist(), 0.1, certificate="sdp"
    )
    assert 1 - proved.mean() == pytest.approx(0.3477, abs=0.001)


def test_crown_stays_above_the_truth_of_a_published_network(real_data):
    proved = robustlab.certify(published.network("salman_LPD_MLP_B_0.1"), *published.mnist(), 0.1)
    assert published.NETWORKS["salman_LPD_MLP_B_0.1"].least <= 1 - proved.mean() <= 0.2
