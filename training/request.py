"""A run as it was asked for: a recipe, under flagfiles, under what was typed."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from core.errors import InputError
from core.facts import Facts, Signature
from core.progress import short_path
from data.sources import flags_for
from data.splits import Split
from flags.data import DataConfig, check_paths
from flags.methods import METHOD_FLAGS, flags_taken
from flags.options import Flag, flags_of, values_for
from flags.parsing import Arguments, parse_keywords
from flags.resolving import resolve
from flags.settings import Settings
from flags.training import RECIPES, RUN_FLAGS, users_of
from models.registry import SIGNATURES, signature_for
from storage.migration import Remainder
from storage.ownership import Owner
from storage.run_folder import RunFolder, read_flags

TYPED = "given"
_OF_THE_THREAT = {"method", "input_space", "eval_norm", "eval_epsilon", "proved_phi"}

Layer = tuple[str, Mapping[str, Any]]
"""Where some values came from, and those values."""


@dataclasses.dataclass(frozen=True)
class RunRequest:
    """Attributes:
    given: the checked values of the flags that were given.
    origins: where each of those came from, unless it was typed.
    stored: the settings that its folder began with. They stand in for the defaults.
    is_searched: whether a search scores it, and so needs validation labels.
    is_tested: else no rows are held out for a test, and no result is measured.
    split: that of the run which it serves. Images of another size would be split otherwise.
    """

    given: Mapping[str, Any]
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    out: str | None = None
    stored: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    remainder: Remainder = dataclasses.field(default_factory=Remainder)
    is_searched: bool = False
    split: Split | None = None
    is_tested: bool = True

    @classmethod
    def of(cls, **keywords: Any) -> "RunRequest":
        return request_for(parse_keywords(keywords, RUN_FLAGS))

    @property
    def values(self) -> dict[str, Any]:
        return {**self.stored, **self.given}

    @property
    def method(self) -> str:
        return self.values.get("method", Settings.method)

    @property
    def method_name(self) -> str:
        return self.method.rpartition(":")[2]

    @property
    def signature(self) -> Signature:
        return signature_for(self.method)

    @property
    def source(self) -> DataConfig:
        return DataConfig(**values_for(DataConfig, self.values))

    def on_mnist(self) -> Settings:
        """Its settings if the data were MNIST. They serve an estimate that must load no data."""
        return resolve(self.values, Facts(), self.signature)[0]

    def but(self, **changes: Any) -> Self:
        origins = {name: origin for name, origin in self.origins.items() if name not in changes}
        return dataclasses.replace(self, given={**self.given, **changes}, origins=origins)

    def into(self, folder: Path) -> Self:
        return dataclasses.replace(self, out=str(folder))


def request_for(arguments: Arguments) -> RunRequest:
    return merged(arguments.typed, *file_layers(arguments, RUN_FLAGS))


def file_layers(arguments: Arguments, flags: Mapping[str, Flag]) -> list[Layer]:
    return [(f"the flagfile {path}", read_flags(path, flags)) for path in arguments.flagfiles]


def loosely(flags: Mapping[str, Any]) -> RunRequest:
    """For flags that several methods share: those that this one does not take are dropped."""
    return merged({}, (TYPED, flags))


def merged(typed: Mapping[str, Any], *below: Layer) -> RunRequest:
    """Later layers win. Only a typed flag must be of use to the method."""
    layers = [*below, (TYPED, typed)]
    if recipe := _flat(layers).get("recipe"):
        layers.insert(0, (f"the recipe {recipe}", read_recipe(recipe)))
    if earlier := _flat(layers).get("init_from"):
        inherited = _inherited(Path(earlier), _flat(layers))
        layers.insert(0, (f"the run {short_path(Path(earlier))}", inherited))
    values = _flat(layers)
    method = values.get("method", Settings.method)
    ignored = METHOD_FLAGS.keys() - flags_taken(signature_for(method))
    for name in sorted(ignored & typed.keys()):
        raise InputError(
            f"--{name} does nothing for --method={method}. It is for "
            f"{users_of(name, SIGNATURES)}: drop it, or change the method."
        )
    given = {n: v for n, v in values_for(Settings, values).items() if n not in ignored}
    check_paths(given)
    origins = {name: origin for origin, part in layers for name in part if name in given}
    return RunRequest(given, origins, values.get("out"))


def read_recipe(name: str) -> dict[str, Any]:
    return read_flags(RECIPES[name])


def _flat(layers: list[Layer]) -> dict[str, Any]:
    return {name: value for _, part in layers for name, value in part.items()}


def _inherited(run: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The flags with which a finished run goes on."""
    if not RunFolder(run).is_finished:
        raise InputError(f"--init_from={run} is not a finished run folder.")
    if "network" in given:
        raise InputError("--init_from brings its own network. Drop --network.")
    flags = RunFolder(run).flags()
    dropped = {"pixel_scale", "new_head", "head_steps", "decay_steps", "validate_every"}
    dropped |= {"distribute", "freeze", "control", "step_size"}
    if RunFolder(run).is_a_head:
        dropped.add("steps")
    if given.get("dataset", flags["dataset"]) != flags["dataset"]:
        dropped |= _for_the_former_data(RunFolder(run), given["dataset"])
    if given.get("method", flags["method"]) != flags["method"]:
        dropped |= METHOD_FLAGS.keys()
    elif "gamma" in given:
        dropped.add("target_radius")
    kept = {name: value for name, value in flags.items() if name not in dropped}
    return kept | {"network": str(run / "model.keras"), "warmup_steps": 0}


def _for_the_former_data(run: RunFolder, dataset: str) -> set[str]:
    """The settings that the former data chose, and those that only it can use."""
    chosen = set(Owner.of(run.identity_file).defaults) - _OF_THE_THREAT
    unusable = flags_of(DataConfig).keys() - flags_for(dataset)
    return chosen | unusable | {"label_file"}
