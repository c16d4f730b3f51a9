"""The presets: the network, the optimizer, the batch and the length that a kind of task gets."""

import dataclasses
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from core.facts import Facts, Signature
from core.words import NO_TEACHER, OWN_TEACHER, TREES

T = TypeVar("T")

_MOST_PROVED_CLASSES = 100  # A bound on phi has an entry for each two classes.
MANY_ROWS = 10_000
"""With fewer, a Lipschitz network fits its training rows, and needs a margin and noise."""

_MOST_STEPS = {"grey": 1200, "colour": 4000}


class Task(NamedTuple):
    """All that picks a preset: the data, the method, the network, the teacher and the threat.

    Attributes:
        proved_phi: whether the method was asked for with or without that bound; else None.
        network: the one that was named, if any. `facts` describe it.
        has_teacher: whether one was named.
        unlabeled: how many unlabelled rows the run will use.
        fits_only_a_head: the network is a frozen backbone, and nothing asks for steps.
    """

    facts: Facts
    method: Signature
    proved_phi: bool | None
    network: str | None
    has_teacher: bool
    norm: str
    unlabeled: int
    fits_only_a_head: bool

    @property
    def rows(self) -> int:
        return self.facts.labeled + self.unlabeled


@dataclasses.dataclass(frozen=True)
class Formula(Generic[T]):
    """A value that follows from the task. The docs and --dry_run show its words."""

    words: str
    of: Callable[[Task], T]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    """The fields from `network` to `shift` are the flags of those names.

    Attributes:
        batch_rows: of a whole batch. None leaves 48 labelled and 64 unlabelled rows.
        radius_share: the mean move in training, as a share of the radius that is judged.
    """

    name: str
    purpose: str
    network: str | Formula[str]
    teacher: str | Formula[str] = NO_TEACHER
    prior_temperature: float = 0.0
    proved_phi: bool = False
    steps: int | Formula[int]
    batch_size: int | Formula[int] = 48
    optimizer: str = "muon"
    learning_rate: float = 0.004
    schedule: str = "one_cycle"
    weight_average: float = 0.99
    leash: float = 1.6
    augment: float = 1.0
    shift: int | Formula[int]
    batch_rows: int | Formula[int] | None = None
    unlabeled_batch_size: int = 64
    radius_share: float = 5 / 8


def _steps(rows: int, rows_per_step: int, most: int, least: int = 1000) -> int:
    return min(max(round(rows // rows_per_step, -2), least), most)


def _usual_steps(task: Task) -> int:
    """Unused rows count too, so that all methods train for as long."""
    facts = task.facts
    return _steps(facts.labeled + facts.unlabeled, 3, _MOST_STEPS.get(facts.kind, 1500))


def _shift(task: Task, share_of_the_side: float) -> int:
    shape = task.facts.shape
    is_of_one_size = len(shape) == 3 and None not in shape
    return round(min(shape[:2]) * share_of_the_side) if is_of_one_size else 0


def _labeled_share_of(whole: int | Formula[int], unit: int) -> Formula[int]:
    """Every row has a label here. Beside a teacher's labels, the given ones count twice."""

    def batch_size(task: Task) -> int:
        rows = value_of(whole, task)
        share = 2 * task.facts.labeled / (2 * task.facts.labeled + task.unlabeled)
        most = rows - 16 if task.unlabeled else rows
        return min(max(round(rows * share / unit) * unit, unit), most)

    return Formula("twice the labelled rows' share of the whole batch", batch_size)


def _mlp_or(network: str) -> Formula[str]:
    words = f"{network}; mlp for a table"
    return Formula(words, lambda task: "mlp" if task.facts.kind == "table" else network)


def _steps_up_to(most: int) -> Formula[int]:
    return Formula(f"rows / 3, from 1,000 to {most:,}", _usual_steps)


_TWICE_THE_STEPS = Formula(
    "twice those of a run without proofs on the same data", lambda task: 2 * _usual_steps(task)
)
_USUAL_SHIFT = Formula("side / 14", lambda task: _shift(task, 1 / 14))

GREY = Preset(
    name="grey",
    purpose="grey images",
    network="cnn",
    steps=_steps_up_to(_MOST_STEPS["grey"]),
    shift=_USUAL_SHIFT,
)
COLOUR = Preset(
    name="colour",
    purpose="colour images",
    network="cnn",
    steps=_steps_up_to(_MOST_STEPS["colour"]),
    shift=_USUAL_SHIFT,
)
SERIES = Preset(
    name="series", purpose="time series", network="cnn", steps=_steps_up_to(1500), shift=0
)
TABLE = Preset(
    name="table",
    purpose="a table with `--noproved_phi`, or under another method",
    network="mlp",
    steps=_steps_up_to(1500),
    shift=0,
)
PHOTOS = Preset(
    name="photos",
    purpose="DRL and the SSDRLs on colour images that all get a label",
    network="photo_cnn",
    # A quarter of an hour on two cores. A teacher and the report take a third of that.
    steps=Formula(
        "rows / 3, from 1,000 to 4,800, or 3,200 with a teacher",
        lambda task: _steps(task.rows, 3, 3200 if task.has_teacher else 4800),
    ),
    batch_size=_labeled_share_of(128, unit=8),
    batch_rows=128,
    learning_rate=0.008,
    augment=0.7,
    shift=_USUAL_SHIFT,
    leash=1.4,
    radius_share=4 / 5,
)
# Keeping kernels orthonormal costs the same for any batch, so these batches are large.
PROVED = Preset(
    name="proved",
    purpose="a Lipschitz network on colour images or time series",
    network="lipschitz",
    teacher=OWN_TEACHER,
    proved_phi=True,
    steps=Formula("rows / 10, from 1,000 to 6,000", lambda task: _steps(task.rows, 10, 6000)),
    batch_size=_labeled_share_of(256, unit=16),
    batch_rows=256,
    learning_rate=0.008,
    weight_average=0.0,
    leash=1.1,
    augment=0.0,
    shift=_USUAL_SHIFT,
)
_GREY_BATCH = Formula(
    "512, or 1,024 from 10,000 rows", lambda task: 512 if task.rows < MANY_ROWS else 1024
)
GREY_PROVED = dataclasses.replace(
    PROVED,
    name="grey_proved",
    purpose="a Lipschitz network on grey images",
    steps=Formula("rows / 20, from 900 to 3,000", lambda task: _steps(task.rows, 20, 3000, 900)),
    batch_size=_labeled_share_of(_GREY_BATCH, unit=16),
    batch_rows=_GREY_BATCH,
    learning_rate=0.014,
    shift=Formula(
        "side / 28; 0 from 10,000 rows",
        lambda task: _shift(task, 1 / 28) if task.rows < MANY_ROWS else 0,
    ),
)
TABLE_PROVED = dataclasses.replace(
    PROVED,
    name="table_proved",
    purpose="DRL and the SSDRLs on a table in l2, with no threat file and at most 100 classes",
    teacher=TREES,
    prior_temperature=0.1,  # At 1 this network gives up on the classes that overlap others.
    shift=0,
)
RAMPS = Preset(
    name="ramps",
    purpose="DRL and the SSDRLs on a table of at most 100 classes, under a threat file or in l-inf",
    network="ramps",
    teacher=TREES,
    prior_temperature=1.0,
    proved_phi=True,
    steps=Formula("rows / 20, from 1,000 to 6,000", lambda task: _steps(task.rows, 20, 6000)),
    batch_size=_labeled_share_of(192, unit=16),
    batch_rows=192,
    optimizer="adam",
    learning_rate=0.01,
    weight_average=0.0,
    augment=0.0,
    shift=0,
)
INTERVALS = Preset(
    name="intervals",
    purpose="`--proved_phi` in l-inf, on any other network",
    network=_mlp_or("cnn"),
    teacher=Formula(
        "ssdrl; trees for a table",
        lambda task: TREES if task.facts.kind == "table" else OWN_TEACHER,
    ),
    proved_phi=True,
    steps=_TWICE_THE_STEPS,
    batch_size=_labeled_share_of(128, unit=16),
    batch_rows=128,
    leash=1.1,
    augment=0.0,
    shift=Formula(
        "as for a Lipschitz network",
        lambda task: value_of((GREY_PROVED if task.facts.kind == "grey" else PROVED).shift, task),
    ),
)
IBP = Preset(
    name="ibp",
    purpose="`--method=ibp`",
    network=_mlp_or("relu_cnn"),
    teacher=OWN_TEACHER,
    steps=_TWICE_THE_STEPS,
    batch_size=Formula(
        "16 (112 with all labels)", lambda task: 16 if task.facts.unlabeled else 112
    ),
    unlabeled_batch_size=96,
    augment=0.0,
    shift=_USUAL_SHIFT,
)
SDP = Preset(
    name="sdp",
    purpose="`--method=sdp`",
    network="one_hidden_layer",
    steps=6000,
    batch_size=256,
    optimizer="adam",
    learning_rate=0.002,
    schedule="cosine",
    weight_average=0.0,
    augment=0.0,
    shift=0,
)
BACKBONE = Preset(
    name="backbone",
    purpose="gradient steps on a pretrained backbone",
    network="as named",
    steps=100,
    batch_size=16,
    unlabeled_batch_size=16,
    optimizer="adam",
    learning_rate=0.001,
    augment=0.0,
    shift=_USUAL_SHIFT,
)
# A step through a backbone takes seconds, and a logistic regression on its features needs none.
HEAD = dataclasses.replace(
    BACKBONE, name="head", purpose="`ssdrl` or `erm` on a frozen backbone", steps=0
)
PRESETS = (
    *(GREY, COLOUR, SERIES, TABLE, PHOTOS),
    *(GREY_PROVED, PROVED, TABLE_PROVED, RAMPS, INTERVALS, IBP, SDP, BACKBONE, HEAD),
)


def pick_preset(task: Task) -> Preset:
    kind, family = task.facts.kind, task.method.family
    if "sdp" in family:
        return SDP
    if task.facts.network == "backbone":
        return HEAD if task.fits_only_a_head else BACKBONE
    if "ibp" in family:
        return IBP
    if "wasserstein" in family:
        if _wants_a_proved_phi(task):
            suits_ramps = kind == "table" and (task.facts.has_threat_file or task.norm == "linf")
            if task.facts.has_ramps if task.network else suits_ramps:
                return RAMPS
            is_lipschitz = task.facts.is_lipschitz if task.network else task.norm == "l2"
            if not is_lipschitz:
                return INTERVALS
            return {"grey": GREY_PROVED, "table": TABLE_PROVED}.get(kind, PROVED)
        knows_every_label = task.has_teacher or not task.facts.unlabeled
        is_for_photos = task.network == "photo_cnn" if task.network else kind == "colour"
        if knows_every_label and is_for_photos:
            return PHOTOS
    return {"grey": GREY, "colour": COLOUR, "series": SERIES, "table": TABLE}[kind]


def value_of(entry: T | Formula[T], task: Task) -> T:
    return entry.of(task) if isinstance(entry, Formula) else entry


def _wants_a_proved_phi(task: Task) -> bool:
    facts = task.facts
    if task.proved_phi is not None:
        return task.proved_phi
    if facts.is_lipschitz or facts.has_ramps:
        return True
    can_move = facts.kind == "table" and (facts.has_threat_file or facts.fixed < facts.shape[0])
    has_bounds = task.network is None or (task.network == "mlp" and task.norm == "linf")
    return can_move and has_bounds and facts.classes <= _MOST_PROVED_CLASSES
