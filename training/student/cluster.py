"""The devices and machines that train one run, through tf.distribute."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from core.errors import InputError, RunStopped
from flags.settings import Settings

_LOST_WORKER = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnknownError,
    tf.errors.InternalError,
)


class Cluster:
    """One strategy, and the little that its workers have to tell each other."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.has_peers = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.is_chief: bool = not self.has_peers or strategy.extended.should_checkpoint

    def check(self, settings: Settings, sizes: dict[str, int]) -> None:
        """`sizes` are the parts of a batch, by their flags."""
        replicas = self.strategy.num_replicas_in_sync
        for flag, size in sizes.items():
            if size % replicas:
                raise InputError(
                    f"--{flag}={size} cannot be divided among {replicas} replicas. "
                    f"Pass a multiple of {replicas}, such as {size + -size % replicas}."
                )
        if settings.xla == "on" and settings.distribute != "none":
            raise InputError("A distributed step runs in graph mode. Drop --xla=on.")

    def from_chief(self, message: bytes) -> bytes:
        """The chief's message. Every worker must call this, and waits here for the others."""
        if not self.has_peers:
            return message
        # Collectives carry no bytes, so these travel as integers, behind their count.
        padded = len(message).to_bytes(8, "little") + message + bytes(-len(message) % 4)
        words = np.frombuffer(padded, np.int32)
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda at: tf.constant(words if at.replica_id_in_sync_group == 0 else words[:0])
        )
        received = self.strategy.gather(spread, axis=0).numpy().tobytes()
        return received[8 : 8 + int.from_bytes(received[:8], "little")]

    @contextlib.contextmanager
    def explaining_losses(self) -> Iterator[None]:
        try:
            yield
        except _LOST_WORKER as error:
            if not self.has_peers:
                raise
            raise RunStopped(
                f"Another worker has stopped or cannot be reached ({type(error).__name__}). "
                "Start the job again on every machine, and it goes on from its last checkpoint."
            ) from None


@functools.cache
def cluster_for(distribute: str) -> Cluster:
    """For multi_worker, the first call must come before TensorFlow has made any tensor."""
    if distribute == "none":
        return Cluster(tf.distribute.get_strategy())
    if distribute == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return Cluster(tf.distribute.MirroredStrategy(devices))
    _check_tf_config()
    try:
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy())
    except (RuntimeError, ValueError, tf.errors.OpError) as error:
        raise InputError(
            f"Cannot join the cluster in TF_CONFIG: {str(error).splitlines()[0]} Each worker needs "
            "a free port of its own, and a process that has not used TensorFlow yet."
        ) from None


def _check_tf_config() -> None:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        config["cluster"][config["task"]["type"]][config["task"]["index"]]
    except (LookupError, TypeError, ValueError):
        raise InputError(
            "--distribute=multi_worker needs this worker's place in the variable TF_CONFIG, as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
