import subprocess
import sys

import pytest

from core.errors import InputError
from flags.evaluation import EVAL_FLAGS, parse_eval
from flags.run_request import TRAIN_FLAGS, parse_train
from tests.helpers import ROOT
from tests.processes import fresh_command
from threat.box import Box
from threat.norms import L2, LINF
from threat.threat import Threat


@pytest.mark.parametrize(("script", "flags"), [("train.py", TRAIN_FLAGS), ("eval.py", EVAL_FLAGS)])
def test_help_lists_every_flag(script, flags):
    shown = fresh_command(script, "--help")
    assert shown.returncode == 0
    assert all(f"--{name} " in shown.stdout for name in flags)


@pytest.mark.parametrize("words", [["train", "--help"], ["train", "--gama=1"], ["eval"], []])
def test_help_and_mistakes_load_no_tensorflow(words):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robustlab", *words],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert "flags.training" in run.stderr
    assert not any(name in run.stderr for name in ("| tensorflow", "numpy", "Traceback"))


def test_a_mistake_is_one_line_and_a_status():
    run = fresh_command("train.py", "--gama=1")
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr == "Error: There is no flag --gama. Did you mean --gamma?\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--method=erm --gamma=1", "--gamma does nothing for --method=erm"),
        ("--method=fast_ssdrl --label_tolerance=0", "It is for ssdrl"),
        ("--method=sdrl", "Choose from ssdrl"),
        ("--method=missing.py:Mine", "does not exist"),
        ("--gamma=-1", "--gamma=-1.0 is not allowed: it must be a finite number above 0"),
        ("--gamma=nan", "finite"),
        ("--gamma=1/0", "not a number"),
        ("--steps=many", "--steps=many is not a whole number"),
        ("--steps", "Missing value"),
        ("--labels=0", "2 or more, or all"),
        ("--recipe=mnist", "paper_mnist"),
        ("--dataset=missing.npz", "does not exist"),
        ("--flagfile=missing.cfg", "Cannot read the flagfile"),
        ("ssdrl", "is not a flag"),
    ],
)
def test_mistakes_in_training_flags(words, cause):
    with pytest.raises(InputError, match=cause):
        parse_train(words.split())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--epsilon=-0.1", "0 or more"),
        ("--attack=fgsm --steps=3", "--steps does nothing for --attack=fgsm"),
        ("--attack=pgm --norm=linf", "l2 only"),
        ("--bounds=1", "two numbers"),
    ],
)
def test_mistakes_in_evaluation_flags(words, cause):
    with pytest.raises(InputError, match=cause):
        parse_eval([f"--model={ROOT}", *words.split()])


def test_lists_fractions_and_infinities():
    given = parse_eval([f"--model={ROOT}", "--model", f"{ROOT}/data", "--epsilon=0.1, 8/255"])
    assert (given.config.epsilon, len(given.command.model)) == ((0.1, 8 / 255), 2)
    assert parse_train(["--softmin_lambda=-inf"]).config().settings.softmin_lambda == float("-inf")


def test_grey_levels_are_caught():
    with pytest.raises(InputError) as refusal:
        Threat(LINF, 8, Box.of((0, 1))).check_radius("--epsilon", (28, 28, 1))
    assert str(refusal.value) == (
        "--epsilon=8 is larger than the input range [0, 1]. For 8 grey levels, pass "
        "--epsilon=8/255."
    )
    Threat(L2, 8, Box.of((0, 1))).check_radius("--epsilon", (28, 28, 1))


def test_typed_flags_win_over_a_flagfile_as_windows_saves_it_and_that_over_the_recipe(tmp_path):
    (tmp_path / "mine.cfg").write_bytes(
        "\ufeff--steps=7\r\n\r\n# A remark\r\n --seed=4 \r\n".encode()
    )
    given = parse_train(
        [
            "--seed=5",
            "--flagfile",
            str(tmp_path / "mine.cfg"),
            "--recipe=paper_mnist",
            "--method=erm",
        ]
    ).asked
    assert (given["seed"], given["steps"], given["labels"]) == (5, 7, 1000)
    assert "gamma" not in given


@pytest.mark.parametrize("recipe", ["paper_mnist", "paper_svhn", "paper_cifar10"])
def test_the_papers_recipes_take_no_shortcuts(recipe):
    given = parse_train([f"--recipe={recipe}", "--method=ssdrl"]).asked
    assert not any(
        given[name] for name in ("label_tolerance", "warmup_steps", "shift", "flip", "stratify")
    )
    assert (given["batch_norm"], given["ascent_steps"]) == ("per_pass", 5)
