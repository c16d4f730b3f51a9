"""The trained runs that experiments share, and what they cost."""

import contextlib
import dataclasses
import functools
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import tensorflow as tf

from attacks.ascent import probe
from attacks.layer_swaps import fast_convolutions
from data.dataset import digest_of
from flags.methods import settings_class
from flags.options import values_for
from flags.training import NETWORKS, TrainConfig
from models.networks import build_network
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.run import train_with

START_SECONDS = 12.0  # Loading TensorFlow and the data, tracing, exporting.
_TIMED_ROWS = 64
_WEIGHT_PASSES = 1.5  # The weights' gradient, in passes for the inputs' gradient.
_LABELS_KEPT = 1.5


def shared_run(grid: Path, flags: dict[str, Any]) -> RunFolder:
    """The finished run with these flags. It is trained only if no experiment has done that."""
    flags = flags | {"report": False}
    name = f"{flags['method'].rpartition(':')[2]}-{digest_of(make_plan(flags).identity())[:10]}"
    with waiting_for(grid / "runs" / name) as folder:
        return train_with(flags | {"out": folder})


@contextlib.contextmanager
def waiting_for(folder: Path) -> Iterator[Path]:
    """Another experiment may be at work in the same folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        yield folder


def training_seconds(flags: dict[str, Any]) -> float:
    """An estimate, from the passes that the run makes and the time of one on this machine."""
    kind = settings_class(flags["method"])
    settings = dataclasses.asdict(kind(**values_for(kind, flags)))
    unlabeled = settings.get("unlabeled_batch_size", 0)
    if "label_tolerance" in settings:
        skips = settings["label_tolerance"] and settings["softmin_lambda"] < 0
        unlabeled *= _LABELS_KEPT if skips else 10
    rows = flags.get("batch_size", TrainConfig.batch_size) + unlabeled
    ascents = settings.get("ascent_steps", 2.5 * settings.get("power_iterations", 0))
    passes = flags.get("steps", TrainConfig.steps) * rows * (ascents + _WEIGHT_PASSES)
    return START_SECONDS + passes * pass_seconds(flags.get("network", TrainConfig.network))


@functools.cache
def pass_seconds(name: str) -> float:
    """One image, forward and back to the input. A user's network counts as the small one."""
    shape = (32, 32, 3) if name in ("svhn_cnn", "cifar_cnn") else (28, 28, 1)
    network = build_network(name if name in NETWORKS else TrainConfig.network, shape, 10)

    @tf.function(autograph=False)
    def gradient(x: tf.Tensor) -> tf.Tensor:
        with fast_convolutions(network):
            return probe(lambda z, _: network(z), tf.reduce_logsumexp, x).gradient

    x = tf.random.uniform((_TIMED_ROWS, *shape))
    return quickest(lambda: gradient(x).numpy()) / _TIMED_ROWS


def quickest(work: Callable[[], object]) -> float:
    """Seconds, once it is compiled."""
    return min(timeit.repeat(work, number=1, repeat=4))
