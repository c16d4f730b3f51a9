"""Real searches, on a linear network so that a trial costs little more than its start."""

import csv
import json
import signal
import time

import keras_tuner
import numpy as np
import pytest

import robustlab
from tests.helpers import error_of, free_ports, weights_of
from tests.processes import InThisProcess, Process, command

QUICK = {
    "method": "erm",
    "network": "linear",
    "steps": 30,
    "shift": 0,
    "eval_norm": "linf",
    "report": False,
}


def words(dataset, out, **more):
    flags = QUICK | {"dataset": dataset, "out": out} | more
    return [f"--{name}={value}" for name, value in flags.items()]


@pytest.fixture
def trials_in_process(monkeypatch):
    monkeypatch.setattr("training.workers.Pool", InThisProcess)


def start(flags, **environment):
    return Process("tune.py", *flags, env=environment)


def kill_at(process, folder, pattern):
    while process.poll() is None and not list(folder.glob(pattern)):
        time.sleep(0.01)
    process.send_signal(signal.SIGKILL)
    return process.finished().stdout


def rows_of(folder):
    with (folder / "trials.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_two_workers_resume_after_a_kill_and_leave_the_best_run(digits_file, tmp_path):
    rates = "learning_rate=3e38,0.0001,0.01"
    flags = words(digits_file, tmp_path, search="grid", range=rates, workers=2)
    kill_at(Process("tune.py", *flags, isolates=True), tmp_path, "trials/1/trial.json")
    finished = (tmp_path / "trials/1/trial.json").stat().st_mtime_ns
    done = command("tune.py", *flags, "--workers=1")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "trials/1/trial.json").stat().st_mtime_ns == finished

    diverged, *others = rows_of(tmp_path)
    assert "finite" in diverged["failure"]
    winner = min(others, key=lambda row: float(row["validation_robust_error"]))
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["best_trial"], report["validation_labels"]) == (winner["trial"], 60)
    assert f"--learning_rate={winner['learning_rate']}" in (tmp_path / "best/flags.cfg").read_text()
    assert list(tmp_path.glob("**/result.json")) == [tmp_path / "best/result.json"]
    assert (tmp_path / "best/saved_model/saved_model.pb").exists()
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    with pytest.raises(robustlab.InputError, match="another search: --search was grid"):
        robustlab.tune(dataset=digits_file, out=tmp_path, range=rates, **QUICK)


@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.slow
def test_hyperband_goes_on_from_its_parent_on_the_whole_schedule(
    digits_file, tmp_path, trials_in_process
):
    folder = robustlab.tune(
        dataset=digits_file, out=tmp_path / "search", search="hyperband", trials=4, **QUICK
    )
    *parents, child = rows_of(folder)
    assert [row["steps"] for row in (*parents, child)] == ["10", "10", "10", "30"]
    assert (folder / "trials/3/history.csv").read_text().splitlines()[1].startswith("10,")
    rerun = robustlab.train(
        dataset=digits_file, out=tmp_path / "run", learning_rate=child["learning_rate"], **QUICK
    )
    np.testing.assert_array_equal(weights_of(folder / "best"), weights_of(rerun))


def test_if_every_trial_collapses_the_search_fails(digits, tmp_path):
    faint = digits[0][:200] * 1e-20  # No two are copies, and a network sees none of that.
    np.savez(tmp_path / "blank.npz", x_train=faint, y_train=digits[1][:200])
    done = command("tune.py", *words(tmp_path / "blank.npz", tmp_path / "search", trials=1))
    assert done.returncode == 1
    assert "collapsed to one class" in done.stderr
    assert not (tmp_path / "search/best").exists()


@pytest.mark.slow
def test_a_chief_finishes_the_trial_of_a_worker_that_dies(digits_file, tmp_path):
    flags = words(digits_file, tmp_path, search="random", trials=2, worker_timeout=3)
    port = str(*free_ports(1))
    chief = start(flags, KERASTUNER_TUNER_ID="chief", KERASTUNER_ORACLE_PORT=port)
    while chief.poll() is None and not (tmp_path / "heartbeats").exists():
        time.sleep(0.05)
    worker = start(flags, KERASTUNER_TUNER_ID="tuner0", KERASTUNER_ORACLE_PORT=port)
    assert "Trial 0" in kill_at(worker, tmp_path, "trials/1/run.json")
    done = chief.finished()
    assert done.returncode == 0, done.stderr
    said = done.stdout
    assert f"listens on 127.0.0.1:{port}" in said
    assert "is lost" in said
    assert [row["failure"] for row in rows_of(tmp_path)] == ["", ""]


@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.slow
def test_the_hypermodel_works_with_a_stock_tuner(digits, digits_file, tmp_path, trials_in_process):
    hypermodel = robustlab.HyperModel(dataset=digits_file, **QUICK)
    tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 1, 1, directory=tmp_path)
    tuner.search()
    run = robustlab.train(
        **hypermodel.flags(tuner.get_best_hyperparameters()[0]), out=tmp_path / "run"
    )
    clean_error = json.loads((run / "result.json").read_text())["clean_error"]
    assert error_of(tuner.get_best_models()[0], *digits[2:]) == clean_error < 0.6
