"""A table's plain run, from its file to every place that its proof travels."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import robustlab
from evaluation.evaluate import evaluate_command
from evaluation.report.plots import plot_errors
from flags.evaluation import parse_eval
from storage.run_folder import RunFolder
from tests.helpers import request_of
from training.plan import make_plan
from training.teachers.spreading import Spreading


@pytest.fixture(scope="module")
def moons(tmp_path_factory):
    random = np.random.default_rng(0)
    angle, y = random.uniform(0, np.pi, 800), np.arange(800) % 2
    x = np.c_[np.cos(angle), np.sin(angle)] * (1 - 2 * y[:, None]) + np.outer(y, [1, 0.4])
    frame = pd.DataFrame(100 * (x + random.normal(0, 0.05, x.shape)), columns=["income", "debt"])
    frame = frame.assign(town=random.choice(["a", "b"], 800), label=np.array(["in", "out"])[y])
    frame.to_csv(path := tmp_path_factory.mktemp("moons") / "moons.csv", index=False)
    path.with_name("threat.csv").write_text("column,change,direction,lowest\ndebt,8,down,-70\n")
    return path


@pytest.fixture(scope="module")
def run(moons):
    return robustlab.train(dataset=moons, labels=30, steps=150, out=moons.parent / "run")


def test_label_spreading_follows_clusters_and_knows_when_there_are_none(moons):
    frame = pd.read_csv(moons)
    spreading, truth = Spreading(frame[["income", "debt"]].to_numpy()), np.arange(800) % 2
    assert np.mean(spreading.labels(np.where(np.arange(800) < 6, truth, -1)) != truth) < 0.01
    noise = np.where(np.arange(800) < 60, np.arange(800) // 2 % 2, -1)
    assert spreading.cross_validated_error(noise) > 0.3


@pytest.mark.parametrize(
    ("words", "network", "is_proved"),
    [
        ("--method=drl", "lipschitz", True),
        ("--eval_norm=linf", "ramps", True),
        ("--eval_norm=linf --network=mlp", "mlp", True),
        ("--noproved_phi", "mlp", False),
        ("--network=mlp", "mlp", False),
        ("--network=lipschitz --noproved_phi --ascent_steps=2", "lipschitz", False),
    ],
)
def test_a_table_is_provable_unless_an_ascent_is_asked_for(moons, words, network, is_proved):
    settings = make_plan(request_of(f"--dataset={moons}", *words.split())).settings
    assert (settings.network, settings.proved_phi) == (network, is_proved)


def test_the_softmin_takes_the_unlabelled_rows_if_it_is_asked_for_and_in_fit(moons):
    plan = make_plan(request_of(f"--dataset={moons}", "--labels=30", "--teacher=none", "--nosteer"))
    assert plan.objective == "SSDRL with a certified bound"
    method = robustlab.SSDRL(robustlab.build_network("lipschitz", (4,), 2))
    method.choose_defaults(method.choices(plan.facts))
    assert method.steer and method.proved_phi


def test_the_run_ends_with_a_proof_and_a_stock_model(run):
    result = json.loads((run / "result.json").read_text())
    assert result["clean_error"] <= result["certified_error"] < 0.1
    assert "label spreading" in result["teachers"]
    assert b"robustlab" not in zipfile.ZipFile(run / "model.keras").read("config.json")


def test_every_way_to_an_answer_gives_the_same_radius(run, moons):
    frame = pd.read_csv(moons)[::-40][["town", "debt", "income"]]
    found = robustlab.predict(run, frame)
    assert found.index.equals(frame.index) and found.certified_radius.median() > 0.1
    served = tf.saved_model.load(run / "saved_model").signatures["classify"](
        income=np.float32(frame.income), debt=np.float32(frame.debt), town=frame.town.tolist()
    )
    for radii in (
        served["certified_radius"],
        robustlab.predict(run / "saved_model", frame).certified_radius,
        robustlab.predict(run, moons).certified_radius[::-40],
    ):
        np.testing.assert_allclose(radii, found.certified_radius, atol=1e-4)
    frame.iloc[3] = None
    assert robustlab.predict(run, frame).prediction.isna().tolist() == [i == 3 for i in range(20)]


def test_the_report_proves_without_being_asked(run, unchecked):
    report = robustlab.evaluate(run, epsilon=[0.1, 0.2])
    for row in report.results:
        assert row["robust_error"] <= row["certified_error"] < row["shift_error"] < 1
        assert row["proofs"] == {"lipschitz": round(row["proved"] * 160)}
    curves = {name: np.array(values) for name, values in report.models[0]["curves"].items()}
    gap = curves["shift_error"] - curves["attacked_shift_error"]
    assert np.all(gap > np.sqrt(np.log(20) / 320) - 1e-9) and gap.max() < 0.2


def test_the_screen_leads_with_the_table_and_gives_one_next_step(run, unchecked):
    report = robustlab.evaluate([run, run / "model.keras"], epsilon=[0.1, 0.2])
    lines = str(report).splitlines()
    assert [line.split()[0] for line in lines[1:5]] == ["attack", "none", "epsilon", "epsilon"]
    assert [str(report).count(words) for words in ("Next step", "attacker may", "shift")] == [
        1,
        1,
        0,
    ]

    drawn = plot_errors(report.to_dict(), report.models[:1]).axes[0].lines
    (curve,) = (line for line in drawn if line.get_linestyle() != "None")
    radii, errors = curve.get_data()
    for row in report.results:  # The curve never claims more than the verifier proved.
        assert errors[np.searchsorted(radii, row["epsilon"])] >= 100 * row["certified_error"] - 1e-9


def test_a_gate_at_radius_0_fails(run, tmp_path, one_step_attack):
    words = f"--model={run}", "--epsilon=0", "--max_robust_error=0.9", f"--out={tmp_path}"
    with pytest.raises(robustlab.RunStopped, match="met no adversary"):
        evaluate_command(parse_eval(words))
    assert "The gate fails" in (tmp_path / "report.html").read_text()


def test_the_papers_bounds_are_proved_for_it_alone(run, moons):
    frame = pd.read_csv(moons)[:60]
    x = np.c_[frame.income, frame.debt, frame.town == "a", frame.town == "b"] + 0.01
    y, other = np.arange(60) % 2, robustlab.build_network("mlp", (4,), 2)
    bound = robustlab.wasserstein_bound(run, x, y, [3.0, 30.0])
    assert bound.is_proved.all() and str(bound).endswith("(proved).")
    assert np.all(bound.losses <= bound.at(bound.costs))
    assert str(robustlab.wasserstein_bound(other, x, y, [3.0], bounds=None)).endswith("(estimate).")
    theorem = robustlab.ssdrl_bound([run], x[:40], y[:40], (x[40:], y[40:]), gamma=20, rho=0.005)
    from_below = robustlab.worst_ramp_losses(run, x[:40], 0.005)[np.arange(40), y[:40]].mean()
    assert theorem.status == "proved" and "(proved" in str(theorem).splitlines()[0]
    assert from_below <= theorem.terms["gamma rho"] + theorem.terms["least empirical risk"]


def test_under_a_threat_file_the_gap_is_closed_and_the_page_signs_it_off(
    moons, tmp_path, unchecked
):
    threat = moons.with_name("threat.csv")
    run = robustlab.train(
        dataset=moons, threat=threat, validation_labels=0, steps=200, out=tmp_path / "run"
    )
    words = f"--model={run}", "--epsilon=1", "--max_robust_error=0.2"
    (row,) = evaluate_command(parse_eval(words)).results
    assert row["robust_error"] <= row["certified_error"] <= row["robust_error"] + 0.02
    first_screen = (run / "report/report.html").read_text().partition("<h2>")[0]
    for text in (
        "The gate passes",
        "<td>debt</td><td>8</td><td>only down</td><td>from -70</td>",
        "no figure covers a change in them: income, town",
        "Proved: under any attack",
    ):
        assert text in first_screen


def test_a_cluster_that_no_label_reaches_takes_its_nearest_neighbours_class():
    centres = np.repeat([0, 10, 10, 15], 100)[:, None]
    y = np.full(400, -1)
    y[:12], y[100:112] = 0, 1
    labels = Spreading(np.random.default_rng(0).normal(centres, 0.5, (400, 2))).labels(y)
    assert labels.tolist() == [0] * 100 + [1] * 300


def test_init_from_on_more_rows_keeps_what_the_run_was_given(moons, tmp_path):
    pd.read_csv(moons)[:400].to_csv(fewer := tmp_path / "fewer.csv", index=False)
    given = {"class_weights": "balanced", "threat": moons.with_name("threat.csv"), "steps": 4}
    first = robustlab.train(dataset=fewer, out=tmp_path / "first", **given)
    again = robustlab.train(init_from=first, dataset=moons, steps=3, out=tmp_path / "again")
    flags = RunFolder(again).flags()
    assert (flags["class_weights"], flags["proved_phi"], flags["steps"]) == ("balanced", True, 3)
    assert RunFolder(again).result()["objective"] == "DRL with a certified bound"
