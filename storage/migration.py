"""Turns a record of an older format into one of today's. No other code knows of earlier releases.

Two releases wrote format 1. The first lacks the settings that came later, and the second left
those out of a folder's identity while they did nothing. Stored files are never rewritten.
"""

import contextlib
import dataclasses
import inspect
import json
import math
import re
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from core.progress import log
from data.copies import Copies
from data.dataset import file_hash
from data.tables.columns import Column, name_key
from data.tables.numbers import MISSING
from data.tables.threat_file import with_stated_threat
from flags.data import DataConfig
from models.base.facts import signature_of
from models.base.method import Method
from models.registry import METHODS

Texts = dict[str, str]
"""Settings by name, as a flagfile writes their values."""

_IN_EVERY_FLAGFILE = {"method", "network", "pixel_scale", "head_steps", "split_seed", "xla", "keep"}
# What a missing setting meant: in any run, and in one that has the setting before the colon.
_UNSTATED = {
    "method": {"series": "false", "freeze": "false", "labels_only": "false", "augment": "0.0"},
    "schedule": {"decay_steps": "all"},
    "gamma": {"leash": "3.0", "proved_phi": "false"},
    "softmin_lambda": {"steer": "false"},
    "weighting": {"teacher": "none"},
}
# The classes' defaults, which a saved method did not store.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "method": {"warmup_steps": 0, "augment": 0.0},
    "wasserstein": {"gamma": 0.5, "ascent_steps": 5, "leash": 3.0, "proved_phi": False},
    "ssdrl": {"steer": False, "label_tolerance": 0.01},
    "fast_ssdrl": {"steer": False},
    "vat": {"epsilon": 2.0},
    "ball_method": {"epsilon": 0.1, "ascent_steps": 10, "ramp_steps": 0},
    "sdp": {"epsilon": 0.1, "ramp_steps": 1000},
    "ibp": {"epsilon": 0.1, "bound_share": 0.05, "overshoot": 1.5, "ramp_steps": 500},
}


class Remainder(NamedTuple):
    """What an unfinished run needs beside its settings, to go on as it began.

    Attributes:
        recode: from a table's columns as they are read today, to those that the run had.
        fill_in: gives a user's subclass of a built-in method the defaults that it had.
        note: says which of its settings is gone, and what takes its place.
        copies: which rows its split kept together, if fewer than today's does.
    """

    recode: Callable[[Sequence[Column]], list[Column]] | None = None
    fill_in: Callable[[Method], None] | None = None
    note: str = ""
    copies: Copies | None = None


def flagfile(lines: list[str], say: Callable[[str], object] = log.warning) -> list[str]:
    """A stored flags.cfg, with nothing left open. Any other flagfile stays as it is."""
    old = dict(line[2:].split("=", 1) for line in lines if line.startswith("--") and "=" in line)
    if "# format_version 2" in lines:
        return [*(f"--{name}={text}" for name, text in _since_format_2(old).items()), *lines]
    if any("format_version" in line for line in lines) or not old.keys() >= _IN_EVERY_FLAGFILE:
        return lines
    if note := _note_on_warp(old):
        say(note)
    if _is_loose_table(old):
        say(
            "Note:     these flags merged a table's categories that differ in case, and took NA "
            "for a missing one. That reader is gone: each spelling is now a category of its own."
        )
    edits = [line for line in lines if "=" not in line]  # Such as --nosteer.
    return [*(f"--{name}={text}" for name, text in _settings(old).items()), *edits]


def claim(record: dict[str, Any]) -> tuple[dict[str, Any], Remainder]:
    """The file that says whose a folder is. Format 1 did not say which settings were defaults."""
    if record["format_version"] > 2:
        return record, Remainder()
    old = {key[2:]: text for key, text in record["identity"].items() if key.startswith("--")}
    if record["format_version"] == 2:
        added = _since_format_2(old)
        identity = record["identity"] | {f"--{name}": text for name, text in added.items()}
        defaults = [*record["defaults"], *added]
        return {"identity": identity, "defaults": defaults}, Remainder(copies=Copies.EXACT)
    if "steps" not in old:  # An experiment's.
        return record | {"defaults": []}, Remainder()
    new = dict.fromkeys(("keep_labels", "threat", "encoding"), "") | _settings(old)
    hashes = {key: text for key, text in record["identity"].items() if not key.startswith("--")}
    identity = {f"--{name}": text for name, text in new.items()} | hashes
    # Any setting may have been a default, but for those that stand as a file's hash.
    hashed = {"method", "threat"}
    if new["network"] == "your own":
        hashed.add("network")
    if re.fullmatch("[0-9a-f]{16}", new.get("teacher", "")):
        hashed.add("teacher")
    recode = _recoded if _is_loose_table(old) else None
    remainder = Remainder(recode, _fill_in, _note_on_warp(old), Copies.NONE)
    return {"identity": identity, "defaults": sorted(new.keys() - hashed)}, remainder


def result(record: dict[str, Any], read_flags: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A run's result.json, which named the method that was asked for and not what it minimised."""
    record = {"independent_examples": record["test_examples"]} | record
    if record["format_version"] > 1:
        return record
    flags = read_flags()
    is_taught = bool(record["unlabeled"]) and flags.get("teacher", "none") != "none"
    guesses = bool(record["unlabeled"]) and not is_taught
    kind, idle = METHODS.get(record["method"]), () if guesses else ("steering", "label skipping")
    name = kind.objective(types.SimpleNamespace(**flags), guesses) if kind else record["method"]
    return record | {
        "objective": f"{name} on a teacher's labels" if is_taught else name,
        "additions": [one for one in record.get("additions", ()) if one not in idle],
    }


def probabilities(labels_file: Path, found_today: np.ndarray) -> np.ndarray:
    """Before format 3 a run kept only its teacher's labels. It goes on with those."""
    if not labels_file.exists():
        return found_today
    return np.eye(found_today.shape[1], dtype=np.float32)[np.load(labels_file)]


def card(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    if record["format_version"] == 1:
        record = _card_of_format_1(record, folder)
    if record["format_version"] <= 2:
        for column in record["columns"] or ():
            is_number = column.get("categories") is None
            column["was_never_blank"] = is_number and not column["flags_missing"]
    return record


def _card_of_format_1(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A table's limits were the training rows' range, unless a threat file had stated others."""
    for column in record["columns"] or ():
        column["flags_missing"] = column.pop("flags_gaps")
        ends = [column.pop(side, None) for side in ("lowest", "highest")]
        column["seen"] = None if None in ends else ends
    columns = [Column(**column) for column in record["columns"] or ()]
    if not any(column.change for column in columns):
        return record
    if threat := _threat_file(folder):
        return record | {
            "columns": list(map(dataclasses.asdict, with_stated_threat(columns, threat)))
        }
    log.warning(
        "Note: this model does not say which of its columns' limits were stated, so none holds. "
        "Pass its file as --threat."
    )
    return record


def _threat_file(run: Path) -> DataConfig | None:
    """That of the run in this folder, if it is still as it was."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        lines = (run / "flags.cfg").read_text().splitlines()
        flags = dict(line[2:].split("=", 1) for line in lines if "=" in line)
        stored = json.loads((run / "run.json").read_bytes())["identity"]["--threat"]
        if file_hash(Path(flags["threat"])).startswith(stored):
            return DataConfig(threat=flags["threat"], decimal=flags.get("decimal") or None)
    return None


def method(kind: type[Method], config: dict[str, Any]) -> Method:
    """A saved method stored only the arguments that were passed."""
    kwargs, names = dict(config["kwargs"]), list(inspect.signature(kind.__init__).parameters)
    if "warp" not in names and (warp := kwargs.pop("warp", 0)):
        old = {"warp": str(warp), "augment": str(kwargs.get("augment", 0))}
        log.warning(_note_on_warp(old))
        kwargs["augment"] = _augment(old)
    if kind in METHODS.values():
        by_position = names[1:][: len(config["args"])]
        kwargs = {n: v for n, v in _former_arguments(kind).items() if n not in by_position} | kwargs
    today = {"format_version": 2, "kwargs": kwargs, "settings": {"seed": config["seed"]}}
    _fill_in(made := kind.from_config(config | today))
    return made


def _settings(old: Texts) -> Texts:
    steps, ascent_steps = int(old.get("steps", 0)), int(old.get("ascent_steps", 1))
    unstated = {"validate_every": str(max(steps // 10, 20))}
    for name in old.keys() & _UNSTATED.keys():
        unstated |= _UNSTATED[name]
    if "norm" in old:
        unstated["step_size"] = str(min(2.5 / max(ascent_steps, 1), 1.25))
    if old["method"] == "ibp":
        unstated |= {"bound_share": "0.05", "overshoot": "1.5"}
    new = old | {name: text for name, text in unstated.items() if not old.get(name)}
    new |= _since_format_2(old) | {"augment": str(_augment(new))}
    if _is_loose_table(old) and not old.get("keep_labels"):
        new["keep_labels"] = "None,-"
    return {name: text for name, text in new.items() if name not in ("warp", "exact_cells")}


def _since_format_2(old: Texts) -> Texts:
    """A teacher gave hard labels. Only SSDRL has a tolerance."""
    return {"prior_temperature": "0.0"} if "label_tolerance" in old else {}


def _augment(old: Texts) -> float:
    """A warp of 0.2 is that of --augment=1."""
    return max(float(old.get("augment") or 0), min(round(5 * float(old.get("warp") or 0), 6), 3))


def _note_on_warp(old: Texts) -> str:
    words = f"Note:     --warp is gone. The nearest, --augment={_augment(old):g}, takes its place."
    return words if float(old.get("warp") or 0) else ""


def _is_loose_table(old: Texts) -> bool:
    is_table = old.get("label_column") and old.get("input_space") == "standard"
    return bool(is_table) and old.get("exact_cells") != "true"


def _recoded(columns: Sequence[Column]) -> list[Column]:
    def recode(column: Column) -> Column:
        words = column.categories and sorted({*map(name_key, column.categories)} - MISSING)
        unlimited = dataclasses.replace(column, origin=0.0)
        return dataclasses.replace(unlimited, categories=words, fill=0.0 if words else math.nan)

    return list(map(recode, columns))


def _former_arguments(kind: type[Method]) -> dict[str, Any]:
    family = signature_of(kind).family
    return {n: value for name in family for n, value in _ARGUMENTS.get(name, {}).items()}


def _fill_in(made: Method) -> None:
    for name, value in _former_arguments(type(made)).items():
        if getattr(made, name) is None:
            setattr(made, name, value)
