"""The frozen settings of one run. Each is a flag of train.py."""

import dataclasses
from typing import Annotated, Any

from core.errors import InputError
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
from flags.data import MODEL_ENDINGS, DataConfig, is_on_hub, read_model_name
from flags.methods import (
    METHOD_SETTINGS,
    MethodSettings,
    read_method,
)
from flags.options import Option, flags_of

NETWORKS = (
    "cnn",
    "relu_cnn",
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
ALL_LABELS = "all"

_LABELS = Rule("2 or more, or all", lambda labels: labels == ALL_LABELS or labels >= 2)


def _network(text: str) -> str:
    if text not in NETWORKS and not text.endswith(MODEL_ENDINGS) and not is_on_hub(text):
        raise InputError(
            f"--network={text} is unknown. Choose from {', '.join(NETWORKS)}, or name a "
            ".keras file, or a backbone as in hf://timm/resnet18.a1_in1k."
        )
    return text if text in NETWORKS else read_model_name(text)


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
            f"{', '.join(NETWORKS)}, your own x.keras, or a backbone as in "
            "hf://timm/resnet18.a1_in1k.",
            read=_network,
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
    freeze: Annotated[
        bool, Option("Trains only the new head. On for hf://; --nofreeze fine-tunes the rest too.")
    ] = False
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
        int,
        Option(
            "Validation labels, on top of --labels. Default: none beside --labels=N.",
            COUNT,
        ),
    ] = 1000
    labels_only: Annotated[bool, Option("Leaves the unlabelled rows out.")] = False
    control: Annotated[
        bool, Option("Also trains the run with --labels_only, and reports the difference.")
    ] = False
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
    flip: Annotated[bool, Option("Mirrors half of the images. On if mirrors look alike.")] = False
    augment: Annotated[
        float,
        Option("The strength of warps and colour changes, or of noise; 1 is usual.", AUGMENT),
    ] = 0.0
    steps: Annotated[int, Option("Updates of the weights.", POSITIVE_COUNT)] = 1400
    batch_size: Annotated[int, Option("Labelled rows in a batch.", POSITIVE_COUNT)] = 32
    optimizer: Annotated[str, Option("muon, adam or sgd.", one_of("muon", "adam", "sgd"))] = "adam"
    learning_rate: Annotated[float, Option("The rate before any decay.", POSITIVE)] = 0.004
    schedule: Annotated[
        str,
        Option(
            "The decay to 0: one_cycle (after a rise), cosine, linear or none.",
            one_of("one_cycle", "cosine", "linear", "none"),
        ),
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
        Option("Whose statistics: clean, standard, per_pass (the paper's) or frozen.", BATCH_NORM),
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
        Option("Ends with eval.py's report on 1,000 examples."),
    ] = False
    checkpoint_seconds: Annotated[float, Option("Time between checkpoints.", NOT_NEGATIVE)] = 60.0

    def flag_values(self) -> dict[str, Any]:
        """Each flag of this run and its value."""
        own = {name: getattr(self, name) for name in flags_of(TrainConfig)}
        return own | dataclasses.asdict(self.settings)
