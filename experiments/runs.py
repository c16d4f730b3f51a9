"""The trained runs that experiments share, and what they cost."""

import contextlib
import functools
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import tensorflow as tf

from attacks.ascent import probe
from attacks.layer_swaps import fast_layers
from core.facts import NETWORKS
from models.networks.built_in import build_network
from storage.run_folder import RunFolder
from training.pipeline import train_with
from training.plan import make_plan
from training.request import RunRequest
from training.resuming import with_suffix

START_SECONDS = 12.0  # Loading TensorFlow and the data, tracing, exporting.
_TIMED_ROWS = 64
_WEIGHT_PASSES = 1.5  # The weights' gradient, in passes for the inputs' gradient.
_LABELS_KEPT = 1.5


def shared_run(grid: Path, request: RunRequest) -> RunFolder:
    """The finished run. It is trained only if no experiment has done that."""
    identity, usual = make_plan(request).identity(), grid / "runs" / request.method_name
    with waiting_for(with_suffix(usual, identity, 10)) as folder:
        return train_with(request.but(report=False).into(folder))


@contextlib.contextmanager
def waiting_for(folder: Path) -> Iterator[Path]:
    """Another experiment may be at work in the same folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        yield folder


def training_seconds(request: RunRequest) -> float:
    """An estimate, from the passes that the run makes and the time of one on this machine."""
    settings = request.on_mnist()
    unlabeled: float = settings.unlabeled_batch_size or 0
    if settings.label_tolerance is not None:
        unlabeled *= (
            _LABELS_KEPT if settings.label_tolerance and settings.softmin_lambda < 0 else 10
        )
    ascents = settings.ascent_steps or 2.5 * (settings.power_iterations or 0)
    passes = settings.steps * (settings.batch_size + unlabeled) * (ascents + _WEIGHT_PASSES)
    return START_SECONDS + passes * pass_seconds(settings.network)


@functools.cache
def pass_seconds(name: str) -> float:
    """One image, forward and back to the input. A user's network counts as the small one."""
    shape = (32, 32, 3) if name.endswith(("svhn_cnn", "cifar_cnn")) else (28, 28, 1)
    network = build_network(name if name in NETWORKS else "small_cnn", shape, 10)

    @tf.function(autograph=False)
    def gradient(x: tf.Tensor) -> tf.Tensor:
        with fast_layers(network):
            return probe(lambda z, _: network(z), tf.reduce_logsumexp, x).gradient

    x = tf.random.uniform((_TIMED_ROWS, *shape))
    return quickest(lambda: gradient(x).numpy()) / _TIMED_ROWS


def quickest(work: Callable[[], object]) -> float:
    """Seconds, once it is compiled."""
    return min(timeit.repeat(work, number=1, repeat=4))
