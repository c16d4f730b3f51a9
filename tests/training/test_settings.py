"""How a run comes by its settings, and how it shows them."""

import dataclasses
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import robustlab
from flags.training import RECIPES
from models.registry import METHODS, SIGNATURES
from storage.run_folder import RunFolder
from tests.helpers import change_preset, flat, request_of, tiny_network, weights_of
from tests.processes import command
from training.plan import make_plan
from training.student.hooks import make_method

SAMPLE = "--dataset=mnist_sample"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    return tmp_path


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_is_the_flagfile_of_its_name(recipe, tmp_path):
    copy = shutil.copy(RECIPES[recipe], tmp_path)
    named, copied = (
        request_of(way, SAMPLE) for way in (f"--recipe={recipe}", f"--flagfile={copy}")
    )
    assert named.on_mnist() == copied.on_mnist()


@pytest.mark.parametrize("recipe", ["paper_mnist", "paper_svhn", "paper_cifar10"])
def test_the_papers_recipes_add_nothing_to_the_paper(recipe):
    settings = request_of(f"--recipe={recipe}", "--method=ssdrl").on_mnist()
    added = "steer label_tolerance warmup_steps target_radius augment shift flip weight_average"
    assert [name for name in added.split() if getattr(settings, name)] == []
    assert (settings.optimizer, settings.batch_norm, settings.ascent_steps) == (
        "adam",
        "per_pass",
        5,
    )


def test_typed_flags_win_over_a_flagfile_as_windows_saves_it_and_that_over_the_recipe(tmp_path):
    text = "\ufeff--steps=7\r\n\r\n# A remark\r\n --seed=4 \r\n"
    (file := tmp_path / "mine.cfg").write_bytes(text.encode())
    given = request_of("--seed=5", "--flagfile", file, "--recipe=paper_mnist", "--method=erm").given
    assert (given["seed"], given["steps"], given["labels"]) == (5, 7, 1000)
    assert "gamma" not in given


@pytest.mark.parametrize("method", METHODS)
def test_stored_flags_leave_nothing_to_the_defaults(method, digits_file, tmp_path, monkeypatch):
    settings = make_plan(request_of(f"--method={method}", f"--dataset={digits_file}")).settings
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.steps = 1
    RunFolder(tmp_path).write_flags(settings.values())
    change_preset(monkeypatch, steps=7, batch_size=7, optimizer="sgd", augment=0.3, leash=9.0)
    assert make_plan(request_of(f"--flagfile={tmp_path}/flags.cfg")).settings == settings


@pytest.mark.parametrize(
    "name", ["ssdrl", "fast_ssdrl", "drl", "vat", "trades", "l1_adversarial", "ibp"]
)
def test_fit_chooses_what_the_command_does(name, digits, here, monkeypatch):
    x, y = digits[0][:500], np.where(np.arange(500) < 200, digits[1][:500], -1)
    np.savez("data.npz", x_train=x, y_train=y, x_test=digits[2], y_test=digits[3])
    (network := tiny_network((14, 14, 1), 10)).save("own.keras")
    words = f"--method={name} --dataset=data.npz --network=own.keras --validation_labels=0"
    plan, seen = make_plan(request_of(*words.split())), {}
    monkeypatch.setattr(keras.Model, "fit", lambda _, x, **options: seen.update(options, x=x))
    (method := METHODS[name](network, seed=0)).fit(x, y)

    of_the_command, settings = make_method(plan), plan.settings
    for argument in SIGNATURES[name].defaults.keys() & settings.values().keys():
        assert getattr(method, argument) == getattr(of_the_command, argument), argument
    assert type(method.optimizer) is type(of_the_command.optimizer)
    assert float(method.optimizer.learning_rate) == pytest.approx(settings.learning_rate)
    labels = next(iter(seen["x"]))[1].numpy()
    assert (seen["steps_per_epoch"], np.sum(labels >= 0), np.sum(labels < 0)) == (
        settings.steps,
        settings.batch_size,
        settings.unlabeled_batch_size or 0,
    )


def test_fit_and_a_run_on_arrays_end_in_the_same_weights(digits, here):
    x, y = digits[0][:300], np.where(np.arange(300) < 100, digits[1][:300], -1)
    network = tiny_network((14, 14, 1), 10)
    start = flat(network.get_weights())
    flags = {
        "method": "fast_ssdrl",
        "test_dataset": digits[2:],
        "steps": 30,
        "validation_labels": 0,
    }
    run = robustlab.train(network, x, y, **flags)
    np.testing.assert_array_equal(flat(network.get_weights()), start)

    rows = make_plan(request_of(f"--flagfile={run}/flags.cfg")).split.training
    robustlab.FastSSDRL(network, seed=0).fit(x[rows], y[rows], steps_per_epoch=30, verbose=0)
    assert np.abs(weights_of(run) - start).max() > 0.05
    np.testing.assert_allclose(flat(network.get_weights()), weights_of(run), atol=1e-4)
    # Keras gives the layers of a second model other names.
    assert robustlab.train(tiny_network((14, 14, 1), 10), x, y, **flags) == run


def test_a_run_takes_a_subclassed_model_with_a_layer_of_its_own(here):
    class Doubling(keras.Layer):
        def call(self, x):
            return 2 * x

    class Mine(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.first, self.last = Doubling(), keras.layers.Dense(2)

        def call(self, x):
            return self.last(self.first(x))

    x = np.random.default_rng(0).normal(size=(200, 3))
    y = np.where(x[:, 0] > 0, "up", "down")
    result = RunFolder(
        robustlab.train(Mine(), x, y, method="erm", steps=300, augment=0, learning_rate=0.05)
    ).result()
    assert (result["class_names"], result["clean_error"] < 0.1) == (["down", "up"], True)
    with pytest.raises(robustlab.InputError, match="has a Lambda layer"):
        robustlab.train(keras.Sequential([keras.layers.Lambda(abs)]), x, y)


def test_a_dry_run_says_where_each_value_came_from_and_writes_nothing(digits, here):
    for i, (x, y) in enumerate(zip(digits[0][:80], digits[1], strict=False)):
        (folder := here / f"photos/{y % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * x[..., 0])).save(folder / f"{i}.png")
    (here / "mine.cfg").write_text("--batch_size=8")
    before = set(here.rglob("*"))
    flags = "--dataset=photos --labels=20 --flagfile=mine.cfg --recipe=mnist_best --dry_run"
    done = command("train.py", *flags.split(), "--method=ssdrl")
    assert done.returncode == 0, done.stderr
    assert set(here.rglob("*")) == before
    origins = dict(line.split(None, 1) for line in done.stdout.splitlines() if line[:2] == "--")
    assert origins["--labels=20"] == "given"
    assert origins["--batch_size=8"] == "the flagfile mine.cfg"
    assert origins["--steps=10000"] == "the recipe mnist_best"
    assert origins["--kappa=1.0"] == "default"
    assert origins["--validate_every=1000"] == "default: a tenth of --steps, at least 20"


@pytest.mark.parametrize(
    ("words", "objective"),
    [
        ("", "steered SSDRL"),
        ("--nosteer", "SSDRL"),
        ("--labels=all", "DRL"),
        ("--labels_only", "DRL"),
        ("--steps=50 --warmup_steps=50", "DRL"),
        ("--labels=all --ascent_steps=0", "ERM"),
        ("--teacher=ssdrl", "DRL on a teacher's labels"),
        ("--method=pseudo_label --labels=all", "ERM"),
        ("--method=rst --labels=all", "TRADES"),
        ("--method=l1_adversarial", "adversarial training"),
    ],
)
def test_the_objective_is_what_is_really_minimised(words, objective, digits_file):
    request = request_of(f"--dataset={digits_file}", "--labels=100", *words.split())
    assert make_plan(request).objective == objective


@pytest.mark.slow
def test_a_folders_name_follows_the_settings_and_not_how_they_were_given(here, capsys):
    def name(**flags):
        return robustlab.train(method="erm", dry_run=True, **flags).name

    assert name() == name(seed=0, optimizer="muon") == "erm"
    assert name(steps=5) == name(steps=5, batch_size=48) not in ("erm", name(steps=6))


def test_a_stopped_run_keeps_its_settings_when_a_default_changes(
    digits_file, here, monkeypatch, caplog
):
    flags = {"method": "erm", "dataset": digits_file, "network": "linear", "steps": 6}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "training.student.run._finish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        robustlab.train(**flags)
    (stopped,) = (here / "runs").iterdir()
    change_preset(monkeypatch, batch_size=20)
    assert robustlab.train(dry_run=True, **flags) != stopped
    with caplog.at_level("INFO", "robustlab"):
        assert robustlab.train(out=stopped, **flags) == stopped
    assert "keeps the settings that it began with" in caplog.text
    assert "Resuming from step 6." in caplog.text
    # Finished, it is no answer to a command that asks for something else.
    with pytest.raises(robustlab.InputError, match="--steps was 6 and is now 1000"):
        robustlab.train(method="erm", dataset=digits_file, network="linear", out=stopped)
