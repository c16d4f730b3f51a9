"""Writes the pages of the reference that follow from the code.

python -m docs.generate
"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras

import robustlab
from core.presets import PRESETS, Formula, Preset
from flags.evaluation import parse_eval
from flags.help import HelpWanted
from flags.prediction import parse_predict
from flags.reproduction import parse_reproduce
from flags.suggestion import parse_suggest
from flags.training import train_help
from flags.tuning import tune_help
from models.registry import SIGNATURES

FOLDER = Path(__file__).parent / "reference"

EXAMPLE_SETUP = """\
import keras
import keras_tuner
import numpy as np
import tensorflow as tf

import robustlab

random = np.random.default_rng(0)
x, y = random.random((200, 8, 8, 1), np.float32), random.integers(3, size=200)
network = robustlab.build_network("one_hidden_layer", (8, 8, 1), classes=3)
linear = robustlab.build_network("linear", (8, 8, 1), classes=3)
linear.set_weights([random.normal(size=weights.shape) for weights in linear.get_weights()])
"""

_NOTICE = "<!-- Written by `python -m docs.generate`. Edit the source, and run that again. -->"
# Each title, and how the modules of its names begin. A name goes under the first that fits.
_SECTIONS = {
    "Whole runs": ("training.", "evaluation.evaluate", "evaluation.pred", "evaluation.report"),
    "Networks": ("models.networks",),
    "Writing a method": ("models.base", "models.ball_adversary", "data.", "losses."),
    "Methods": ("models.",),
    "Attacks": ("evaluation.array_attacks",),
    "Certificates and bounds": ("evaluation.array_proofs", "theory."),
    "Errors": ("core.",),
}
_WITH_MEMBERS = robustlab.Method, robustlab.Step, robustlab.Run, robustlab.RobustClassifier


def pages() -> dict[str, str]:
    texts = {"python.md": _python_page(), "flags.md": _flags_page(), "presets.md": _presets_page()}
    return {name: "\n\n".join([_NOTICE, *parts]) + "\n" for name, parts in texts.items()}


def sections_of(public: Any) -> dict[str, str]:
    """A docstring's text under "", and each of its sections under its title."""
    text, *rest = re.split(
        r"^(Args|Attributes|Example):\n", inspect.getdoc(public) or "", flags=re.M
    )
    parts = {"": text, **dict(zip(rest[::2], rest[1::2], strict=True))}
    return {title: textwrap.dedent(part).strip() for title, part in parts.items()}


def entries_of(section: str) -> dict[str, str]:
    """By name. A method's own entry counts, and not the one that it inherits."""
    entries: dict[str, str] = {}
    for entry in filter(None, re.split(r"\n(?=\S)", section)):
        names, _, text = entry.partition(": ")
        entries.setdefault(names, " ".join(text.split()))
    return entries


def _python_page() -> Iterator[str]:
    yield "# Python API"
    yield "Every public name is an attribute of `robustlab`. The examples follow this set-up:"
    yield f"```python\n{EXAMPLE_SETUP}```"
    left = {name: getattr(robustlab, name) for name in sorted(robustlab.__all__, key=str.lower)}
    for title, starts in _SECTIONS.items():
        yield f"## {title}"
        for name in [name for name in left if left[name].__module__.startswith(starts)]:
            yield from _entry(name, left.pop(name))
    assert not left, f"No section takes {', '.join(left)}."


def _entry(name: str, public: Any) -> Iterator[str]:
    sections = sections_of(public)
    yield f"### `{name}`"
    yield f"`robustlab.{name}{_signature(public)}`"
    yield sections[""]
    shared = {}
    if inspect.isclass(public) and robustlab.Method in public.__mro__[1:]:
        shared = entries_of(sections_of(robustlab.Method)["Args"])
    for title, column in {"Args": "Argument", "Attributes": "Attribute"}.items():
        own = [row for row in entries_of(sections.get(title, "")).items() if row[0] not in shared]
        if own:
            yield _table([column, "Meaning"], [(f"`{names}`", text) for names, text in own])
    if shared:
        yield "It also takes the arguments of [`Method`](#method)."
    if public in _WITH_MEMBERS:
        yield _table(["Member", "Meaning"], _members(public))
    yield f"```python\n{sections['Example']}\n```"


def _members(kind: type) -> Iterator[tuple[str, str]]:
    members = dict(vars(kind))
    if kind is robustlab.Method:  # A subclass also uses and overrides those of its private parent.
        members |= vars(kind.__mro__[1])
    for name, member in members.items():
        is_own = inspect.isfunction(member) or isinstance(member, property)
        if is_own and not name.startswith("_") and member.__doc__:
            call = _signature(member) if inspect.isfunction(member) else ""
            yield f"`{name}{call}`", " ".join(sections_of(member)[""].split())


def _signature(public: Any) -> str:
    """Without types, which would name private classes. Users never construct some classes."""
    if public in (robustlab.Step, robustlab.Run, robustlab.Report, robustlab.InputError):
        return ""
    is_layer = inspect.isclass(public) and issubclass(public, keras.Layer)
    function = public.__init__ if is_layer else public
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "unknown")
    ]
    return re.sub(r"=<.*?>", "=...", str(inspect.Signature(parameters)))


def _flags_page() -> Iterator[str]:
    yield "# Flags"
    yield (
        "Each command also prints its flags: the common ones with `--help`, and all with "
        "`--helpfull`. Turn a flag such as `--flip` off with `--noflip`. `--flagfile=FILE` reads "
        "flags from a file, one on each line."
    )
    train, tune = train_help(SIGNATURES), tune_help(SIGNATURES)
    own = {title: flags for title, flags in tune.groups.items() if title not in train.groups}
    helps = {"train": train, "tune": HelpWanted("", tune.summary, own)}
    parsers = parse_eval, parse_predict, parse_suggest, parse_reproduce
    for name, parse in zip(("eval", "predict", "suggest", "reproduce"), parsers, strict=True):
        try:
            parse(["--helpfull"])
        except HelpWanted as shown:
            helps[name] = shown
    for name, wanted in helps.items():
        yield f"## {name}.py"
        yield wanted.summary.strip()
        for title, flags in wanted.groups.items():
            rows = [(f"`--{flag}`", _as_markdown(text)) for flag, text in flags.items()]
            yield _table([title, "Meaning"], rows)


def _presets_page() -> Iterator[str]:
    yield "# Presets"
    yield (
        "The data, the method, the network, the teacher and the threat pick one preset. The preset "
        "gives the defaults below, and `--dry_run` shows their values for your data. "
        '"Rows" counts the training rows, and "side" is the shorter side of an image.'
    )
    yield _table(
        ["Preset", "For", "Network", "Teacher"],
        [_cells(preset, preset.purpose, preset.network, preset.teacher) for preset in PRESETS],
    )
    yield _table(
        ["Preset", "Steps", "Labelled + unlabelled rows", "Optimizer", "`--augment`", "`--shift`"],
        map(_training_cells, PRESETS),
    )
    rest = "proved_phi", "schedule", "weight_average", "leash", "prior_temperature"
    yield _table(
        ["Preset", *(f"`--{name}`" for name in rest)],
        [_cells(preset, *(getattr(preset, name) for name in rest)) for preset in PRESETS],
    )
    yield (
        "A method ignores the entries that it has no use for, such as unlabelled rows in `sdp`. "
        "A preset's `--augment` of 0 keeps its shifts, but typing `--augment=0` turns them off."
    )


def _training_cells(preset: Preset) -> list[str]:
    batch = f"{_words(preset.batch_size)} + {preset.unlabeled_batch_size}"
    if preset.batch_rows:
        batch = f"in all {_words(preset.batch_rows)}"
    optimizer = f"{preset.optimizer} at {preset.learning_rate}"
    return _cells(preset, preset.steps, batch, optimizer, f"{preset.augment:g}", preset.shift)


def _cells(preset: Preset, *entries: object) -> list[str]:
    return [f"`{preset.name}`", *map(_words, entries)]


def _words(entry: object) -> str:
    return entry.words if isinstance(entry, Formula) else str(entry)


def _as_markdown(text: str) -> str:
    """Flags, paths and variables become code, so that no sign in them is taken for markup."""
    return re.sub(r"(--\w[\w=]*|hf://\S*\w|\$\w+|~/\w+)", r"`\1`", text)


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    for file, page in pages().items():
        (FOLDER / file).write_text(page)
