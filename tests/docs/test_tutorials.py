"""Each tutorial's code, as it stands on the page, with shorter runs."""

import json
import re
import shlex

import pandas as pd

from tests.helpers import ROOT
from tests.processes import command


def follow(tutorial, home, **more_flags):
    """Returns what each command printed. `more_flags` are by command."""
    page, said = (ROOT / "docs/tutorials" / tutorial).read_text(), []
    for kind, text in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        (home / "block.py").write_text(text)
        lines = text.replace("\\\n", " ").splitlines() if kind == "sh" else [f"x {home}/block"]
        for program, name, *flags in map(shlex.split, lines):
            if program != "pip":
                flags += more_flags.get(name, ())
                cache = {"TFDS_DATA_DIR": str(home / "cache")}
                done = command(f"{name}.py", *flags, cwd=home, env=cache)
                assert done.returncode == 0, done.stdout + done.stderr
                said.append(done.stdout)
    return said


def test_digits(tmp_path):
    shorter = {
        "train": ["--steps=60", "--warmup_steps=55"],
        "eval": ["--examples=40", "--effort=0.2"],
    }
    *_, report, served = follow("digits.md", tmp_path, **shorter)
    assert "proved to be at most" in report and len(served.splitlines()) == 3


def test_a_table(tmp_path):
    said = follow("table.md", tmp_path)
    assert "The gate passes." in said[2]
    decisions = pd.read_csv(tmp_path / "decisions.csv")
    assert list(decisions)[:5] == ["row", "applicant", "prediction", "certified_radius", "proved"]


def test_photos(tmp_path):
    said = follow("photos.md", tmp_path, train=["--image_size=12", "--network=small_cnn"])
    assert "Ship the" in said[3] and said[5].split()[0] == "lime"
    assert json.loads((tmp_path / "runs/fruit/report/report.json").read_text())["clean_error"] < 0.2
