"""From the words of train.py's command to a run as it was asked for."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from core.errors import InputError
from core.ranges import one_of
from flags.data import DataConfig, absolute, check_paths
from flags.editions import NEWEST_EDITION, is_stored_run
from flags.methods import METHOD_SETTINGS, OwnMethodSettings, settings_class
from flags.options import Flag, Option, flags_of, values_for
from flags.parsing import checked_keywords, parse, read_flagfile, show_help_if_asked
from flags.training import TrainConfig

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.cfg"))}

_SUMMARY = """
Trains a classifier that stays right under attack, and writes a run folder.

    python train.py --method=ssdrl          (installed: robustlab train --method=ssdrl)

The data chooses the network, the augmentation, the optimizer and the length of a run. A default
shown here holds only beside a --recipe. A run's flags.cfg holds the values that it used.
"""


@dataclasses.dataclass(frozen=True)
class _CommandFlags:
    recipe: Annotated[
        str | None, Option(f"A shipped flagfile: {', '.join(RECIPES)}.", one_of(*RECIPES))
    ] = None
    init_from: Annotated[
        str | None,
        Option(
            "Starts from a finished run's weights and, on the same data, its flags.", read=absolute
        ),
    ] = None
    out: Annotated[
        str | None,
        Option(
            "The run folder. Default: runs/METHOD, with a suffix for other flags.", read=absolute
        ),
    ] = None


METHOD_FLAGS = flags_of(*METHOD_SETTINGS.values(), OwnMethodSettings)
TRAIN_FLAGS = flags_of(_CommandFlags, TrainConfig) | METHOD_FLAGS


@dataclasses.dataclass(frozen=True)
class RunRequest:
    """A run as it was asked for. The data has a say in the defaults that make it a TrainConfig.

    Attributes:
        asked: the checked values of the flags that were given.
        edition: of the defaults that fill in the rest; see flags/editions.py.
        validates: whether it needs validation labels even beside --labels=N, as a search does.
        proves: whether a search scores it by the certified error.
    """

    asked: Mapping[str, Any]
    out: str | None = None
    edition: int = NEWEST_EDITION
    validates: bool = False
    proves: bool = False

    @classmethod
    def of(cls, **keywords: Any) -> "RunRequest":
        return merged(checked_keywords(keywords, TRAIN_FLAGS))

    def config(self, defaults: Mapping[str, Any] | None = None) -> TrainConfig:
        """What was asked, over `defaults`, over each flag's own default."""
        values = {**(defaults or {}), **self.asked}
        kind = settings_class(values["method"])
        return TrainConfig(
            settings=kind(**values_for(kind, values)), **values_for(TrainConfig, values)
        )

    def but(self, **changes: Any) -> Self:
        """With other values; None gives a flag back to its default."""
        asked = {n: v for n, v in {**self.asked, **changes}.items() if v is not None}
        return dataclasses.replace(self, asked=asked)

    def into(self, folder: Path) -> Self:
        return dataclasses.replace(self, out=str(folder))

    @property
    def method_name(self) -> str:
        return self.asked["method"].rpartition(":")[2]


def parse_train(argv: Sequence[str]) -> RunRequest:
    show_help_if_asked(argv, _SUMMARY, help_groups())
    return merged(*parse(argv, TRAIN_FLAGS))


def merged(typed: dict[str, Any], from_files: dict[str, Any] | None = None) -> RunRequest:
    """Typed flags over flagfiles over the recipe. Only a typed flag must be of use."""
    given = (from_files or {}) | typed
    is_spelt_out = "recipe" in given or is_stored_run(given)
    if recipe := given.pop("recipe", None):
        given = read_recipe(recipe) | given
    if earlier := given.pop("init_from", None):
        given = _inherited(Path(earlier), given) | given
    method, out = given.setdefault("method", TrainConfig.method), given.pop("out", None)
    check_paths(given)
    ignored = METHOD_FLAGS.keys() - flags_of(settings_class(method)).keys()
    for name in sorted(ignored & typed.keys()):
        raise InputError(
            f"--{name} does nothing for --method={method}. It is for {_users_of(name)}: "
            "drop it, or change the method."
        )
    asked = {name: given[name] for name in given if name in TRAIN_FLAGS and name not in ignored}
    return RunRequest(asked, out, 1 if is_spelt_out else NEWEST_EDITION)


def read_recipe(name: str) -> dict[str, Any]:
    return read_flagfile(RECIPES[name], TRAIN_FLAGS)


def _inherited(run: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The flags with which a finished run goes on."""
    if not (run / "result.json").exists():
        raise InputError(f"--init_from={run} is not a finished run folder.")
    if "network" in given:
        raise InputError("--init_from brings its own network. Drop --network.")
    flags = read_flagfile(run / "flags.cfg", TRAIN_FLAGS)
    dropped = {"pixel_scale", "new_head", "head_steps", "decay_steps", "validate_every"}
    dropped |= {"distribute", "freeze", "control"}
    if given.get("dataset", flags["dataset"]) != flags["dataset"]:
        dropped = flags.keys() - {"method"}
    elif given.get("method", flags["method"]) != flags["method"]:
        dropped |= METHOD_FLAGS.keys()
    elif "gamma" in given:
        dropped.add("target_radius")
    kept = {name: value for name, value in flags.items() if name not in dropped}
    return kept | {"network": str(run / "model.keras"), "warmup_steps": 0}


def help_groups() -> dict[str, dict[str, Flag]]:
    data = flags_of(DataConfig)
    general = {n: f for n, f in flags_of(TrainConfig, _CommandFlags).items() if n not in data}
    groups = {"Training": general, "Data": data}
    for name, flag in METHOD_FLAGS.items():
        defaults = {
            flags_of(s)[name].default for s in METHOD_SETTINGS.values() if name in flags_of(s)
        }
        shown = flag if len(defaults) <= 1 else dataclasses.replace(flag, default="by method")
        groups.setdefault(f"For {_users_of(name)}", {})[name] = shown
    return groups


def _users_of(flag: str) -> str:
    methods = METHOD_SETTINGS | {"your own method": OwnMethodSettings}
    return ", ".join(name for name, settings in methods.items() if flag in flags_of(settings))
