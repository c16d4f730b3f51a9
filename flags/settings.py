"""The frozen settings of one run. Each is a flag of train.py.

A field without a default has it in `core.choices`, or in the method's signature.
"""

import dataclasses
from typing import Annotated, Any

from core.errors import InputError
from core.facts import NETWORKS
from core.ranges import (
    AUGMENT,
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
from core.words import ALL
from flags.data import BEST_BACKBONE, MODEL_ENDINGS, DataConfig, is_on_hub, read_model_name
from flags.methods import METHOD_FLAGS, MethodSettings, read_method
from flags.options import Option, flags_of, read_number_or_none


def _count_or_all(help: str, least: int) -> Option:
    rule = Rule(f"{least} or more, or all", lambda count: count == ALL or count >= least)
    return Option(help, rule, read=_read_count)


def _read_count(text: str) -> int | str:
    if text.lower().endswith(".csv"):
        raise InputError(f"{text} is no count. A file of labels goes into --label_file.")
    return text if text == ALL else int(text)


def _network(text: str) -> str:
    if text not in NETWORKS and not text.endswith(MODEL_ENDINGS) and not is_on_hub(text):
        raise InputError(
            f"--network={text} is unknown. Choose from {', '.join(NETWORKS)}, or name a "
            f".keras file, or a backbone as in {BEST_BACKBONE}."
        )
    return text if text in NETWORKS else read_model_name(text)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(MethodSettings, DataConfig):
    """Everything that decides a run. Only `flags.resolving.resolve` makes one."""

    method_flags: tuple[str, ...]  # Those that its method takes.
    method: Annotated[
        str, Option("What to minimise, or your own as my_file.py:MyMethod.", read=read_method)
    ] = "ssdrl"
    network: Annotated[
        str,
        Option(
            f"{', '.join(NETWORKS)}, your own x.keras, or a backbone as in {BEST_BACKBONE}.",
            read=_network,
        ),
    ]
    pixel_scale: Annotated[
        str,
        Option(
            "What your own network expects: unit ([0, 1]), signed ([-1, 1]), bytes ([0, 255]), or "
            "ImageNet's scaling as in torch or caffe.",
            PIXEL_SCALE,
        ),
    ] = "unit"
    new_head: Annotated[bool, Option("Gives your own network a new last layer.")]
    head_steps: Annotated[int, Option("Steps that train a new head alone, first.", COUNT)] = 200
    freeze: Annotated[bool, Option("Trains only the new head; --nofreeze fine-tunes the rest too.")]
    labels: Annotated[int | str, _count_or_all("How many training rows keep their label.", 2)]
    validation_labels: Annotated[int, Option("Validation labels, on top of --labels.", COUNT)]
    labels_only: Annotated[bool, Option("Leaves the unlabelled rows out.")] = False
    control: Annotated[
        bool, Option("Also trains on the labels alone, and reports the difference.")
    ] = False
    stratify: Annotated[bool, Option("Keeps the classes' proportions among the labels.")] = True
    class_weights: Annotated[
        str,
        Option(
            "none; balanced: every class weighs the same in the labelled mean; or threshold: a "
            "rare class's logit rises until it is the answer nearly as often as it occurs.",
            one_of("none", "balanced", "threshold"),
        ),
    ]
    target: Annotated[
        str, Option("The class that the attacker wants. Its own rows are not attacked.")
    ] = ""
    false_positive_rate: Annotated[
        float | None,
        Option(
            "With --target and two classes: the share of the target's rows that may be flagged.",
            Rule("above 0 and below 1, as in 0.05 for 5%", lambda rate: 0 < rate < 1),
            read=read_number_or_none,
        ),
    ] = None
    input_space: Annotated[
        str,
        Option(
            "The units of radii and gamma: pixel ([0, 1]), signed (x/128 - 1), zca, or standard "
            "(standard deviations).",
            one_of("pixel", "signed", "zca", "standard"),
        ),
    ]
    clip: Annotated[bool, Option("Keeps the adversary within the range of pixels.")] = True
    shift: Annotated[
        int, Option("Shifts images by up to this many pixels. 0 turns warps off too.", COUNT)
    ]
    flip: Annotated[bool, Option("Mirrors half of the images.")]
    augment: Annotated[
        float,
        Option(
            "The strength of warps and colour changes, or of noise. 0 turns shifts off too.",
            AUGMENT,
        ),
    ]
    steps: Annotated[int, Option("The number of training steps.", COUNT)]
    batch_size: Annotated[int, Option("Labelled rows in a batch.", POSITIVE_COUNT)]
    optimizer: Annotated[str, Option("muon, adam or sgd.", one_of("muon", "adam", "sgd"))]
    learning_rate: Annotated[float, Option("The rate before any decay.", POSITIVE)]
    schedule: Annotated[
        str,
        Option(
            "The decay to 0: one_cycle (after a rise), cosine, linear or none.",
            one_of("one_cycle", "cosine", "linear", "none"),
        ),
    ]
    decay_steps: Annotated[int | str, _count_or_all("Decays over this many last steps.", 1)] = ALL
    weight_average: Annotated[
        float, Option("Exports a moving average of the weights with this momentum.", FRACTION)
    ]
    keep: Annotated[
        str,
        Option("Exports the last weights, or the best on validation.", one_of("last", "best")),
    ] = "last"
    batch_norm: Annotated[
        str,
        Option(
            "The statistics that batch norm uses: clean, standard, per_pass or frozen.", BATCH_NORM
        ),
    ]
    eval_norm: Annotated[str, Option("The norm that the model is judged in: l2 or linf.")]
    eval_epsilon: Annotated[
        float, Option("The radius that the model is trained and judged for.", NOT_NEGATIVE)
    ]
    validate_every: Annotated[int, Option("Steps between rows of the history.", POSITIVE_COUNT)]
    seed: Annotated[int, Option("Decides first weights, batches and noise.", SEED)] = 0
    split_seed: Annotated[int, Option("Decides which rows are labelled.", SEED)]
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
        Option("Ends with eval.py's report on 1,000 examples."),
    ] = False
    checkpoint_seconds: Annotated[float, Option("Time between checkpoints.", NOT_NEGATIVE)] = 60.0

    @property
    def fits_only_a_head(self) -> bool:
        """A logistic regression on a frozen backbone's features takes the place of steps."""
        return self.steps == 0

    def values(self) -> dict[str, Any]:
        """Each flag of this run and its value."""
        general = (name for name in flags_of(Settings) if name not in METHOD_FLAGS)
        return {name: getattr(self, name) for name in (*general, *self.method_flags)}
