import subprocess
import sys

import pytest

from core.errors import InputError
from flags.evaluation import AttackConfig, parse_eval
from tests.helpers import ROOT, request_of
from tests.processes import fresh_command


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
        ("--warp=0.2", "CHANGELOG.md"),
        ("--recipe=mnist", "paper_mnist"),
        ("--dataset=missing.npz", "does not exist"),
        ("--flagfile=missing.cfg", "Cannot read the flagfile"),
        ("ssdrl", "is not a flag"),
    ],
)
def test_mistakes_in_training_flags(words, cause):
    with pytest.raises(InputError, match=cause):
        request_of(*words.split())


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
    assert request_of("--softmin_lambda=-inf").given["softmin_lambda"] == float("-inf")


def test_a_flagfiles_settings_for_another_attack_change_nothing(tmp_path):
    (tmp_path / "mine.cfg").write_text("--attack=apgd\n--loss=dlr\n--effort=0.01\n--steps=3")
    words = [f"--model={tmp_path}", f"--flagfile={tmp_path / 'mine.cfg'}", "--attack=pgd"]
    assert parse_eval(words).config == AttackConfig(attack="pgd", steps=3)
