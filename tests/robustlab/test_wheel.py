"""The wheel, built from the sdist and used outside the checkout beside clashing names."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.helpers import ROOT, method_of, tiny_batch


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", dist, ROOT],
        check=True,
        capture_output=True,
    )
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Runs a program of a new environment that has the wheel, and our dependencies by path only."""
    home = tmp_path_factory.mktemp("home")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "env/bin/python"]
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", wheel], check=True, capture_output=True
    )
    # A path in a .pth file does not bring that folder's own .pth files, so the checkout stays out.
    (next(home.glob("env/lib/*/site-packages")) / "rest.pth").write_text(
        sysconfig.get_path("purelib")
    )
    for name in ("models", "losses", "data", "flags", "train", "eval"):
        (home / f"{name}.py").write_text("raise RuntimeError('the user\\'s own module')")

    def run(program, *words):
        environment = os.environ | {"PYTHONPATH": str(home)}
        done = subprocess.run(
            [home / "env/bin" / program, *words],
            cwd=home,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return home, run


def test_it_installs_one_name(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"robustlab"}


@pytest.mark.slow
def test_the_docs_own_method_trains_and_is_evaluated(installed):
    home, run = installed
    example = (ROOT / "examples/noisy_consistency.py").read_text()
    assert (
        example[example.index("from typing") :] in (ROOT / "docs/guides/own-method.md").read_text()
    )
    (home / "mine.py").write_text(example)
    run(
        "robustlab",
        "train",
        "--method=mine.py:NoisyConsistency",
        "--method_args=sigma=0.3",
        "--steps=60",
        "--validate_every=60",
        "--network=mlp",
        "--noreport",
        "--out=run",
    )
    assert json.loads((home / "run/result.json").read_text())["clean_error"] < 0.4
    assert "consistency" in (home / "run/history.csv").read_text()
    assert "epsilon 0.5" in run(
        "robustlab", "eval", "--model=run", "--attack=fgsm", "--epsilon=0.5", "--examples=20"
    )
    assert (home / "run/report-fgsm/report.html").exists()


def test_a_method_saved_in_the_checkout_loads_from_the_wheel(installed):
    home, run = installed
    method = method_of("ssdrl")
    method(tiny_batch()[0])
    method.save(home / "method.keras")
    script = (
        "import keras, robustlab; print(type(keras.saving.load_model('method.keras')).__module__)"
    )
    assert run("python", "-c", script).strip() == "robustlab._src.models.ssdrl"
