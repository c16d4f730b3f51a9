"""What earlier releases stored. Each folder of tests/fixtures is named after its commit."""

import csv
import hashlib
import json
import re
import shutil

import keras
import numpy as np
import pytest

import robustlab
from certificates.cache import ProofCache
from storage import migration
from storage.run_folder import RunFolder
from tests.helpers import ROOT, flat, request_of, weights_of
from tests.processes import InThisProcess
from training.pipeline import train_with
from training.plan import make_plan

FIXTURES = ROOT / "tests/fixtures"
TABLE = f"--dataset={FIXTURES / 'plants.csv'}"
ON_THE_TABLE = f"--method=ssdrl --network=linear --steps=40 --labels=30 {TABLE}"
# The commands that were stopped at step 20 of 40, and the folders that they were given.
STOPPED = {
    "1f359c5/stopped_run": (
        "--method=ssdrl --network=linear --steps=40 --warmup_steps=10 --labels=100",
        "ssdrl-01602a",
    ),
    "1f359c5/stopped_table_run": (
        f"{ON_THE_TABLE} --label_column=label --warmup_steps=10 --noreport",
        "ssdrl-9c1344",
    ),
    "5bd2d54/stopped_table_run": (ON_THE_TABLE, "ssdrl-c54b2c"),
    "5bd2d54/stopped_colour_run": (  # Its default radius is not today's.
        f"--method=drl --network=linear --steps=40 --noreport --dataset={FIXTURES / 'tints.npz'}",
        "drl-3806b2",
    ),
    "2d1c542/stopped_taught_run": (f"{ON_THE_TABLE} --teacher=ssdrl", "ssdrl-0a0a0a"),
}


@pytest.fixture
def restore(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "robustlab")
    return lambda name, folder="run": shutil.copytree(FIXTURES / name, tmp_path / "runs" / folder)


def assert_same_weights(found, expected):
    """Another processor rounds otherwise, and Adam makes much of that where a gradient is tiny."""
    assert np.quantile(np.abs(found - expected), 0.9) < 1e-4


def unbroken(name):
    return flat(list(np.load(FIXTURES / f"{name}_weights.npz").values()))


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_goes_on_in_its_folder_and_ends_as_it_would_have(name, restore, caplog):
    command, folder = STOPPED[name]
    stopped = restore(name, folder)
    claim = (stopped / "run.json").read_bytes()
    command += f" --out={stopped}"
    assert train_with(request_of(*command.split())).path == stopped
    assert "Resuming from step 20." in caplog.messages
    assert_same_weights(weights_of(stopped), unbroken(name))
    assert (stopped / "run.json").read_bytes() == claim
    train_with(request_of(*command.split()))
    assert "This run has finished already, and is not trained again." in caplog.messages


def test_its_folder_alone_resumes_it_and_a_contradiction_is_refused(restore):
    stopped = restore("1f359c5/stopped_run")
    with pytest.raises(robustlab.InputError, match="--steer was false and is now true"):
        train_with(request_of(f"--out={stopped}", "--steer"))
    assert_same_weights(
        weights_of(train_with(request_of(f"--out={stopped}")).path), unbroken("1f359c5/stopped_run")
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("1f359c5/stopped_run", lambda: unbroken("1f359c5/stopped_run")),
        ("5bd2d54/run", lambda: weights_of(FIXTURES / "5bd2d54/run")),
    ],
)
def test_a_stored_flagfile_reruns_to_the_same_weights(name, expected, tmp_path):
    again = robustlab.train(flagfile=FIXTURES / name / "flags.cfg", out=tmp_path)
    assert_same_weights(weights_of(again), expected())


def test_a_setting_that_is_gone_gets_the_nearest_and_says_so(tmp_path, caplog):
    stored = (FIXTURES / "1f359c5/stopped_run/flags.cfg").read_text()
    (tmp_path / "flags.cfg").write_text(stored.replace("--warp=0.0", "--warp=0.1"))
    assert make_plan(request_of(f"--flagfile={tmp_path}/flags.cfg")).settings.augment == 0.5
    assert "--warp is gone. The nearest, --augment=0.5, takes its place." in caplog.text
    request_of(f"--flagfile={FIXTURES}/1f359c5/stopped_table_run/flags.cfg", TABLE)
    assert "each spelling is now a category of its own" in caplog.text


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize(
    ("name", "data", "objective"),
    [
        ("1f359c5/run", {}, "DRL"),
        ("5bd2d54/table_run", {"dataset": FIXTURES / "plants.csv"}, "steered SSDRL"),
        ("2d1c542/taught_run", {"dataset": FIXTURES / "plants.csv"}, "DRL on a teacher's labels"),
    ],
)
def test_a_finished_run_opens_whole(name, data, objective, restore, caplog):
    run = restore(name)
    stored = json.loads((run / "result.json").read_text())
    for path in (run / "saved_model", run):
        report = robustlab.evaluate(path, attack="fgsm", epsilon=0, **data)
        assert report.clean_error == stored["clean_error"]
    assert report.models[0]["objective"] == objective
    robustlab.train(flagfile=run / "flags.cfg", out=run, **data)
    assert "This run has finished already, and is not trained again." in caplog.messages


def test_a_result_without_unlabelled_rows_is_named_for_what_it_minimised(restore):
    run = RunFolder(restore("5bd2d54/run"))
    run.result_file.write_text(
        re.sub(r'"unlabeled": \d+', '"unlabeled": 0', run.result_file.read_text())
    )
    assert run.result()["objective"] == "DRL"
    assert run.result()["additions"] == [
        "augmentation",
        "an adapted gamma",
        "Muon",
        "averaged weights",
    ]


@pytest.mark.parametrize("is_there", [True, False])
def test_only_stated_limits_survive_in_an_old_card(is_there, tmp_path, caplog):
    (threat := tmp_path / "threat.csv").write_text("column,change,lowest\na,2,0\n")
    (tmp_path / "flags.cfg").write_text(f"--threat={threat}\n--decimal=\n")
    stored = hashlib.sha256(threat.read_bytes() * is_there).hexdigest()[:16]
    (tmp_path / "run.json").write_text(json.dumps({"identity": {"--threat": stored}}))
    old = {"name": "a", "flags_gaps": False, "change": 2, "lowest": 0, "highest": 9}
    (column,) = migration.card({"format_version": 1, "columns": [old]}, tmp_path)["columns"]
    assert (column.get("lowest"), column.get("highest")) == (0 if is_there else None, None)
    assert (column["change"], column["seen"]) == (2, [0, 9])
    assert ("Pass its file as --threat" in caplog.text) != is_there


def test_a_reports_proofs_are_kept():
    folder = FIXTURES / "5bd2d54/table_run/report-pgd"
    (row,) = json.loads((folder / "report.json").read_text())["results"]
    verdicts = ProofCache(folder / "proofs.npz").values()
    assert (
        sum(one.is_proved and one.verifier == "linear" for one in verdicts)
        == row["proofs"]["linear"]
        > 0
    )


def trials_of(folder):
    return list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))


@pytest.mark.usefixtures("one_step_attack")
def test_a_search_is_concluded_from_its_stored_trials(restore):
    folder = restore("1f359c5/search")
    (folder / "trials.csv").unlink()  # As if it had been stopped after its last trial.
    flags = {"network": "linear", "steps": 10, "labels": 100, "validation_labels": 50}
    robustlab.tune(method="drl", search="random", trials=2, out=folder, report=False, **flags)
    assert trials_of(folder) == trials_of(FIXTURES / "1f359c5/search")
    assert RunFolder(folder / "best").flags()["gamma"] == 0.159


@pytest.mark.usefixtures("one_step_attack")
def test_a_search_that_was_stopped_within_a_trial_goes_on(restore, monkeypatch, caplog):
    monkeypatch.setattr("training.workers.Pool", InThisProcess)
    stopped = restore("5bd2d54/stopped_search", "tune-drl-98c8ff")
    flags = {"dataset": FIXTURES / "plants.csv", "network": "linear", "steps": 10}
    assert robustlab.tune(method="drl", trials=3, search="random", out=stopped, **flags) == stopped
    assert "Resuming from step 5." in caplog.messages
    assert [row["failure"] for row in trials_of(stopped)] == [""] * 3


@pytest.mark.parametrize("name", ["1f359c5/ssdrl", "5bd2d54/ssdrl", "5bd2d54/trades"])
def test_a_saved_method_takes_the_step_that_it_would_have_taken(name, tmp_path):
    release, method = name.split("/")
    stored = np.load(FIXTURES / release / "methods/next_step.npz")
    keras.saving.load_model(FIXTURES / release / f"methods/{method}.keras").save(
        tmp_path / "m.keras"
    )
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    loaded.run_eagerly = True
    loaded.train_on_batch(stored["x"], stored["y"])
    np.testing.assert_allclose(flat(loaded.network.get_weights()), stored[method], atol=1e-5)


def test_a_saved_method_with_a_warp_and_a_file_of_weights_load(caplog):
    folder = FIXTURES / "5bd2d54/methods"
    assert keras.saving.load_model(folder / "warp.keras").augment == 1
    assert "--warp is gone" in caplog.text
    saved = keras.saving.load_model(folder / "ssdrl.keras")
    fresh = robustlab.SSDRL(keras.models.clone_model(saved.network))
    fresh(np.zeros((1, 4, 4, 1)))
    fresh.load_weights(folder / "ssdrl.weights.h5")
    np.testing.assert_array_equal(
        flat(fresh.network.get_weights()), flat(saved.network.get_weights())
    )


def test_the_names_that_the_releases_docs_show_are_still_public():
    names = """
        SSDRL FastSSDRL DRL PseudoLabel VAT ERM L1Adversarial SDP IBP TRADES RST Method Step Run
        BallAdversary Augmentation batches build_network train tune HyperModel InputError RunStopped
        evaluate Report strong_attack fgsm pgd apgd square_attack linear_attack pgm certify
        wasserstein_attack Bound WassersteinBound Complexities cross_entropy kl_divergence margin
        ramp_loss softmin transport_cost wasserstein_bound ssdrl_bound rho_lambda least_safe_lambda
        minimum_supervision_ratio monge_complexity adversarial_losses worst_ramp_losses
        linear_complexities linear_margin_bound spectral_complexity_bound sdp_margin_bound
        adversarial_complexity_floor
    """
    assert [name for name in names.split() if not callable(getattr(robustlab, name, None))] == []
