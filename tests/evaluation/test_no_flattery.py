"""Ways to a figure that is too good. Each must end in the right figure, a warning or a refusal."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import robustlab
from certificates.certifier import Certifier
from evaluation.array_attacks import array_subject
from evaluation.attacking import attack_subject
from evaluation.evaluate import evaluate_command
from evaluation.sweep import sweep_for
from flags.evaluation import AttackConfig, parse_eval
from tests.helpers import dense_network, tiny_batch, tiny_network

ROWS = np.linspace(0.1, 0.9, 9, dtype=np.float32)[:, None]
QUICK = {"attack": "fgsm", "epsilon": 0.05}


def headed(kernel, bias, *tail, front=(), **options):
    dense = layers.Dense(len(bias), **options)
    model = keras.Sequential([keras.Input((1,)), *front, dense, *tail])
    dense.set_weights([np.float32([kernel]), np.float32(bias)])
    return model


def truly_right(model, radius):
    """By the model's own answers on a fine grid around each row, whose label is 1."""
    grid = np.float32(ROWS + np.linspace(-radius, radius, 2001)).reshape(-1, 1)
    return np.all(np.argmax(model(grid), axis=1).reshape(len(ROWS), -1) == 1, axis=1)


def failed(report):
    return {check["name"] for check in report.checks if check["status"] != "pass"}


@pytest.mark.parametrize(
    ("make", "least"),
    [
        (lambda: headed([30, 30], [0, 2], activation="sigmoid"), 2),
        (lambda: headed([-300, -300], [0, 2], activation="sigmoid"), 0),
        (lambda: headed([0, 1e-9], [0, 0], activation="softmax"), 0),
        (lambda: headed([0, 1e-9], [0, 0], layers.Activation("log_softmax")), 0),
        (lambda: headed([0, 1e-5], [1, 1 - 4.6e-6]), 0),
    ],
    ids=["high sigmoids", "low sigmoids", "softmax", "log-softmax", "a gap below one rounding"],
)
def test_no_row_is_proved_that_the_model_as_it_runs_gets_wrong(make, least):
    model = make()
    proved, right = robustlab.certify(model, ROWS, [1] * 9, 0.05), truly_right(model, 0.05)
    assert not right.all()
    assert least <= proved.sum() == np.sum(proved & right)


def test_digits_that_are_lost_between_layers_count_though_the_clean_rows_lose_none():
    # Sums with 2^20 are rounded to eighths, so 0.45 comes back as 0.5.
    there_and_back = layers.Rescaling(1, 2.0**20), layers.Rescaling(1, -(2.0**20))
    model = headed([1, 0], [0, 0.47], front=there_and_back)
    assert np.argmax(model(np.float32([[0.45]]))) == 0
    assert not robustlab.certify(model, [[0.375]], [1], 0.08)[0]
    assert robustlab.certify(headed([1, 0], [0, 0.47]), [[0.375]], [1], 0.08)[0]


def test_half_precision_is_refused_and_tf32_is_paid_for(monkeypatch):
    with pytest.raises(robustlab.InputError, match="half computes in mixed_float16"):
        robustlab.certify(
            headed([0, 1], [0, 0], dtype="mixed_float16", name="half"), ROWS, [1] * 9, 0
        )
    model, x = dense_network([[[1, 1], [1, 1]], [0, 1e-3]]), [[0.5, 0.5]]
    assert robustlab.certify(model, x, [1], 0.1)[0]
    monkeypatch.setattr("certificates.certifier.uses_tf32", lambda: True)
    assert not robustlab.certify(model, x, [1], 0.1)[0]


@pytest.mark.usefixtures("without_theory")
def test_tied_outputs_fail_a_check_and_so_does_a_report_that_proves_nothing():
    model = headed([30, 30], [20, 22], activation="sigmoid")
    report = robustlab.evaluate(model, ROWS, [1] * 9, certify=True, **QUICK)
    assert {"outputs are logits", "no certified point is broken"} <= failed(report)
    assert report.results[0]["certified_error"] == 1


@pytest.mark.parametrize(
    "mask", [[1], [0], [True], [0, 2], np.ones((12, 6, 6, 1)), np.ones((6, 6))]
)
def test_fixed_features_that_are_no_mask_over_one_input_are_refused(mask):
    x, y = tiny_batch()
    with pytest.raises(robustlab.InputError, match=r"mask|do not fit one input"):
        robustlab.fgsm(tiny_network(), x, abs(y), 0.1, fixed_features=mask)
    with pytest.raises(robustlab.InputError, match=r"mask|do not fit one input"):
        robustlab.DRL(tiny_network(), fixed_features=mask).fit(x, y)


def test_bounds_and_fixed_features_hold_beside_a_dataset(trained, digits, digits_file):
    top = np.arange(14)[:, None, None] < 7
    report = robustlab.evaluate(
        trained,
        dataset=digits_file,
        bounds=(-1, 2),
        fixed_features=top,
        save_adversarial=True,
        **QUICK,
    )
    (z,), x = report.adversarial, digits[2]
    assert (np.abs(z - x)[:, :7].max(), z.min()) == (0, pytest.approx(-0.05))
    assert "98 of its features" in report.to_dict()["statement"]
    assert report.results[0]["robust_error"] <= report.results[0]["certified_error"]


def test_a_radius_that_is_lost_in_the_inputs_scale_is_named(trained, digits, tmp_path, caplog):
    x, y = np.round(255 * digits[2]), digits[3]
    pd.DataFrame(x.reshape(200, -1)).add_prefix("p").assign(label=y).to_csv(tmp_path / "x.csv")
    on_rows = keras.Sequential([keras.Input((196,)), layers.Reshape((14, 14, 1)), trained])
    report = robustlab.evaluate(on_rows, dataset=tmp_path / "x.csv", label_column="label", **QUICK)
    assert "the adversary has room" in failed(report)
    assert "of the range of the inputs, which run from 0 to 255" in str(
        report.to_dict()["warnings"]
    )

    on_bytes = keras.Sequential([keras.Input((14, 14, 1)), layers.Rescaling(1 / 255), trained])
    robustlab.fgsm(on_bytes, x, y, 8 / 255, bounds=(0, 255))
    assert "about 1/8,000 of the range" in caplog.text
    with pytest.raises(robustlab.InputError, match="scaled twice"):
        robustlab.evaluate(on_bytes, x, y, bounds=(0, 255), pixel_scale="bytes")


def test_pgd_runs_whatever_loss_is_set(trained, digits):
    subject = array_subject(trained, *digits[2:])
    config = AttackConfig(attack="pgd", loss="dlr", steps=3, epsilon=(0.05,))
    result, _ = attack_subject(subject, sweep_for(subject, config), config, is_checked=False)
    assert result.broken.mean() > result.wrong.mean() + 0.1


@pytest.mark.parametrize(
    ("error", "seen"), [(MemoryError, robustlab.RunStopped), (KeyboardInterrupt,) * 2]
)
def test_a_failure_while_certifying_keeps_the_attack(error, seen, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    headed([0, 1], [0.5, 0]).save(tmp_path / "own.keras")
    np.savez(tmp_path / "rows.npz", x_test=ROWS + 0.01, y_test=np.arange(9) > 3)
    monkeypatch.setattr(Certifier, "certify", fail)
    words = f"--model={tmp_path}/own.keras --dataset={tmp_path}/rows.npz --out={tmp_path} --certify"
    with pytest.raises(seen):
        evaluate_command(parse_eval([*words.split(), "--attack=fgsm", "--epsilon=0.05"]))
    (row,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert (row["robust_error"], row["certified_error"]) == (1 / 9, None)


def test_a_folder_that_cannot_be_written_is_refused_before_the_attack(tmp_path, monkeypatch):
    headed([0, 1], [0.5, 0]).save(tmp_path / "own.keras")
    monkeypatch.setattr("evaluation.evaluate.Evaluation", None)
    for out, cause in (("/proc/report", "Cannot write"), (tmp_path / "own.keras/a", "is a file")):
        with pytest.raises(robustlab.InputError, match=cause):
            evaluate_command(parse_eval([f"--model={tmp_path}/own.keras", f"--out={out}"]))
