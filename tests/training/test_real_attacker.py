"""A table with a target, real moves and an operating point, from the file to a served answer."""

import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn.metrics import roc_auc_score

import robustlab
from evaluation.evaluate import evaluate_command
from evaluation.scores import threshold_for
from flags.evaluation import parse_eval
from training.plan import make_plan
from training.request import RunRequest

THREAT = """column,change,direction,lowest,step,values,blank
late,1,down,0,1,,yes
plan,,,,,1|2,
"""


def loans(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"late": random.poisson(1.5, count), "plan": random.integers(1, 4, count)})
    frame["income"] = random.normal(50, 10, count).round(1)
    risk = frame.late + (frame.plan == 3) - frame.income / 5 + random.logistic(0, 0.5, count)
    return frame.assign(label=np.where(risk > -6.2, "bad", "good"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("loans")
    loans(3000, 0).to_csv(home / "train.csv", index=False)
    loans(1200, 1).to_csv(home / "test.csv", index=False)
    (home / "threat.csv").write_text(THREAT)
    return home


def flags(home, **others):
    files = {"dataset": "train.csv", "test_dataset": "test.csv", "threat": "threat.csv"}
    return {name: home / file for name, file in files.items()} | {"target": "good"} | others


@pytest.fixture(scope="module")
def run(home):
    return robustlab.train(
        **flags(home, labels=300, false_positive_rate=0.1, steps=300, out=home / "run")
    )


@pytest.fixture(scope="module")
def report(run):
    return evaluate_command(parse_eval([f"--model={run}", "--epsilon=1"]))


@pytest.fixture(scope="module")
def scores(run, home):
    """For each test row: its clean score of being bad, and its least over every allowed row."""
    serve, frame = tf.saved_model.load(run / "saved_model").signatures["classify"], loans(1200, 1)

    def served(rows):
        plans = rows.plan.astype(str).tolist()
        return serve(late=np.float32(rows.late), plan=plans, income=np.float32(rows.income))

    variants = [
        frame.assign(late=late, plan=plan)
        for late in (frame.late, np.maximum(frame.late - 1, 0), np.nan)
        for plan in (frame.plan, 1, 2)
    ]
    every = [served(rows)["logits"].numpy() @ [1, -1] for rows in variants]
    return frame.assign(clean=every[0], least=np.min(every, 0), proved=served(frame)["proved"])


def test_ssdrl_takes_the_trees_probabilities_as_its_prior_and_exports_stock_layers(run):
    result = json.loads((run / "result.json").read_text())
    assert result["objective"] == "SSDRL with a certified bound, and a teacher's prior"
    assert result["preset"] == "ramps" and result["teachers"]
    assert 0.02 < np.median(np.load(run / "teacher_probabilities.npy").min(axis=1)) + 0.02 < 0.4
    assert b"robustlab" not in zipfile.ZipFile(run / "model.keras").read("config.json")


def test_the_report_brackets_what_enumeration_finds(report, scores):
    (row,), is_bad = report.results, scores.label == "bad"
    bad, good = report.models[0]["classes"]
    truth = np.mean(scores.least[is_bad] > 0)
    assert truth - 0.05 < bad["certified_recall"] <= truth + 1e-9
    assert bad["attacked_recall"] == pytest.approx(truth) and truth > 0.6
    assert good["certified_recall"] == good["clean_recall"] == np.mean(scores.clean[~is_bad] < 0)
    auc = roc_auc_score(is_bad, np.where(is_bad, scores.least, scores.clean))
    assert auc - 0.02 < row["certified_auc"] <= auc == pytest.approx(row["robust_auc"], abs=2e-3)
    wrong = np.where(is_bad, scores.least <= 0, scores.clean > 0)
    assert row["robust_error"] == pytest.approx(wrong.mean())


def test_the_threshold_travels_in_the_model_and_holds_on_new_rows(report, scores):
    flagged = np.mean(scores.clean[scores.label == "good"] > 0)
    assert report.models[0]["operating_point"]["false_positive_rate"] == pytest.approx(flagged)
    assert 0.06 < flagged < 0.14


def test_a_threshold_lets_through_no_more_than_its_rate_on_average():
    random = np.random.default_rng(0)
    rates = [stats.norm.sf(threshold_for(random.normal(size=39), 0.05)) for _ in range(3000)]
    assert 0.046 < np.mean(rates) < 0.052


def test_each_served_answer_says_whether_it_is_proved(run, scores):
    is_flagged = scores.clean > 0
    assert np.all(scores.least[is_flagged & scores.proved] > 0)
    assert scores.proved[is_flagged & (scores.least > 0)].mean() > 0.9
    for model in (run, run / "saved_model"):
        answers = robustlab.predict(model, scores[["late", "plan", "income"]])
        assert answers.proved.tolist() == scores.proved.tolist()
        assert np.all(answers.certified_radius[is_flagged] == scores.proved[is_flagged])


def test_the_first_screen_names_what_is_trusted_and_rows_are_in_their_own_words(run, report):
    page = (run / "report/report.html").read_text()
    assert "no figure covers a change in them: income" in page.partition("<h2>")[0]
    assert "Recall against the false-positive rate" in page
    changes = [c for row in report.models[0]["attacked_rows"] for c in row["changes"]]
    allowed = {f"late: {k} → {new}" for k in range(1, 12) for new in (k - 1, "(blank)")}
    allowed |= {f"plan: {old} → {new}" for old in "123" for new in "12"} | {"late: 0 → (blank)"}
    assert changes and set(changes) <= allowed


def test_the_trees_are_good_when_clean_and_lose_under_attack(report):
    trees = report.models[0]["baseline"]
    assert trees["labels"] == 300 and trees["auc"] > 0.9
    assert trees["robust_auc"] < trees["auc"] - 0.02 and not trees["wins_under_attack"]


def test_trees_that_win_are_named_first(home, tmp_path):
    poor = robustlab.train(**flags(home, steps=1, validation_labels=0, out=tmp_path))
    assert "beats this model" in str(robustlab.evaluate(poor, epsilon=1)).splitlines()[0]


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("kind", ["certified", "robust"])
def test_a_gate_on_recall_asks_for_95_percent_confidence(run, report, tmp_path, kind):
    bad = report.models[0]["classes"][0]
    recall, count = (
        bad["certified_recall" if kind == "certified" else "attacked_recall"],
        bad["independent_examples"],
    )
    limit = stats.beta.ppf(0.05, recall * count, (1 - recall) * count + 1)
    words = f"--model={run}", "--epsilon=1", f"--out={tmp_path}"
    evaluate_command(parse_eval([*words, f"--min_{kind}_recall={limit - 1e-3}"]))
    with pytest.raises(robustlab.RunStopped, match=r"for the class bad .* only show"):
        evaluate_command(parse_eval([*words, f"--min_{kind}_recall={limit + 1e-3}"]))


def test_the_plain_command_does_not_give_up_a_rare_class(tmp_path):
    random = np.random.default_rng(0)
    is_rare = random.random(4000) < 0.04
    frame = pd.DataFrame(random.normal(size=(4000, 2)) + is_rare[:, None], columns=["a", "b"])
    run = robustlab.train(dataset=frame.assign(label=1 * is_rare), steps=150, out=tmp_path)
    assert json.loads((run / "result.json").read_text())["recall"]["1"] > 0.15


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan,,,,,1|7,", "has no category '7'"),
        ("plan,,up,,,any,", "no direction"),
        ("late,1,,,0,,", "step must be above 0"),
        ("late,1,,,,,maybe", "blank must be yes or no"),
        ("late,,,,,,", "change must be a number"),
    ],
)
def test_a_slip_in_the_threat_file_is_refused_with_its_line(home, tmp_path, line, message):
    (tmp_path / "threat.csv").write_text(f"{THREAT.splitlines()[0]}\n{line}\n")
    with pytest.raises(robustlab.InputError, match=f"line 2: .*{message}"):
        make_plan(RunRequest.of(**flags(home, threat=tmp_path / "threat.csv")))


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"target": "nice"}, "no class of the data"),
        ({"target": "", "false_positive_rate": 0.1}, "as --target"),
        ({"false_positive_rate": 0.01, "validation_labels": 50}, "needs 99 validation rows"),
    ],
)
def test_an_operating_point_that_cannot_be_set_is_refused(home, others, message):
    with pytest.raises(robustlab.InputError, match=message):
        make_plan(RunRequest.of(**flags(home, **others)))


@pytest.mark.usefixtures("unchecked", "without_theory")
def test_among_many_classes_a_target_counts_clean_mistakes_and_has_exact_proofs():
    random = np.random.default_rng(0)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(4)])
    model.set_weights([kernel := random.normal(size=(5, 4)), np.zeros(4)])
    x = random.normal(size=(200, 5)).astype(np.float32)
    y = np.where(np.arange(200) < 20, 1, np.argmax(x @ kernel, 1))
    towards = kernel[:, y].T - kernel[:, 2]
    stays_ahead = np.sum(x * towards, 1) > 0.3 * np.abs(towards).sum(1)
    is_safe = (np.argmax(x @ kernel, 1) == y) & (stays_ahead | (y == 2))
    np.testing.assert_array_equal(
        robustlab.certify(model, x, y, 0.3, bounds=None, target=2), is_safe
    )
    report = robustlab.evaluate(model, x, y, bounds=None, epsilon=0.3, target="2", certify=True)
    (row,) = report.results
    assert 0 < report.clean_error < row["robust_error"] <= row["certified_error"]
    assert row["certified_error"] == pytest.approx(1 - is_safe.mean())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("DRL", {"gamma": 0.5}),
        ("SSDRL", {"gamma": 0.5, "steer": False}),
        ("L1Adversarial", {"epsilon": 0.3, "ramp_steps": 0}),
        ("IBP", {"epsilon": 0.3, "ramp_steps": 0, "steer": False}),
        ("DRL", {"proved_phi": True, "linf_radius": 0.3}),
    ],
)
def test_in_training_nobody_attacks_the_targets_rows(kind, options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dense(3)]
    network, x = (
        keras.Sequential([keras.Input((4,)), *layers]),
        np.random.default_rng(0).random((16, 4), "f"),
    )
    method = getattr(robustlab, kind)(network, target=1, augment=0, **options)
    method.compile(keras.optimizers.SGD(0.0))
    for label in (1, 0):
        y = np.full(16, label)
        clean = np.mean(keras.losses.sparse_categorical_crossentropy(y, network(x), True))
        method.reset_metrics()
        loss = method.train_on_batch(x, y, return_dict=True)["labeled_loss"]
        assert loss == pytest.approx(clean, abs=1e-5) if label == 1 else loss > clean + 1e-3


def test_with_a_prior_the_unlabelled_term_is_the_weighted_softmin():
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    random = np.random.default_rng(0)
    x, prior = random.random((8, 4), "f"), random.dirichlet(np.ones(3), 8).astype("f")
    losses = -tf.nn.log_softmax(network(x)).numpy()
    for power, expected in ((0, prior * losses), (-1, None)):
        options = {"steer": False, "augment": 0, "ascent_steps": 0, "label_tolerance": 0}
        method = robustlab.SSDRL(network, softmin_lambda=power, **options)
        method.compile(keras.optimizers.SGD(0.0))
        logs = method.train_step((x, {"labels": np.full(8, -1), "prior": np.log(prior)}))
        by_row = expected.sum(1) if power == 0 else -np.log(np.sum(prior * np.exp(-losses), 1))
        assert float(logs["unlabeled_loss"]) == pytest.approx(by_row.mean(), rel=1e-4)


def test_no_row_both_sets_the_threshold_and_is_tested(home):
    def plan_with(validation):
        given = flags(home, validation_dataset=home / validation, false_positive_rate=0.1)
        paths = {name: str(value) for name, value in given.items() if "dataset" in name}
        return make_plan(RunRequest(given | paths | {"threat": str(given["threat"])}))

    with pytest.raises(robustlab.InputError, match="Every validation row is also a test row"):
        plan_with("test.csv")
    pd.concat([loans(1200, 1), loans(100, 2).assign(income=np.arange(100) + 0.25)]).to_csv(
        home / "mixed.csv", index=False
    )
    plan = plan_with("mixed.csv")
    assert 0 < np.sum(~plan.dataset.is_commonplace[plan.split.validation]) <= 100
    without = plan.but(false_positive_rate=None)
    assert len(plan.trained_on.fingerprints) > len(without.trained_on.fingerprints)
