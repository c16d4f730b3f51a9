"""From a table and its stated threat to a report, a gate, predictions and a served model."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import metrics

import robustlab
from evaluation.evaluate import evaluate_command
from evaluation.prediction import predict_command
from evaluation.scores import area_under_curve, calibration_error
from flags.evaluation import parse_eval
from flags.prediction import parse_predict
from tests.helpers import error_of, sgd_gradient
from training.plan import make_plan
from training.request import RunRequest
from training.student.hooks import make_method

THREAT = "column,change,direction,lowest\nIncome,4000,up,\ndebt,1500,down,0\n"
NAMES = np.array(["=refuse", "grant"])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, random = tmp_path_factory.mktemp("credit"), np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"{i:05}" for i in random.permutation(600)],
            "income": random.uniform(2e4, 6e4, 600).round(),
            "debt": random.exponential(4000, 600).round(),
            "since": 1.7e9 + random.integers(50, size=600),
            "class": random.choice([1, 2, 3], 600),
        }
    )
    score = (
        frame.income - 3 * frame.debt + 300 * (frame.since - 1.7e9) + 4000 * (frame["class"] == 2)
    )
    frame.assign(label=NAMES[(score > 36000).astype(int)]).to_csv(home / "rows.csv", index=False)
    (home / "threat.csv").write_text(THREAT)
    return home


def flags_for(home):
    return {
        "dataset": home / "rows.csv",
        "threat": home / "threat.csv",
        "drop_columns": "id",
        "categorical_columns": "class",
    }


@pytest.fixture(scope="module")
def run(home):
    return robustlab.train(
        method="erm",
        network="linear",
        steps=300,
        learning_rate=0.1,
        out=home / "run",
        **flags_for(home),
    )


def served(run, frame):
    loaded = tf.saved_model.load(run / "saved_model")  # It owns the weights.
    classify = loaded.signatures["classify"]
    names = json.loads((run / "saved_model/assets.extra/robustlab.json").read_text())[
        "serving_inputs"
    ]
    specs = classify.structured_input_signature[1]
    frame = frame.astype({"class": str})
    return classify(
        **{
            name: tf.constant(frame[column].tolist(), specs[name].dtype)
            for column, name in names.items()
        }
    )


def worst_case(frame):
    """For a linear model that favours income and dislikes debt, it is one corner."""
    income = np.maximum(np.minimum(frame.income + 4000, 6e4), frame.income)
    return frame.assign(income=income, debt=np.maximum(frame.debt - 1500, 0))


def predicted(run, path, *flags):
    predict_command(
        parse_predict([f"--model={run}", f"--dataset={path}", f"--out={path}.out.csv", *flags])
    )
    return pd.read_csv(f"{path}.out.csv", dtype={"id": str}, keep_default_na=False)


def test_predictions_are_the_served_models_and_break_at_the_stated_corner(run, home):
    frame = pd.read_csv(home / "rows.csv", dtype={"id": str}).query("income < 55000")[:150]
    frame.drop(columns="label").iloc[:, ::-1].to_csv(home / "new.csv", index=False)
    found, answers = predicted(run, home / "new.csv", "--certify"), served(run, frame)
    assert list(found.id) == list(frame.id)
    assert set(found.prediction) == {"'=refuse", "grant"}
    assert list(found.prediction.str.lstrip("'")) == [
        name.decode() for name in answers["class_name"].numpy()
    ]
    assert np.mean(found.prediction.str.lstrip("'") == frame.label.to_numpy()) > 0.95
    np.testing.assert_allclose(found.probability_grant, answers["probabilities"][:, 1], atol=1e-4)
    flips = served(run, worst_case(frame))["class_name"].numpy() != answers["class_name"].numpy()
    assert 10 < flips.sum() < 60
    assert list(found.broken) == list(flips) == list(~found.proved)


def test_what_the_model_never_saw_is_flagged_and_2_point_0_is_2(run, home):
    frame = pd.DataFrame(
        {
            "income": [3e4, 3e4, 3e4, 9e5],
            "debt": 100.0,
            "since": 1.7e9 + 9,
            "class": ["2", "2.0", "9", "1"],
        }
    )
    answers = served(run, frame)
    np.testing.assert_array_equal(*answers["logits"][:2])
    assert list(answers["unknown_category"]) == [False, False, True, False]
    assert list(answers["out_of_range"]) == [False, False, False, True]
    frame.to_csv(home / "odd.csv", index=False)
    assert list(predicted(run, home / "odd.csv").doubt) == [
        "",
        "",
        "'9' in class",
        "income is out of range",
    ]
    with pytest.raises(robustlab.InputError, match="other than predictions"):
        predict_command(
            parse_predict([f"--model={run}", f"--dataset={home}/odd.csv", f"--out={home}/rows.csv"])
        )


def test_the_gate_fails_after_the_report_is_written_in_plain_words(run, tmp_path):
    words = [f"--model={run}", f"--out={tmp_path}", "--epsilon=1"]
    with pytest.raises(robustlab.RunStopped, match=r"above --max_robust_error=0.01") as stopped:
        evaluate_command(parse_eval([*words, "--max_robust_error=0.01"]))
    assert stopped.value.status == 3
    page = (tmp_path / "report.html").read_text()
    assert page.index("The gate fails") < page.index("<td>income</td>") < page.index("<img")
    threat = json.loads((tmp_path / "report.json").read_text())["threat"]
    assert "income by 4,000, debt by 1,500" in threat["brief"]
    assert "income: " in page and "since: " not in page
    report = evaluate_command(parse_eval([*words, "--max_certified_error=0.3"]))
    assert report.results[0]["certified_error"] == report.results[0]["robust_error"] > 0.01
    with pytest.raises(robustlab.InputError, match=r"0.05 for 5%"):
        parse_eval([*words, "--max_robust_error=5"])


@pytest.mark.parametrize("method", ["ssdrl", "l1_adversarial"])
def test_training_keeps_to_the_stated_threat(home, method, monkeypatch):
    flags = flags_for(home) | ({"proved_phi": False} if method == "ssdrl" else {})
    plan = make_plan(RunRequest.of(method=method, augment=0, ascent_steps=2, **flags))
    model, seen, x = make_method(plan), [], plan.inputs(np.arange(40))
    forward = robustlab.Step.forward
    monkeypatch.setattr(
        robustlab.Step, "forward", lambda step, z, draw=0: seen.append(z) or forward(step, z, draw)
    )
    if method == "ssdrl":
        model.gamma = 1e-6
    sgd_gradient(model, x, plan.dataset.y[:40])
    moved = (seen[-1].numpy() - x) * plan.space.deviation
    assert -0.01 <= moved[:, 0].min() < moved[:, 0].max() <= 4000.01
    assert -1500.01 <= moved[:, 1].min() < moved[:, 1].max() <= 0.01
    assert not moved[:, 2:].any()
    assert np.all(plan.dataset.inputs(np.arange(40))[:, 1] + moved[:, 1] > -0.01)


def test_only_a_stated_limit_holds_and_a_new_file_replaces_the_old(run, home, tmp_path):
    plan = make_plan(RunRequest.of(method="erm", **flags_for(home) | {"threat": None}))
    assert not plan.box.is_soft
    (tmp_path / "new.csv").write_text("column,change\ndebt,1e6\n")
    flags = {"attack": "linear", "epsilon": 1}
    assert robustlab.evaluate(run, **flags).results[0]["robust_error"] < 0.5
    report = robustlab.evaluate(run, threat=tmp_path / "new.csv", **flags)
    assert report.results[0]["robust_error"] == 1  # Far below 0, and far above any row's debt.
    assert {check["status"] for check in report.checks} == {"pass"}


def test_every_entry_follows_the_runs_threat(run, home):
    plan = make_plan(RunRequest.of(method="erm", **flags_for(home)))
    x, y = plan.dataset.inputs(plan.split.test), plan.dataset.y[plan.split.test]
    error = robustlab.evaluate(run, attack="linear", epsilon=1).results[0]["robust_error"]
    assert 1 - robustlab.certify(run, x, y).mean() == pytest.approx(error)
    moved = robustlab.linear_attack(run, x, y, 1)
    model = keras.saving.load_model(run / "model.keras")
    assert error_of(model, x, y) < error_of(model, moved, y) == pytest.approx(error)
    np.testing.assert_allclose(np.max(moved - x, axis=0), [4000, 0, 0, 0, 0, 0], atol=0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (THREAT.replace("debt", "dept"), "line 3: the model has no column 'dept'"),
        (THREAT.replace("debt", "class"), "categories, which have no direction"),
        (THREAT.replace("up", "north"), "up, down or both"),
        (THREAT.replace("4000", "10%"), "must hold numbers"),
        (THREAT.replace("lowest", "min"), "heading 'min'"),
    ],
)
def test_a_mistake_in_a_threat_file_is_named(home, tmp_path, text, cause):
    (tmp_path / "threat.csv").write_text(text)
    with pytest.raises(robustlab.InputError, match=cause):
        make_plan(RunRequest.of(**flags_for(home) | {"threat": tmp_path / "threat.csv"}))


def test_a_targeted_attack_reaches_what_the_closed_form_says(trained, digits):
    random = np.random.default_rng(0)
    x, kernel = random.random((60, 6), np.float32), np.float32(random.normal(size=(6, 2)))
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)])
    model.set_weights([np.c_[kernel, np.zeros(6)], np.array([0, 0, -99])])
    slope = kernel[:, 1] - kernel[:, 0]
    reachable = x @ slope + 0.1 * np.abs(slope).sum() > 0
    z = robustlab.pgd(model, x, np.full(60, 2), 0.1, bounds=None, target=1)
    np.testing.assert_array_equal(np.argmax(model(z), axis=1) == 1, reachable)

    x, y = digits[2][:60], digits[3][:60]
    report = robustlab.evaluate(
        trained, x, y, attack="pgd", epsilon=0.1, target=3, save_adversarial=True
    )
    taken = np.argmax(trained(report.adversarial[0]), axis=1) == 3
    is_error = (taken & (y != 3)) | (np.argmax(trained(x), axis=1) != y)
    assert report.clean_error < is_error.mean() == report.results[0]["robust_error"] < 1
    np.testing.assert_array_equal(report.adversarial[0, y == 3], x[y == 3])


@pytest.mark.parametrize("classes", [2, 4])
def test_auc_and_calibration(classes):
    random = np.random.default_rng(0)
    p = random.dirichlet(np.ones(classes), 20000)
    y = np.argmax(random.random((20000, 1)) < p.cumsum(axis=1), axis=1)
    expected = metrics.roc_auc_score(y, p if classes > 2 else p[:, 1], multi_class="ovr")
    assert area_under_curve(p, y) == pytest.approx(expected)
    assert calibration_error(p, y) < 0.015
    sure = np.eye(classes)[p.argmax(axis=1)]
    assert calibration_error(sure, y) == pytest.approx(np.mean(p.argmax(axis=1) != y))


def test_no_weaker_threat_slips_in_from_another_flag_or_run(run, home):
    flags = flags_for(home) | {"threat": None}
    unclipped = make_plan(RunRequest.of(clip=False, **flags)).dataset.columns
    assert {column.lowest for column in unclipped} == {None}
    pupil = make_plan(RunRequest.of(teacher=run, labels=50, **flags))
    assert list(pupil.fixed_features[:3]) == [False] * 3
    with pytest.raises(robustlab.InputError, match="--fixed_columns holds it"):
        make_plan(RunRequest.of(fixed_columns="income", **flags_for(home)))
