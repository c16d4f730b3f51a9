"""From flags to a run folder."""

import csv
import json
import subprocess
import sys

import keras
import numpy as np
import pytest

import robustlab
from models.registry import METHODS
from tests.helpers import ROOT, flat, request_of, slow_but, weights_of
from tests.processes import fresh_command
from training.pipeline import train_with
from training.plan import make_plan
from training.request import RunRequest
from training.student.assembly import make_sampler, make_stream
from training.student.hooks import make_method

QUICK = {"labels": 100, "steps": 12, "validate_every": 6, "batch_size": 8, "report": False}
SMALL = QUICK | {"network": "small_cnn"}
UNWATCHED = SMALL | {"validation_labels": 0}

STOCK_LOADER = """
import sys, keras, numpy as np, tensorflow as tf
x = np.load(sys.argv[2])["x_test"]
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
loaded = tf.saved_model.load(sys.argv[1] + "/saved_model")
for rows in (x[:1], x):
    served = loaded.signatures["serving_default"](inputs=rows)
    np.testing.assert_allclose(served["logits"], model(rows), atol=1e-5)
    np.testing.assert_allclose(served["probabilities"], tf.nn.softmax(model(rows)), atol=1e-5)
assert not any(name.startswith(("robustlab", "models")) for name in sys.modules)
print(np.mean(np.argmax(model(x), 1) != np.load(sys.argv[2])["y_test"]))
"""


def history_of(folder):
    return list(csv.DictReader((folder / "history.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def run(digits_file, tmp_path_factory):
    """One run of the real command, in the signed space."""
    here = tmp_path_factory.mktemp("here")
    flags = [f"--{name}={value}" for name, value in QUICK.items()]
    done = fresh_command(
        "train.py",
        f"--dataset={digits_file}",
        "--input_space=signed",
        "--warmup_steps=2",
        "--validation_labels=60",
        *flags,
        cwd=here,
    )
    assert done.returncode == 0, done.stderr
    return next(here.glob("runs/ssdrl-*")), done


def test_the_command_says_what_it_does_and_nothing_else(run):
    _, done = run
    assert "100 labelled, 440 unlabelled, 60 more labels for validation" in done.stdout
    assert "Clean test error: " in done.stdout
    assert all(line.startswith("Training") for line in done.stderr.splitlines() if line.strip())


def test_the_run_folder(run):
    folder, _ = run
    result = json.loads((folder / "result.json").read_text())
    assert (result["format_version"], result["method"], result["steps"]) == (3, "ssdrl", 12)
    assert (result["validation_labels"], result["input_space"]) == (60, "signed")
    assert {"seconds", "versions", "data_hash", "split_hash"} <= result.keys()
    history = history_of(folder)
    assert [row["step"] for row in history] == ["6", "12"]
    assert {
        "labeled_loss",
        "unlabeled_loss",
        "transport_cost",
        "ascents",
        "validation_error",
    } <= history[0].keys()
    assert (folder / "history.png").read_bytes().startswith(b"\x89PNG")
    assert list(folder.glob("tensorboard/events*"))
    assert "--out" not in (folder / "flags.cfg").read_text()


def test_both_exports_take_pixels_and_load_without_robustlab(run, digits_file, tmp_path):
    folder, _ = run
    done = subprocess.run(
        [sys.executable, "-c", STOCK_LOADER, folder, digits_file],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == json.loads((folder / "result.json").read_text())["clean_error"]


def test_the_same_seed_gives_the_same_weights_and_the_flagfile_reruns(digits_file, tmp_path):
    first = robustlab.train(method="drl", dataset=digits_file, out=tmp_path / "first", **UNWATCHED)

    def rerun(name, *words):
        given = request_of(f"--flagfile={first / 'flags.cfg'}", f"--out={tmp_path / name}", *words)
        return weights_of(train_with(given).path)

    np.testing.assert_array_equal(rerun("same"), weights_of(first))
    assert not np.allclose(rerun("other", "--seed=1"), weights_of(first))


def test_the_loop_and_fit_give_the_same_weights(digits_file, tmp_path):
    flags = {"method": "vat", "dataset": digits_file, "weight_average": 0, **UNWATCHED}
    plan = make_plan(RunRequest.of(**flags))
    method = make_method(plan)
    method.fit(
        make_stream(plan, make_sampler(plan, method)), epochs=2, steps_per_epoch=6, verbose=0
    )
    np.testing.assert_allclose(
        weights_of(robustlab.train(out=tmp_path, **flags)),
        flat(method.network.get_weights()),
        atol=1e-6,
    )


@pytest.mark.parametrize("method", slow_but(METHODS, "ssdrl", "vat", "sdp"))
@pytest.mark.usefixtures("one_step_attack")
def test_every_method_learns_in_200_steps_with_its_other_defaults(method, tmp_path):
    random, y = np.random.default_rng(0), np.arange(300) % 3
    x = np.c_[np.cos(2 * y), np.sin(2 * y)] + random.normal(0, 0.2, (300, 2))
    np.savez(tmp_path / "data.npz", x_train=x, y_train=np.where(np.arange(300) < 150, y, -1))
    run = robustlab.train(
        method=method, dataset=tmp_path / "data.npz", steps=200, out=tmp_path / "run"
    )
    result = json.loads((run / "result.json").read_text())
    assert result["clean_error"] < 0.05
    assert result["warnings"] == []


@pytest.mark.serves
@pytest.mark.slow
def test_xla_and_mixed_precision_export_float32(digits_file, tmp_path):
    folder = robustlab.train(
        method="drl", dataset=digits_file, xla="on", precision="bfloat16", out=tmp_path, **SMALL
    )
    model = keras.saving.load_model(folder / "model.keras")
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}
    assert np.isfinite(weights_of(folder)).all()


def test_the_schedule_of_the_paper():
    method = make_method(make_plan(request_of("--recipe=paper_mnist", "--dataset=mnist_sample")))
    rates = []
    for step in (0, 40_000, 45_000, 50_000):
        method.optimizer.iterations.assign(step)
        rates.append(float(method.optimizer.learning_rate))
    assert rates == pytest.approx([1e-3, 1e-3, 5e-4, 0])


@pytest.mark.parametrize(
    ("recipe", "file", "network"),
    # Their own networks differ in one layer, and take long to trace.
    [("paper_svhn", "svhn_part.npz", "svhn_cnn"), ("paper_cifar10", "cifar10_part.npz", "linear")],
)
@pytest.mark.slow
def test_the_large_recipes_run(recipe, file, network, real_data, tmp_path):
    with np.load(real_data / file) as full:  # Halved in size, which makes the ZCA quick.
        few = {name: full[name][:60, ::2, ::2] if "x" in name else full[name][:60] for name in full}
    np.savez(tmp_path / file, **few)
    folder = robustlab.train(
        recipe=recipe,
        network=network,
        dataset=tmp_path / file,
        labels=30,
        steps=2,
        batch_size=4,
        unlabeled_batch_size=4,
        report=False,
        out=tmp_path / "run",
    )
    assert np.isfinite(weights_of(folder)).all()
    assert float(history_of(folder)[0]["transport_cost"]) > 0


def test_a_collapse_is_flagged(tmp_path):
    faint = np.random.default_rng(0).random((60, 4, 4, 1)) * 1e-20
    np.savez(tmp_path / "blank.npz", x_train=faint, y_train=np.arange(60) % 2)
    folder = robustlab.train(
        method="erm", dataset=tmp_path / "blank.npz", steps=2, report=False, out=tmp_path / "run"
    )
    assert "collapsed" in json.loads((folder / "result.json").read_text())["warnings"][-1]


def test_an_own_method_with_a_wrong_argument(digits_file, tmp_path):
    method = f"{ROOT}/examples/noisy_consistency.py:NoisyConsistency"
    with pytest.raises(robustlab.InputError, match=r"sgima.*--method_args"):
        robustlab.train(
            method=method, method_args="sgima=1", dataset=digits_file, out=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()
