"""Exports a network as a SavedModel that needs nothing but TensorFlow."""

import os

import keras
import tensorflow as tf

from flags.errors import InputError


def export_saved_model(network: keras.Model, path: str | os.PathLike[str]) -> None:
    """`serving_default` takes `inputs` of any batch size, gives `logits` and `probabilities`."""

    def serve(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = tf.cast(network(inputs, training=False), tf.float32)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    archive = keras.export.ExportArchive()
    archive.track(network)
    inputs = tf.TensorSpec([None, *input_shape_of(network)], tf.float32, name="inputs")
    archive.add_endpoint("serve", serve, [inputs])
    archive.write_out(os.fspath(path), verbose=False)


def input_shape_of(network: keras.Model) -> tuple[int | None, ...]:
    """The shape of one input. A subclassed model knows it once it has been called."""
    shape = getattr(network, "input_shape", None) or (network.get_build_config() or {}).get(
        "input_shape"
    )
    if not shape or not all(size is None or isinstance(size, int) for size in shape):
        raise InputError("The network must have a single input, and have been built or called.")
    return tuple(shape[1:])
