"""No run is lost, and no folder is overwritten."""

import errno
import json
import resource
import shutil
import signal

import filelock
import numpy as np
import pytest

import robustlab
from benchmarks import kills
from storage import checkpoints
from tests.helpers import ROOT, weights_of
from tests.processes import Process, command

QUICK = {
    "method": "erm",
    "network": "mlp",
    "steps": 30,
    "validate_every": 10,
    "checkpoint_seconds": 0,
    "report": False,
}


@pytest.fixture(scope="module")
def finished(digits_file):
    return robustlab.train(dataset=digits_file, out=digits_file.parent / "finished", **QUICK)


def stopped_by(error, monkeypatch, folder, digits_file, at_step=17):
    """A run whose checkpoint at this step cannot be written."""

    def savez(file, header, **members):
        if json.loads(header)["step"] == at_step:
            raise error
        real(file, header=header, **members)

    real = np.savez
    with monkeypatch.context() as patch, pytest.raises(robustlab.RunStopped) as stop:
        patch.setattr(checkpoints.np, "savez", savez)
        robustlab.train(dataset=digits_file, out=folder, **QUICK)
    return str(stop.value)


@pytest.mark.slow
def test_signals_and_kills_end_in_the_weights_of_an_unbroken_run(tmp_path):
    flags = [*kills.demanding_flags(tmp_path, steps=60), "--method=fast_ssdrl"]  # Quick to trace.
    unbroken = command("train.py", *flags, f"--out={tmp_path / 'unbroken'}")
    assert unbroken.returncode == 0, unbroken.stderr
    broken = tmp_path / "broken"
    statuses = [
        kills.interrupt(Process("train.py", *flags, f"--out={broken}"), broken, number, step)
        for number, step in ((signal.SIGKILL, 7), (signal.SIGTERM, 22), (signal.SIGINT, 36))
    ]
    assert statuses == [-9, 143, 130]
    assert (
        "Resuming from step" in command("train.py", *flags, f"--out={tmp_path / 'broken'}").stdout
    )
    assert kills.are_identical(tmp_path / "broken", tmp_path / "unbroken")


def test_a_full_disk_and_a_truncated_checkpoint(
    finished, digits_file, tmp_path, monkeypatch, caplog
):
    message = stopped_by(
        OSError(errno.ENOSPC, "No space left on device"), monkeypatch, tmp_path, digits_file
    )
    assert "No space left on device. Its last good checkpoint is kept" in message
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    assert (older.name, newest.name) == ("step-000000015.npz", "step-000000016.npz")
    newest.write_bytes(newest.read_bytes()[:5000])
    assert checkpoints.load_checkpoint(tmp_path / "checkpoints").step == 15
    np.testing.assert_array_equal(
        weights_of(robustlab.train(dataset=digits_file, out=tmp_path, **QUICK)),
        weights_of(finished),
    )
    assert "is damaged" in caplog.text


def test_a_finished_run_is_not_trained_again(finished, digits_file):
    before = {
        path: path.stat().st_mtime_ns
        for path in finished.rglob("*")
        if path.is_file() and path.name != ".lock"
    }
    robustlab.train(dataset=digits_file, out=finished, **QUICK)
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_a_typed_default_that_changes_others_gets_its_own_folder(
    digits_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flags = QUICK | {"dataset": digits_file, "steps": 2}
    first = robustlab.train(**flags)  # Its network gets shifts, and no warps.
    assert robustlab.train(**flags, augment=0, dry_run=True) != first
    assert robustlab.train(**flags, shift=1, dry_run=True) == first


def test_other_settings_and_other_data_are_named(finished, digits, digits_file, tmp_path):
    with pytest.raises(robustlab.InputError, match="--steps was 30 and is now 31"):
        robustlab.train(dataset=digits_file, out=finished, **QUICK | {"steps": 31})
    arrays = dict(np.load(digits_file))
    arrays["x_test"][0, 0, 0] = 0.5
    np.savez(tmp_path / "digits.npz", **arrays)
    with pytest.raises(robustlab.InputError, match="the data's hash was"):
        robustlab.train(dataset=tmp_path / "digits.npz", out=finished, **QUICK)


def test_someones_own_files_and_a_second_process(finished, digits_file, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(robustlab.InputError, match=r"it holds thesis\.tex"):
        robustlab.train(dataset=digits_file, out=tmp_path, **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with filelock.FileLock(finished / ".lock"):
        done = command("train.py", f"--flagfile={finished / 'flags.cfg'}", f"--out={finished}")
    assert (done.returncode, "Another process" in done.stderr) == (2, True)


@pytest.mark.usefixtures("unchecked")
def test_an_edited_method_file_counts_as_other_settings(digits_file, tmp_path):
    file = shutil.copy(ROOT / "examples/noisy_consistency.py", tmp_path)
    flags = QUICK | {
        "method": f"{file}:NoisyConsistency",
        "dataset": digits_file,
        "steps": 2,
        "validation_labels": 0,
        "out": tmp_path / "run",
    }
    robustlab.train(**flags)
    with open(file, "a") as edited:
        edited.write("# An edit.\n")
    with pytest.raises(robustlab.InputError, match="the method file's hash was"):
        robustlab.train(**flags)
    (tmp_path / "noisy_consistency.py").unlink()
    assert robustlab.evaluate(tmp_path / "run", attack="fgsm", epsilon=0, examples=5).results


def test_divergence_keeps_a_good_checkpoint_and_exports_nothing(digits_file, tmp_path):
    with pytest.raises(robustlab.RunStopped, match=r"stopped being finite.*--learning_rate"):
        robustlab.train(
            dataset=digits_file, out=tmp_path, optimizer="sgd", learning_rate=1e5, **QUICK
        )
    kept = checkpoints.load_checkpoint(tmp_path / "checkpoints")
    assert all(np.isfinite(array).all() for arrays in kept.arrays.values() for array in arrays)
    assert not [*tmp_path.glob("*model*"), *tmp_path.glob("result.json")]


def test_the_best_weights_and_the_average_are_what_is_exported(digits_file, tmp_path):
    plain = {"schedule": "none", "weight_average": 0, "validation_labels": 0, "optimizer": "adam"}

    def run(name, **flags):
        return robustlab.train(dataset=digits_file, out=tmp_path / name, **QUICK | plain | flags)

    first, second = (weights_of(run(f"plain{steps}", steps=steps)) for steps in (1, 2))
    start = checkpoints.load_checkpoint(
        run("one", steps=1, weight_average=0.9) / "checkpoints"
    ).arrays["published"]
    expected = 2 / 11 * np.concatenate([array.ravel() for array in start]) + 9 / 11 * second
    np.testing.assert_allclose(
        weights_of(run("average", steps=2, weight_average=0.9)), expected, atol=1e-6
    )
    assert not np.allclose(first, second)

    plain |= {"validation_labels": 60, "learning_rate": 0.05}
    best = run("best", keep="best", validate_every=3)
    history = checkpoints.load_checkpoint(best / "checkpoints").progress["history"]
    step = min(reversed(history), key=lambda row: row["validation_pgd_error"])["step"]
    np.testing.assert_array_equal(weights_of(best), weights_of(run("until best", steps=step)))


def test_a_newer_format_is_refused(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "result.json").write_text('{"format_version": 99}')
    with pytest.raises(robustlab.InputError, match="Upgrade robustlab"):
        robustlab.evaluate(run)


def test_a_limit_on_file_size_stops_a_run_in_one_sentence_and_it_resumes(digits_file, tmp_path):
    flags = {"method": "erm", "dataset": digits_file, "network": "mlp", "steps": 2, "out": tmp_path}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(robustlab.RunStopped, match="File too large"):
            robustlab.train(**flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (robustlab.train(**flags) / "result.json").exists()
