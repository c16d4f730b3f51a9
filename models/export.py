"""Exports a network as a SavedModel that needs nothing but TensorFlow."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.classifier import logits_in
from core.errors import InputError
from data.columns import Column, input_names
from data.decoding import decode_image

Outputs = dict[str, tf.Tensor]


def export_saved_model(
    network: keras.Model,
    path: str | os.PathLike[str],
    class_names: Sequence[str] | None = None,
    columns: Sequence[Column] | None = None,
) -> None:
    """`serving_default` takes `inputs` of any batch size, gives `logits` and `probabilities`.

    With class names, `classify` also takes image files' bytes or a table's raw columns, and
    adds each row's `class_name`.
    """
    shape = input_shape_of(network)

    def serve(inputs: tf.Tensor) -> Outputs:
        logits = logits_in(network(inputs, training=False))
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serve", serve, [tf.TensorSpec([None, *shape], tf.float32, "inputs")])
    if class_names and (columns or (len(shape) == 3 and shape[2] in (1, 3))):
        encode, specs = _from_columns(columns) if columns else _from_files(shape)

        def classify(*raw: tf.Tensor) -> Outputs:
            outputs = serve(encode(*raw))
            return outputs | {
                "class_name": tf.gather(list(class_names), tf.argmax(outputs["logits"], -1))
            }

        archive.add_endpoint("classify", tf.autograph.experimental.do_not_convert(classify), specs)
    archive.write_out(os.fspath(path), verbose=False)


def input_shape_of(network: keras.Model) -> tuple[int | None, ...]:
    """The shape of one input. A subclassed model knows it once it has been called."""
    shape = getattr(network, "input_shape", None) or (network.get_build_config() or {}).get(
        "input_shape"
    )
    if not shape or not all(size is None or isinstance(size, int) for size in shape):
        raise InputError("The network must have a single input, and have been built or called.")
    return tuple(shape[1:])


def _from_files(shape: Any) -> tuple[Callable[..., tf.Tensor], list[tf.TensorSpec]]:
    def encode(files: tf.Tensor) -> tf.Tensor:
        pixels = tf.map_fn(
            lambda file: decode_image(file, shape),
            files,
            fn_output_signature=tf.TensorSpec(shape, tf.uint8),
        )
        return tf.cast(pixels, tf.float32) / 255

    # TF Serving decodes base64 for an input whose name ends in _bytes.
    return encode, [tf.TensorSpec([None], tf.string, "image_bytes")]


def _from_columns(
    columns: Sequence[Column],
) -> tuple[Callable[..., tf.Tensor], list[tf.TensorSpec]]:
    def features(column: Column, values: tf.Tensor) -> tf.Tensor:
        if column.categories is None:
            is_gap = tf.math.is_nan(values)
            both = [tf.where(is_gap, np.float32(column.fill), values), tf.cast(is_gap, tf.float32)]
            return tf.stack(both[: column.width], axis=1)
        spaced = tf.strings.regex_replace(values, r"[\s\pZ]+", " ")
        keys = tf.strings.lower(tf.strings.strip(spaced), "utf-8")
        return tf.cast(keys[:, None] == tf.constant(column.categories, tf.string), tf.float32)

    types = [tf.float32 if column.categories is None else tf.string for column in columns]
    specs = [tf.TensorSpec([None], *pair) for pair in zip(types, input_names(columns), strict=True)]
    return lambda *raw: tf.concat(list(map(features, columns, raw)), axis=1), specs
