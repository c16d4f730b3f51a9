"""The flags of train.py, and the frozen settings of one run."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from core.errors import InputError
from core.ranges import (
    BATCH_NORM,
    COUNT,
    FRACTION,
    NOT_NEGATIVE,
    PIXEL_SCALE,
    POSITIVE,
    POSITIVE_COUNT,
    SEED,
    Rule,
    one_of,
)
from flags.data import DataConfig, absolute, check_paths
from flags.editions import NEWEST_EDITION, is_stored_run
from flags.methods import (
    METHOD_SETTINGS,
    MethodSettings,
    OwnMethodSettings,
    read_method,
    settings_class,
)
from flags.options import Flag, Option, flags_of, values_for
from flags.parsing import checked_keywords, parse, read_flagfile, show_help_if_asked

NETWORKS = (
    "small_cnn",
    "medium_cnn",
    "mnist_cnn",
    "mnist_cnn_wide",
    "svhn_cnn",
    "cifar_cnn",
    "four_layer_cnn",
    "narrow_four_layer_cnn",
    "one_hidden_layer",
    "mlp",
    "linear",
)
RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.cfg"))}
ALL_LABELS = "all"

_SUMMARY = """
Trains a classifier that stays right under attack, and writes a run folder.

    python train.py --method=ssdrl          (installed: robustlab train --method=ssdrl)

The defaults shown are those for MNIST. A run's flags.cfg holds the values that it used.
"""
_LABELS = Rule("2 or more, or all", lambda labels: labels == ALL_LABELS or labels >= 2)


def _network(text: str) -> str:
    if text not in NETWORKS and not text.endswith(".keras"):
        raise InputError(
            f"--network={text} is unknown. Choose from {', '.join(NETWORKS)}, or name a "
            ".keras file."
        )
    return text if text in NETWORKS else absolute(text)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(DataConfig):
    """Everything that decides a run, with every default resolved."""

    settings: MethodSettings
    method: Annotated[
        str, Option(f"{', '.join(METHOD_SETTINGS)}, or my_file.py:MyMethod.", read=read_method)
    ] = "ssdrl"
    network: Annotated[
        str,
        Option(
            f"{', '.join(NETWORKS)}, or your own x.keras. Tables default to mlp.", read=_network
        ),
    ] = "small_cnn"
    pixel_scale: Annotated[
        str,
        Option(
            "What your own network expects: unit ([0, 1]), signed ([-1, 1]), bytes ([0, 255]), or "
            "ImageNet's scaling as in torch or caffe.",
            PIXEL_SCALE,
        ),
    ] = "unit"
    new_head: Annotated[
        bool, Option("Gives your own network a new last layer; on if its outputs do not fit.")
    ] = False
    head_steps: Annotated[int, Option("Steps that train a new head alone, first.", COUNT)] = 200
    labels: Annotated[
        int | str,
        Option(
            "How many training rows keep their label, or all (the default for sdp and for "
            "your own files).",
            _LABELS,
            read=lambda text: text if text == ALL_LABELS else int(text),
        ),
    ] = 1000
    validation_labels: Annotated[
        int, Option("Labels for validation, on top of --labels; a tenth of a small set.", COUNT)
    ] = 1000
    stratify: Annotated[bool, Option("Keeps the classes' proportions among the labels.")] = True
    class_weights: Annotated[
        str,
        Option(
            "none, or balanced: every class weighs the same in the labelled mean.",
            one_of("none", "balanced"),
        ),
    ] = "none"
    input_space: Annotated[
        str,
        Option(
            "The units of radii and gamma: pixel ([0, 1]), signed (x/128 - 1), zca, or standard "
            "(standard deviations; the default for tables).",
            one_of("pixel", "signed", "zca", "standard"),
        ),
    ] = "pixel"
    clip: Annotated[bool, Option("Keeps the adversary within the range of pixels.")] = True
    shift: Annotated[
        int, Option("Shifts images by up to this many pixels; 1/14 of their side.", COUNT)
    ] = 2
    flip: Annotated[bool, Option("Mirrors half of the images.")] = False
    steps: Annotated[int, Option("Updates of the weights.", POSITIVE_COUNT)] = 1400
    batch_size: Annotated[int, Option("Labelled rows in a batch.", POSITIVE_COUNT)] = 32
    optimizer: Annotated[str, Option("adam or sgd.", one_of("adam", "sgd"))] = "adam"
    learning_rate: Annotated[float, Option("The rate before any decay.", POSITIVE)] = 0.004
    schedule: Annotated[
        str, Option("The decay to 0: cosine, linear or none.", one_of("cosine", "linear", "none"))
    ] = "cosine"
    decay_steps: Annotated[
        int | None, Option("Decays over this many last steps. Default: over all.", POSITIVE_COUNT)
    ] = None
    weight_average: Annotated[
        float, Option("Exports a moving average of the weights with this momentum.", FRACTION)
    ] = 0.0
    keep: Annotated[
        str,
        Option("Exports the last weights, or the best on validation.", one_of("last", "best")),
    ] = "last"
    batch_norm: Annotated[
        str,
        Option("Which statistics passes use: clean, per_pass (the paper's) or frozen.", BATCH_NORM),
    ] = "clean"
    eval_norm: Annotated[str, Option("The norm that validation attacks in: l2 or linf.")] = "l2"
    eval_epsilon: Annotated[
        float, Option("Its radius. On other data, drawn from the data's scale.", NOT_NEGATIVE)
    ] = 1.0
    validate_every: Annotated[
        int | None,
        Option("Steps between rows of the history. Default: a tenth of --steps.", POSITIVE_COUNT),
    ] = None
    seed: Annotated[int, Option("Decides first weights, batches and noise.", SEED)] = 0
    split_seed: Annotated[int, Option("Decides which rows are labelled; follows --seed.", SEED)] = 0
    precision: Annotated[
        str,
        Option(
            "float32, or mixed precision in float16 or bfloat16.",
            one_of("float32", "float16", "bfloat16"),
        ),
    ] = "float32"
    xla: Annotated[
        str, Option("Compiles the step: auto (on one GPU), on or off.", one_of("auto", "on", "off"))
    ] = "auto"
    distribute: Annotated[
        str,
        Option(
            "none, mirrored (this machine's devices) or multi_worker (the machines in TF_CONFIG).",
            one_of("none", "mirrored", "multi_worker"),
        ),
    ] = "none"
    report: Annotated[
        bool,
        Option(
            "Ends with eval.py's report on 1,000 examples. On for your own files, if the "
            "network is small."
        ),
    ] = False
    checkpoint_seconds: Annotated[float, Option("Time between checkpoints.", NOT_NEGATIVE)] = 60.0

    def flag_values(self) -> dict[str, Any]:
        """Each flag of this run and its value."""
        own = {name: getattr(self, name) for name in flags_of(TrainConfig)}
        return own | dataclasses.asdict(self.settings)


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
    """

    asked: Mapping[str, Any]
    out: str | None = None
    edition: int = NEWEST_EDITION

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
    dropped.add("distribute")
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
