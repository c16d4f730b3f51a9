"""What the first release stored and what its programs import, under today's flags and defaults."""

import importlib
import shutil

import numpy as np
import pytest

import robustlab
from experiments.catalog import CATALOG
from experiments.grid import key_of
from flags.options import Flag, Option
from flags.reproduction import parse_reproduce
from flags.run_request import TRAIN_FLAGS, parse_train
from models.registry import METHODS
from storage.opening import open_model
from storage.ownership import check_folder
from tests.helpers import ROOT, flat, weights_of
from training.plan import by_content, make_plan
from training.run import train_with

FIXTURES = ROOT / "tests/fixtures"
# The command that was stopped at step 20 of 40, and the folder that it was given.
COMMAND = ["--method=ssdrl", "--network=linear", "--steps=40", "--warmup_steps=10", "--labels=100"]
FOLDER = "runs/ssdrl-01602a"


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FIXTURES / "1f359c5/stopped_run_format_1", tmp_path / FOLDER)


def assert_ends_as_in_the_release(run):
    """Another processor rounds otherwise, and Adam makes much of that where a gradient is tiny."""
    expected = flat(list(np.load(FIXTURES / "1f359c5/stopped_run_weights.npz").values()))
    assert np.quantile(np.abs(weights_of(run.path) - expected), 0.99) < 1e-5


def test_a_stopped_run_goes_on_under_the_same_command_as_it_began(stopped, caplog):
    with caplog.at_level("INFO", "robustlab"):
        run = train_with(parse_train(COMMAND))
    assert run.path == stopped
    assert "Resuming from step 20." in caplog.messages
    assert_ends_as_in_the_release(run)


def test_its_flagfile_reruns_to_the_same_weights(stopped):
    request = parse_train([f"--flagfile={stopped}/flags.cfg", "--out=again"])
    assert_ends_as_in_the_release(train_with(request))


def test_a_run_of_the_second_edition_opens_and_reruns(tmp_path):
    stored = FIXTURES / "5bd2d54/run"
    again = train_with(parse_train([f"--flagfile={stored}/flags.cfg", f"--out={tmp_path}"]))
    assert np.quantile(np.abs(weights_of(again.path) - weights_of(stored)), 0.9) < 1e-4
    assert open_model(stored).run.result()["additions"][0] == "steering"


def test_a_flag_that_the_folder_has_never_heard_of_counts_as_other_settings(stopped):
    identity = make_plan(parse_train([f"--flagfile={stopped}/flags.cfg"])).identity()
    check_folder(stopped / "run.json", identity, "run")
    with pytest.raises(robustlab.InputError, match="--later was unset and is now true"):
        check_folder(stopped / "run.json", identity | {"--later": True}, "run")


def test_a_later_flag_enters_the_hashes_only_where_it_is_used(monkeypatch):
    monkeypatch.setitem(TRAIN_FLAGS, "later", Flag("later", bool, False, Option("")))
    plain, idle, used = (
        by_content({"method": "erm"} | more) for more in ({}, {"later": False}, {"later": True})
    )
    assert plain == idle != used


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("najafi_a2", "najafi_errors-44d42868e6f88c25"),
        ("yin_figure_1", "yin_linear_gaps-4a3568d0290a3310"),
        ("yin_figure_3", "yin_network_gap-3155ae92865158ff"),
    ],
)
def test_a_grids_results_keep_their_names(name, key):
    jobs = CATALOG[name].jobs(parse_reproduce([f"--experiment={name}", "--scale=smoke"]))
    assert key_of(jobs[0]) == key


def test_the_public_names_are_still_in_their_modules():
    homes = {
        "flags.errors": "InputError",
        "flags.console": "RunStopped",
        "losses.classification": "cross_entropy kl_divergence margin ramp_loss",
        "losses.softmin": "softmin",
        "losses.transport": "transport_cost",
        "models.ball_adversary": "BallAdversary",
        "models.method": "Method",
        "models.networks": "build_network",
        "models.step": "Step",
    } | {f"models.{name}": kind.__name__ for name, kind in METHODS.items()}
    for module, names in homes.items():
        for name in names.split():
            assert getattr(importlib.import_module(module), name) is getattr(robustlab, name)
