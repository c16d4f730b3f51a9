import re

import pytest

from flags.evaluation import EVAL_FLAGS
from flags.options import as_text
from flags.training import TRAIN_FLAGS, train_help
from flags.tuning import TUNE_FLAGS
from models.registry import SIGNATURES
from tests.helpers import request_of
from tests.processes import command, fresh_command
from training.plan import make_plan


@pytest.mark.parametrize("script", ["suggest", "train", "eval", "predict", "tune", "reproduce"])
def test_help_fits_on_a_screen(script):
    lines = fresh_command(f"{script}.py", "--help").stdout.splitlines()
    assert 8 < len(lines) <= 24
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize(
    ("script", "flags"), [("train", TRAIN_FLAGS), ("eval", EVAL_FLAGS), ("tune", TUNE_FLAGS)]
)
def test_helpfull_lists_every_flag(script, flags):
    shown = command(f"{script}.py", "--helpfull").stdout
    assert set(re.findall(r"^  --(\w+) ", shown, re.MULTILINE)) == set(flags)


def shown_defaults():
    entries = re.split(r"\n  --", str(train_help(SIGNATURES)))[1:]
    found = (re.match(r"(\w+) .*?Default: (\S+)\.( |$)", " ".join(one.split())) for one in entries)
    return dict(one.group(1, 2) for one in found if one)


def test_a_default_that_is_shown_is_the_one_that_a_plain_run_uses():
    plan, shown = make_plan(request_of()), shown_defaults()
    # The others name the case that gives them another value.
    usual = [name for name in plan.settings.values() if name not in plan.choices.reasons]
    compared = shown.keys() & usual
    assert len(compared) > 15
    for name in compared:
        assert shown[name] == as_text(getattr(plan.settings, name)), name
