"""The generated reference is current and complete, and its examples run."""

import inspect
import re

import pytest

import robustlab
from docs.generate import EXAMPLE_SETUP, FOLDER, entries_of, pages, sections_of

MADE_BY_ROBUSTLAB = "Report", "Run", "Step", "InputError"


def test_the_pages_are_those_that_the_code_gives():
    for name, page in pages().items():
        assert (FOLDER / name).read_text() == page, "Run python -m docs.generate."


@pytest.mark.parametrize("name", robustlab.__all__)
def test_a_public_name_has_its_arguments_and_an_example(name):
    public = getattr(robustlab, name)
    sections = sections_of(public)
    assert sections[""] and sections["Example"]
    if name not in MADE_BY_ROBUSTLAB:
        entries = entries_of(sections.get("Args") or sections.get("Attributes", ""))
        described = set(re.findall(r"\w+", " ".join(entries)))
        is_layer = hasattr(public, "weights")
        taken = inspect.signature(public.__init__ if is_layer else public).parameters
        handed_on = {"self", "args", "options", "unknown", "name"} if is_layer else set()
        assert set(taken) - handed_on <= described


@pytest.mark.slow
@pytest.mark.parametrize("name", robustlab.__all__)
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = sections_of(getattr(robustlab, name))["Example"]
    assert name in example or name in (
        "Bound",
        "Complexities",
        "Report",
        "Step",
        "WassersteinBound",
    )
    exec(EXAMPLE_SETUP + example, {})
