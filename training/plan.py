"""From a request to everything that a run needs."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from core.choices import Choices, usual_radius
from core.errors import InputError
from core.facts import Facts, Signature
from core.words import ALL, NO_TEACHER
from data.augment import Augmentation
from data.class_names import class_named
from data.dataset import TEST, Dataset, file_hash
from data.seen_rows import SeenRows
from data.spaces import InputSpace, check_pixels
from data.splits import Split, warnings_about
from data.tables.columns import fixed_features
from flags.data import DataConfig, is_on_hub, is_path
from flags.methods import is_own_method
from flags.options import flags_of
from flags.resolving import resolve
from flags.settings import Settings
from models.networks.backbones.hub import at_revision
from models.registry import METHODS, signature_for
from storage.migration import Remainder
from storage.opening import Opened
from storage.run_folder import RunFolder
from threat.box import Box
from threat.norms import norm_named
from threat.tables import box_of, is_stated
from threat.threat import Threat
from training.reading import read_data
from training.request import RunRequest

# These say where things are, where they run or what else to write: a resumed run may change them.
PLACES = (
    "dataset",
    "unlabeled_dataset",
    "validation_dataset",
    "test_dataset",
    "label_file",
    "data_dir",
)
RUNNING = "checkpoint_seconds", "report", "distribute", "control"
_OF_THE_SPLIT = "labels", "validation_labels", "stratify", "split_seed", "seed", "class_weights"


@dataclasses.dataclass(frozen=True)
class Plan:
    """Attributes:
    choices: the preset, and why each setting that was left open has its value.
    seen_before: the inputs that its network and its teacher were trained on.
    warnings: why its test error may be too low.
    teachers_view: the data at the size that a finished run as teacher takes.
    revisions: for each name on the hub, the commit that the run began with.
    """

    request: RunRequest
    settings: Settings
    choices: Choices
    dataset: Dataset
    split: Split
    space: InputSpace
    seen_before: SeenRows
    warnings: list[str]
    teachers_view: Dataset
    revisions: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def facts(self) -> Facts:
        return self.choices.facts

    @property
    def signature(self) -> Signature:
        return signature_for(self.settings.method)

    @property
    def defaults(self) -> list[str]:
        return [name for name in self.settings.values() if name not in self.request.given]

    @property
    def decides_on_validation(self) -> bool:
        """Whether those rows pick a checkpoint, a trial or the threshold."""
        settings = self.settings
        return bool(
            settings.keep == "best" or self.request.is_searched or settings.false_positive_rate
        )

    @property
    def trained_on(self) -> SeenRows:
        """The inputs that the finished model will have seen, or been chosen by."""
        rows = self.split.training
        if self.decides_on_validation:
            rows = np.concatenate([rows, self.split.validation])
        return self.seen_before | SeenRows.of(self.dataset, rows)

    @property
    def uses_unlabeled(self) -> bool:
        """Whether the unlabelled rows ever count."""
        settings = self.settings
        is_taken = settings.unlabeled_batch_size and not settings.labels_only
        return bool(is_taken and len(self.split.unlabeled))

    @property
    def teacher(self) -> str | None:
        name = self.settings.teacher
        return name if self.uses_unlabeled and name != NO_TEACHER else None

    @property
    def has_prior(self) -> bool:
        """Whether the student gets its teacher's probabilities, and not only the labels."""
        return bool(self.teacher and self.settings.prior_temperature)

    @property
    def target(self) -> int | None:
        name = self.settings.target
        return class_named(name, self.dataset.class_names, "the data") if name else None

    @property
    def has_frozen_backbone(self) -> bool:
        return is_on_hub(self.settings.network) and self.settings.freeze

    @property
    def guesses_labels(self) -> bool:
        """Whether rows that nobody has labelled ever count in the objective."""
        is_warm = self.uses_unlabeled and self.settings.warmup_steps < self.settings.steps
        return is_warm and not self.teacher

    @property
    def objective(self) -> str:
        """What the run really minimises. SSDRL without unlabelled rows is DRL."""
        if self.settings.fits_only_a_head:
            return "logistic regression on frozen features"
        kind, name = METHODS.get(self.settings.method), self.request.method_name
        name = (
            kind.objective(self.settings, self.guesses_labels or self.has_prior) if kind else name
        )
        if self.has_prior:
            return f"{name}, and a teacher's prior"
        return f"{name} on a teacher's labels" if self.teacher else name

    @property
    def fixed_features(self) -> np.ndarray | None:
        return fixed_features(self.dataset.columns)

    @property
    def box(self) -> Box:
        columns, space = self.dataset.columns, self.space
        box = box_of(columns, space.mean, space.deviation) if columns else None
        if box:
            return dataclasses.replace(box, spread=np.float32(space.spread))
        return Box.of(space.bounds, self.fixed_features)

    @property
    def threat(self) -> Threat:
        """The one that validation measures."""
        norm = norm_named(self.settings.eval_norm)
        return Threat(norm, self.settings.eval_epsilon, self.box, self.target)

    def but(self, **changes: Any) -> Self:
        """The same plan with these settings changed, and no others."""
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def as_erm(self, steps: int) -> Self:
        """Plain training on the labelled rows."""
        unused = dict.fromkeys(self.settings.method_flags)
        return self.but(method="erm", method_flags=(), steps=steps, decay_steps=ALL, **unused)

    def with_flags(self, **flags: Any) -> Self:
        """As if these had been typed too. They must not be about the data or its split."""
        request = self.request.but(**flags)
        settings, choices = resolve(request.values, self.facts, request.signature)
        return dataclasses.replace(self, request=request, settings=settings, choices=choices)

    def on_the_same_data(self, **flags: Any) -> RunRequest:
        """A run with defaults of its own, on this one's split."""
        values = self.settings.values()
        shared = {name: values[name] for name in (*flags_of(DataConfig), *_OF_THE_SPLIT)}
        remainder = Remainder(copies=self.request.remainder.copies)
        return RunRequest(shared | flags, remainder=remainder, split=self.split)

    def pinned(self, name: str) -> str:
        return at_revision(name, self.revisions[name]) if name in self.revisions else name

    def usual_radius(self, norm: str) -> float:
        return usual_radius(norm_named(norm).name, self.facts, self.settings.values())

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """These rows in the input space."""
        return np.asarray(self.space.apply(self.dataset.inputs(rows)))

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These rows' inputs and labels, in pieces of bounded size."""
        for block in self.dataset.blocks(rows):
            yield self.inputs(block), self.dataset.y[block]

    def identity(self) -> dict[str, Any]:
        """What a folder must have been made with for this run to go on in it."""
        hashes = {"the data's hash": self.dataset.digest}
        if self.request.split:
            hashes["the split's hash"] = self.split.digest
        return by_content(self.settings.values()) | hashes


def by_content(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that decide a run on given data, with hashes in place of paths."""
    described = {f"--{name}": flags[name] for name in flags if name not in (*PLACES, *RUNNING)}
    if is_own_method(flags["method"]):
        file, _, described["--method"] = flags["method"].rpartition(":")
        described["the method file's hash"] = _hash_of(Path(file))
    if is_path(flags.get("network", "")):
        described["--network"] = "your own"
        described["the network file's hash"] = _hash_of(Path(flags["network"]))
    if flags.get("threat"):
        described["--threat"] = _hash_of(Path(flags["threat"]))
    if is_path(flags.get("teacher") or ""):
        described["--teacher"] = _hash_of(RunFolder(Path(flags["teacher"])).model_file)
    return described


def make_plan(request: RunRequest, read_already: Dataset | None = None) -> Plan:
    dataset, split, space, facts, own, teacher, view = read_data(request, read_already)
    settings, choices = resolve(request.values, facts, request.signature)
    seen = own.trained_on if own else SeenRows()
    if teacher:
        rows = np.arange(len(dataset.y))
        seen |= teacher.trained_on | SeenRows.of(dataset, rows[teacher.has_seen(view, rows)])
    warnings = _warnings(own, dataset, split, facts.network == "new") if request.is_tested else []
    plan = Plan(request, settings, choices, dataset, split, space, seen, warnings, view)
    _check(plan)
    return plan


def _warnings(own: Opened | None, dataset: Dataset, split: Split, is_new: bool) -> list[str]:
    scored = split.test if len(split.test) else split.labeled
    warnings = warnings_about(dataset, scored)
    has_unknown_past = own and not own.trained_on and not is_new
    if has_unknown_past and not len(dataset.labeled_rows(TEST)):
        warnings.append(
            "The test rows were held out just now. If your network was trained on any of them "
            "before, the errors are too low."
        )
    return warnings


def _check(plan: Plan) -> None:
    settings, shape = plan.settings, plan.dataset.input_shape
    Augmentation(settings.shift, settings.flip).check(shape)
    if settings.pixel_scale != "unit":
        check_pixels(plan.dataset, f"--pixel_scale={settings.pixel_scale}", "drop that flag")
    if not plan.facts.fits_classes and not settings.new_head:
        raise InputError(
            f"The outputs of {Path(settings.network).name} are not the data's "
            f"{len(plan.dataset.class_names)} classes. Drop --nonew_head."
        )
    is_new_head = settings.new_head and not is_on_hub(settings.network)
    if not is_path(settings.network) and (is_new_head or settings.pixel_scale != "unit"):
        raise InputError(
            "--new_head and --pixel_scale are for your own network, given as --network=x.keras."
        )
    if settings.head_steps != Settings.head_steps and not settings.new_head:
        raise InputError("--head_steps does nothing without --new_head.")
    if is_stated(plan.dataset.columns) and not settings.clip:
        raise InputError("--noclip would undo the threat file's limits. Drop one of them.")
    if settings.freeze and not settings.new_head:
        raise InputError("--freeze trains a new head alone. Pass --new_head too.")
    if settings.keep == "best" and not settings.validation_labels:
        raise InputError("--keep=best needs validation rows. Pass --validation_labels above 0.")
    if plan.decides_on_validation and settings.validation_labels and not len(plan.split.validation):
        raise InputError(
            "Every validation row is also a test row, and test rows must not pick a checkpoint, a "
            "trial or a threshold. Pass other rows as --validation_dataset, or drop that flag."
        )
    can_fit_a_head = plan.has_frozen_backbone and settings.head_steps and not plan.teacher
    if settings.fits_only_a_head and not can_fit_a_head:
        raise InputError(
            "--steps=0 trains nothing, unless a frozen backbone gets its head from the labels."
        )
    if not len(plan.split.test) and (settings.report or settings.control):
        raise InputError(
            "--report and --control need test rows, and these few labels are all spent on "
            "cross-validation. Pass --test_dataset, or use the backbone as --teacher."
        )
    if settings.network == "ramps" and len(shape) > 1:
        raise InputError("--network=ramps is for tables.")
    if settings.false_positive_rate:
        _check_operating_point(plan, settings.false_positive_rate)
    plan.threat.check_radius("--eval_epsilon", shape)


def _check_operating_point(plan: Plan, rate: float) -> None:
    if plan.target is None or plan.facts.classes != 2:
        raise InputError(
            "--false_positive_rate needs two classes, and as --target the one that is not flagged."
        )
    count, least = np.sum(plan.dataset.y[plan.split.validation] == plan.target), math.ceil(1 / rate)
    if count + 1 < least:
        raise InputError(
            f"--false_positive_rate={rate:g} needs {least - 1:,} validation rows of the class "
            f"{plan.settings.target}, and there are {count:,}. Raise it or --validation_labels."
        )


def _hash_of(file: Path) -> str:
    return file_hash(file)[:16]
