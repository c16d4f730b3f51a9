"""The control, and the warnings on a finished run."""

import keras
import numpy as np
import pytest
from scipy import stats

import robustlab
from core.formats import read_json
from evaluation.intervals import paired_difference
from tests.helpers import waves
from training.control import verdict
from training.diagnosis import diagnose, harm_since_warmup


@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.slow
def test_a_series_is_learnt_beside_its_control_and_evaluated_from_its_file(tmp_path, monkeypatch):
    np.savez(tmp_path / "series.npz", **dict(zip(("x_train", "y_train"), waves(1000), strict=True)))
    flags = {"dataset": tmp_path / "series.npz", "labels": 40, "steps": 60, "report": False}
    monkeypatch.setattr("training.control._ATTACKED_EXAMPLES", 4)
    run = robustlab.train(control=True, out=tmp_path / "run", **flags)
    result, twin = read_json(run / "result.json"), read_json(run / "control/result.json")
    assert result["clean_error"] < 0.05
    assert (result["warnings"], result["additions"][0]) == ([], "steering")
    assert (twin["unlabeled"], twin["split_hash"]) == (0, result["split_hash"])
    assert result["control"]["clean"]["difference"] == pytest.approx(
        result["clean_error"] - twin["clean_error"]
    )
    report = robustlab.evaluate(
        run / "model.keras", dataset=flags["dataset"], attack="fgsm", epsilon=0.1
    )
    assert report.clean_error == result["clean_error"]
    with pytest.raises(robustlab.InputError, match="uses unlabelled rows"):
        robustlab.train(method="drl", control=True, out=tmp_path / "other", **flags)


def test_the_paired_interval_covers_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(2000):
        kind = random.choice(4, 150, p=[0.8, 0.03, 0.07, 0.1])
        _, low, high = paired_difference(kind % 2 == 1, kind >= 2)
        covered.append(low <= -0.04 <= high)
    assert stats.binomtest(sum(covered), 2000).proportion_ci().high > 0.95 > np.mean(covered) - 0.03
    pairs = {
        "clean": {"difference": 0.01, "interval": [-0.01, 0.03]},
        "attacked": {"difference": -0.05, "interval": [-0.07, -0.03]},
    }
    assert verdict(pairs).endswith(
        "difference to the clean error, and cut the attacked error by 5.0 points."
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"clean_error": 0.4}, None),
        ({"recall": {"good": 0.5, "cracked": 0.55}, "balanced_error": 0.475}, "constant answer"),
        ({"recall": {"good": 0.99, "cracked": 0.3}}, "cracked (30%)"),
        ({"labeled_error": 0.3}, "30% of the labelled rows"),
    ],
)
def test_a_run_of_little_use_is_named(change, words):
    sound = {"collapsed": False, "clean_error": 0.1, "majority_error": 0.3, "labeled_error": 0.02}
    result = sound | {"recall": {"good": 0.95, "cracked": 0.8}} | change
    found = list(diagnose(result, {"good": 70, "cracked": 30}, is_weighted=False))
    assert [words in warning and "Try" in warning for warning in found] == [True] * bool(words)


def test_harm_from_the_unlabelled_term_is_named(digits_file, tmp_path, monkeypatch):
    assert not list(harm_since_warmup(np.arange(200) < 22, np.arange(200) < 20))
    # Every unlabelled row is pulled toward class 0.
    monkeypatch.setattr(
        "models.vat.kl_divergence", lambda _, f: -5 * keras.ops.log_softmax(f)[:, 0]
    )
    flags = {"dataset": digits_file, "network": "linear", "labels": 200, "report": False}
    run = robustlab.train(method="vat", warmup_steps=100, steps=200, out=tmp_path, **flags)
    warnings = read_json(run / "result.json")["warnings"]
    assert any("after the unlabelled term began" in warning for warning in warnings), warnings
