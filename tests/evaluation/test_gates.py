"""A gate is a promise, and a command replaces only what it wrote."""

import filelock
import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import robustlab
from core.errors import InputError, RunStopped
from evaluation.evaluate import evaluate_command
from evaluation.intervals import rows_to_show, upper_limit
from evaluation.prediction import predict_command
from flags.evaluation import parse_eval
from flags.prediction import parse_predict
from tests.helpers import dense_network


@pytest.fixture
def sign(tmp_path, monkeypatch):
    """A model that gives the sign of its first input, and rows that lie 1 to 2 from its border."""
    monkeypatch.chdir(tmp_path)
    dense_network([[[-1, 1], [0, 0]], [0, 0]]).save("sign.keras")
    x = np.random.default_rng(0).uniform(1, 2, (100, 2)) * np.resize([-1, 1], (100, 1))
    np.savez("rows.npz", x_test=x, y_test=x[:, 0] > 0)
    np.savez("copies.npz", x_test=np.tile(x[:10], (10, 1)), y_test=x[:, 0] > 0)

    def evaluate(*words):
        usual = "--model=sign.keras", "--dataset=rows.npz", "--epsilon=0.5", "--attack=linear"
        given = [word.partition("=")[0] for word in words]
        return evaluate_command(
            parse_eval([*(w for w in usual if w.partition("=")[0] not in given), *words])
        )

    return evaluate


@pytest.mark.parametrize(("wrong", "rows"), [(0, 20), (3, 50), (49, 50)])
def test_the_upper_limit_is_scipys(wrong, rows):
    expected = stats.binomtest(wrong, rows, alternative="less").proportion_ci().high
    assert upper_limit(wrong / rows, rows) == pytest.approx(expected)
    assert rows_to_show(0, 0.01) == np.ceil(np.log(0.05) / np.log(0.99))


@pytest.mark.usefixtures("unchecked")
def test_a_gate_needs_enough_distinct_rows(sign):
    sign("--max_robust_error=0.03")
    with pytest.raises(RunStopped, match=r"100 distinct rows.*2\.95%.*about 299 would"):
        sign("--max_robust_error=0.01")
    with pytest.raises(RunStopped, match="10 distinct rows"):
        sign("--max_robust_error=0.03", "--dataset=copies.npz")


def test_a_radius_in_other_units_fails_it(sign):
    with pytest.raises(RunStopped, match="next to no adversary"):
        sign("--max_robust_error=0.5", "--epsilon=0.0001")


@pytest.mark.usefixtures("unchecked")
def test_a_weak_attack_cannot_pass_it(sign):
    """The slope at each row leads away from the other class, which begins within the radius."""
    dense_network([[[1, -1], [0, 0]], [-2.5, 2.5], [[0, -9], [0, -0.1]], [0, 1]]).save("trap.keras")
    np.savez("ones.npz", x_test=np.load("rows.npz")["x_test"][1::2], y_test=np.ones(50))
    weak = "--model=trap.keras", "--dataset=ones.npz", "--attack=fgsm", "--epsilon=2"
    assert sign(*weak).results[0]["robust_error"] == 0
    with pytest.raises(RunStopped, match=r"100\.00%"):
        sign(*weak, "--max_robust_error=0.5")


def test_no_model_is_gated_at_anothers_radius(sign):
    x = np.load("rows.npz")["x_test"]
    flags = {"method": "erm", "network": "linear", "steps": 2, "report": False, "data_dir": "."}
    runs = [robustlab.train(dataset=(x, x[:, 0] > 0), eval_epsilon=r, **flags) for r in (0.1, 1)]
    with pytest.raises(InputError, match=r"different radii.*--epsilon"):
        evaluate_command(parse_eval([*(f"--model={r}" for r in runs), "--max_robust_error=0.5"]))


@pytest.mark.usefixtures("unchecked")
def test_a_report_replaces_its_own_files_whole_and_no_others(sign, tmp_path):
    sign("--out=o", "--save_adversarial")
    sign("--out=o")
    arrays = tmp_path / "o/adversarial.npz"
    assert not arrays.exists()
    np.savez(arrays, mine=[1])
    with pytest.raises(InputError, match=r"adversarial\.npz is not robustlab's"):
        sign("--out=o", "--save_adversarial")
    sign("--out=o")
    assert list(np.load(arrays)) == ["mine"]
    with filelock.FileLock("o/.lock"), pytest.raises(InputError, match="Another process"):
        sign("--out=o")
    with pytest.raises(InputError, match="outside the bounds"):
        sign("--out=new/folder", "--bounds=0,1")
    assert not (tmp_path / "new").exists()


def test_predictions_replace_only_untouched_predictions(sign, tmp_path):
    request = parse_predict(["--model=sign.keras", "--dataset=rows.npz", "--out=p.csv"])
    predict_command(request)
    predict_command(request)
    pd.read_csv("p.csv").assign(checked=True).to_csv("p.csv", index=False)
    with pytest.raises(InputError, match="something other than predictions"):
        predict_command(request)
    assert pd.read_csv("p.csv").checked.all()


@pytest.mark.usefixtures("unchecked")
def test_no_score_picks_the_order_of_classes(sign):
    as_keras_sorts = np.argsort(sorted(range(12), key=str))
    dense_network([np.eye(12)[as_keras_sorts], np.zeros(12)]).save("twelve.keras")
    np.savez("rows.npz", x_test=np.eye(12), y_test=np.arange(12))
    predict_command(parse_predict(["--model=twelve.keras", "--dataset=rows.npz", "--out=p.csv"]))
    wrong = np.mean(pd.read_csv("p.csv").prediction != np.arange(12))
    assert sign("--model=twelve.keras").clean_error == wrong == 10 / 12
    names = ",".join(sorted(map(str, range(12))))
    assert sign("--model=twelve.keras", f"--class_names={names}").clean_error == 0
    for labels in (np.arange(1, 13), np.arange(12) % 11):
        np.savez("rows.npz", x_test=np.eye(12), y_test=labels)
        with pytest.raises(InputError, match="--class_names"):
            sign("--model=twelve.keras")


@pytest.mark.parametrize(("bias", "passes"), [(-1.98, False), (-0.2, True)])
def test_a_model_is_judged_against_a_constant_by_its_balanced_error(sign, bias, passes):
    """The first is right on 95% and misses the rare class. The second finds it, at any price."""
    random, y = np.random.default_rng(0), np.arange(2000) % 20 == 0
    np.savez("rare.npz", x_test=np.c_[random.random(2000) + y, random.random(2000)], y_test=y)
    dense_network([[[0, 1], [0, 0]], [0, bias]]).save("rare.keras")
    words = "--model=rare.keras", "--dataset=rare.npz", "--epsilon=0.01", "--max_robust_error=0.9"
    if passes:
        report = sign(*words)
        assert report.clean_error > 0.6 and "constant" not in report.models[0]["summary"][-1]
    else:
        with pytest.raises(RunStopped, match="the model is not constant"):
            sign(*words)


@pytest.mark.usefixtures("without_theory")
def test_a_check_on_the_attack_never_overrules_a_proof(sign, tmp_path):
    """The model is flat around every row, so no attack has a gradient to follow."""
    dense_network([[[1, 1], [0, 0]], [0.2, -0.2], [[0, 5], [0, -5]], [1, 0]]).save("flat.keras")
    words = "--model=flat.keras", "--attack=strong", "--max_robust_error=0.05", "--out=o"
    with pytest.raises(RunStopped, match="gradients exist"):
        sign(*words)
    assert "may be higher" in (tmp_path / "o/report.html").read_text()
    report = sign(*words, "--max_certified_error=0.05")
    assert {check["status"] for check in report.checks} == {"pass"}
    assert "may be higher" not in (tmp_path / "o/report.html").read_text()


def test_an_attack_without_gradients_says_so(trained, digits, caplog):
    rounding = keras.layers.Lambda(lambda z: keras.ops.round(4 * z) / 4)
    rounded = keras.Sequential([keras.Input((14, 14, 1)), rounding, trained])
    robustlab.fgsm(trained, *digits[2:], 0.01)
    assert not caplog.text
    robustlab.fgsm(rounded, *digits[2:], 0.15)
    assert "have a gradient that is zero" in caplog.text
