"""Branch and bound against an exact solver and brute force; its budget, its cache, its report."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import robustlab
from benchmarks import published
from certificates import batching, verifiers
from certificates.branching import Search
from certificates.refining import refined
from certificates.verifiers import Task, Verifiers
from evaluation.evaluate import evaluate_command
from flags.evaluation import parse_eval
from graph.bounds import Bounds
from graph.reading import read_arrays
from graph.region import Region
from tests.helpers import dense_network
from tests.oracles import exact_margins, margins_on_a_grid, random_weights
from threat.box import Box
from threat.norms import LINF, NORMS
from threat.threat import Threat


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 1)


def task_for(x, label, classes, radius, norm="linf"):
    goals = np.delete(np.eye(classes)[label] - np.eye(classes), label, axis=0)
    region = Region.around(x, Threat(NORMS[norm], radius, Box.of((0, 1))))
    return Task(region, goals, np.zeros(classes - 1), seconds=30)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("widths", [(10, 12, 3), (9, 8, 6, 6, 3), (3, 10, 8, 3)])
def test_every_row_is_decided_as_an_exact_solver_decides_it(widths, seed):
    weights = random_weights(widths, seed)
    network = dense_network(weights)
    x = np.random.default_rng(seed).random((5, widths[0]), np.float32)
    y, graph = np.argmax(network(x), axis=1), read_arrays(network, x.shape[1:])
    outcomes = set()
    for radius in (0.03, 0.15, 0.45):
        for row, label, truth in zip(
            x, y, exact_margins(weights, x, y, radius).min(axis=1), strict=True
        ):
            if abs(truth) > 1e-2:
                found = Verifiers(graph, False).search(task_for(row, label, 3, radius))
                assert (not found.is_open.any(), found.counterexample is None) == (truth > 0,) * 2
                assert truth > 0 or np.argmax(network(found.counterexample[None])) != label
                outcomes.add("proved" if truth > 0 else "broken")
    assert outcomes == {"proved", "broken"}


@pytest.mark.parametrize(("seed", "sparse_below"), [(0, 0), (1, 0), (2, 0), (0, 2)])
def test_the_bound_climbs_to_the_true_least_and_never_past_it(seed, sparse_below, monkeypatch):
    monkeypatch.setattr("certificates.problem._SPARSE_BELOW", sparse_below)
    weights = random_weights((5, 7, 6, 2), seed)
    network, x = dense_network(weights), np.random.default_rng(seed).random((1, 5), np.float32)
    truth, graph = exact_margins(weights, x, [0], 0.3)[0, 1], read_arrays(network, (5,))
    bounds = Bounds(graph, Region.around(x[0], Threat(LINF, 0.3, Box.of((0, 1)))))
    reduction = refined(bounds, {}, 0)
    goals = reduction.goals(np.array([[1.0, -1.0]] * 2), np.array([0.03, -1e-3]) - truth)
    search = Search(reduction.problem, goals)
    search.run(np.inf)
    assert 0 < search.bounds[0] <= 0.03
    assert search.bounds[1] <= -1e-3 + 1e-6


@pytest.mark.parametrize(
    ("activation", "norm", "few_inputs"),
    [
        ("relu", "l2", 0),
        ("leaky_relu", "linf", 0),
        ("elu", "l2", 0),
        ("tanh", "linf", 0),
        ("silu", "l2", 0),
        ("gelu", "linf", 8),
        ("sigmoid", "linf", 8),
    ],
)
def test_brute_force_agrees_on_a_network_with_branches(activation, norm, few_inputs, monkeypatch):
    monkeypatch.setattr(verifiers, "_FEW_INPUTS", few_inputs)
    keras.utils.set_random_seed(1)
    wide = {
        "kernel_initializer": keras.initializers.RandomNormal(0, 1.5),
        "bias_initializer": "random_normal",
    }
    inputs = keras.Input((2,))
    first = layers.Dense(5, activation, **wide)(layers.Rescaling(4.0, -2.0)(inputs))
    joined = layers.Concatenate()([first + layers.Dense(5, activation, **wide)(first), inputs])
    model = keras.Model(inputs, layers.Dense(3)(joined))
    x = np.random.default_rng(0).random((30, 2), np.float32)
    model.layers[-1].bias.assign(-np.mean(model(x), axis=0))
    y = np.argmax(model(x), axis=1)
    truth = margins_on_a_grid(model, x, y, 0.2, norm)
    clear, is_complete = np.abs(truth) > 0.05, few_inputs or activation not in ("tanh", "silu")
    seconds = 20 if is_complete else 0.2  # Splitting curved units closes the last gap slowly.
    proved = robustlab.certify(model, x[clear], y[clear], 0.2, norm, seconds=seconds)
    by_crown = robustlab.certify(model, x[clear], y[clear], 0.2, norm, seconds=0)
    assert np.all(by_crown <= proved)
    assert np.all(proved <= (truth[clear] > 0))
    assert 0 < proved.sum() < len(proved)
    if is_complete:
        np.testing.assert_array_equal(proved, truth[clear] > 0)


def test_splitting_inputs_alone_is_complete():
    weights = random_weights((2, 16, 16, 3), 0)
    network, x = dense_network(weights), np.random.default_rng(0).random((20, 2), np.float32)
    y, verifiers = np.argmax(network(x), axis=1), Verifiers(read_arrays(network, (2,)), False)
    for row, label, truth in zip(x, y, margins_on_a_grid(network, x, y, 0.3, "linf"), strict=True):
        if abs(truth) > 0.1:
            found = verifiers._split_inputs(task_for(row, label, 3, 0.3), np.ones(2, bool), np.inf)
            assert (not found.is_open.any(), found.counterexample is None) == (truth > 0,) * 2


@pytest.fixture
def command(tmp_path):
    weights = random_weights((10, 14, 10, 3), 0)
    network, x = dense_network(weights), np.random.default_rng(0).random((40, 10), np.float32)
    network.save(tmp_path / "own.keras")
    np.savez(
        tmp_path / "rows.npz",
        x_test=x,
        y_test=np.append(np.argmax(network(x[3:]), axis=1), [0, 1, 2])[np.arange(40) - 3],
    )

    def run(*flags, model="own"):
        words = f"--model={tmp_path}/{model}.keras --dataset={tmp_path}/rows.npz"
        words += f" --out={tmp_path}/report"
        more = "--attack=square --steps=1 --epsilon=0.12 --bounds=0,1 --certify --save_adversarial"
        return evaluate_command(parse_eval([*words.split(), *more.split(), *flags]))

    return run


@pytest.mark.usefixtures("unchecked", "without_theory")
def test_a_larger_budget_goes_on_from_the_cache_and_finds_count_as_errors(
    command, tmp_path, monkeypatch
):
    (first,), report = command("--certify_seconds=0").results, command("--certify_seconds=20")
    (row,) = report.results
    assert first["undecided"] > row["undecided"] == 0
    assert row["robust_error"] == row["certified_error"] == pytest.approx(1 - row["proved"])
    assert (
        row["broken_by_verifier"] == round(40 * (row["robust_error"] - first["robust_error"])) > 0
    )
    assert row["band"]["certified_error"][-1] == pytest.approx(row["certified_error"])
    with np.load(tmp_path / "report/adversarial.npz") as kept:
        answers = np.argmax(
            keras.saving.load_model(tmp_path / "own.keras")(kept["x_adversarial"][0]), axis=1
        )
        assert np.mean(answers != kept["y"]) == row["robust_error"]
    assert (
        json.loads((tmp_path / "report/report.json").read_text())["results"][0]["proofs"]
        == row["proofs"]
    )

    monkeypatch.setattr(Verifiers, "search", None)
    assert command("--certify_seconds=40").results[0]["proofs"] == row["proofs"]
    dense_network([*random_weights((10, 14, 10, 3), 0)[:-1], [0.1, 0, 0]]).save(
        tmp_path / "other.keras"
    )
    with pytest.raises(robustlab.RunStopped, match="Certifying failed"):
        command(model="other")


def test_a_layer_without_a_rule_is_refused_before_the_attack(command, tmp_path, monkeypatch):
    monkeypatch.setattr("evaluation.stages.Evaluation.attack", None)
    stack = [keras.Input((10,)), layers.LayerNormalization(name="odd"), layers.Dense(3)]
    keras.Sequential(stack).save(tmp_path / "odd.keras")
    with pytest.raises(robustlab.InputError, match=r"odd \(LayerNormalization\).*Drop --certify"):
        command(model="odd")


@pytest.mark.usefixtures("unchecked", "without_theory")
def test_two_processes_close_the_gap_on_a_published_network(real_data, monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 2)
    network = published.network("salman_LPD_MLP_B_0.1")
    x, y = (a[:200] for a in published.mnist())
    (row,) = robustlab.evaluate(
        network, x, y, attack="fgsm", epsilon=0.1, certify=True, certify_seconds=30
    ).results
    assert (row["undecided"], row["broken_by_verifier"] > 0) == (0, True)
    # On all 10,000 images the rows that are broken make up the published exact error.
    assert round(200 * row["robust_error"]) == 29
