"""Checks on what a method is given: its batches, and its network."""

import contextlib
import re
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from attacks.ascent import probe
from attacks.classifier import Classifier, logits_in
from core.errors import InputError
from core.progress import log
from data.labels import UNLABELED
from threat.box import Box
from threat.threat import Threat

_ROWS_FOR_THE_RANGE = 1000


def batch_labels(y: tf.Tensor) -> tf.Tensor:
    """int32 labels of shape (n,), from (n,), (n, 1) or one-hot rows (zeros: unlabelled)."""
    y = tf.cast(y, tf.int32)
    if y.shape.rank == 2 and y.shape[1] != 1:
        return tf.where(tf.reduce_any(y > 0, axis=1), tf.argmax(y, 1, tf.int32), UNLABELED)
    return tf.reshape(y, [-1])


def checked_inputs(x: tf.Tensor, y: tf.Tensor, classes: int, box: Box) -> tf.Tensor:
    """`x`, once the batch has passed. A graph runs a bare assertion beside the other work."""
    labels_fit = tf.debugging.Assert(
        tf.reduce_all((y >= UNLABELED) & (y < classes)),
        [
            f"A label is outside -1 to {classes - 1}; -1 stored as uint8 becomes 255. Largest:",
            tf.reduce_max(y),
        ],
    )
    inputs_fit = tf.debugging.Assert(
        tf.reduce_all(box.holds(x)),
        [
            f"An input is outside the bounds {box}. Scale pixels to [0, 1] and normalise inside "
            "the model, or state the true bounds. Largest:",
            tf.reduce_max(x),
        ],
    )
    with tf.control_dependencies([labels_fit, inputs_fit]):
        return tf.identity(x)


@contextlib.contextmanager
def explaining_bad_batches() -> Iterator[None]:
    """Turns a failed check within a graph into the error that arrays would have given."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        found = re.search(
            r"\[((A label|An input) is outside .*?Largest:)\] \[(.*?)\]", error.message
        )
        if not found:
            raise
        raise InputError(f"{found[1]} {found[3]}.") from None


def checked_stream(dataset: tf.data.Dataset, classes: int, box: Box) -> tf.data.Dataset:
    """XLA drops assertions from the step, so there the stream has to make them."""

    def check(x: tf.Tensor, y: tf.Tensor, *rest: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return checked_inputs(tf.cast(x, tf.float32), batch_labels(y), classes, box), y, *rest

    return dataset.map(tf.autograph.experimental.do_not_convert(check))


def check_network(
    network: keras.Model,
    box: Box,
    threat: Threat | None,
    shape: tuple[int, ...],
    x: np.ndarray | None,
) -> None:
    """Refuses a network against which training would have a weak adversary, or none."""
    box.check_shape(shape)
    if threat and x is not None and (warning := threat.warning(x[:_ROWS_FOR_THE_RANGE])):
        log.warning("Warning:  %s", warning)
    random = np.random.default_rng(0)
    made_up = np.clip(random.random((4, *shape), np.float32), box.low, box.high)
    z = tf.constant(made_up if x is None else x[:4])
    if Classifier.of(network, z.numpy()).outputs == "probabilities":
        raise InputError(
            "The network gives probabilities, and its logits cannot be read off its last layer. "
            "End it in logits, or in a Keras softmax."
        )
    if threat and not any(_gives_a_gradient(network, z, jitter, random) for jitter in (0, 0.1)):
        raise InputError(
            "No gradient reaches the network's input, so there would be no adversary. It may look "
            "its inputs up, as Embedding does, or round them. Train on what comes after that layer."
        )


def _gives_a_gradient(
    network: keras.Model, z: tf.Tensor, jitter: float, random: np.random.Generator
) -> bool:
    """The jitter is for weights that start at zero."""
    weights = network.trainable_weights if jitter else []
    moved = [(w, w + random.normal(0, jitter, w.shape).astype(w.dtype)) for w in weights]
    with keras.StatelessScope(moved):
        found = probe(lambda z, _: logits_in(network(z)), lambda logits: logits[:, 0], z)
    return bool(tf.reduce_any(found.gradient != 0))
