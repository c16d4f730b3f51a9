"""Exports a network as a SavedModel that needs nothing but TensorFlow."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.classifier import Classifier, logits_in
from attacks.layer_swaps import all_layers, swapped
from core.errors import InputError
from data.images.decoding import checked_for_serving, decode_image
from data.images.enlargement import Enlargement
from data.tables.columns import WHOLE_NUMBER, Column, feature_ranges, input_names
from data.tables.numbers import MISSING
from models.checked_graph import checked_graph
from models.networks.lipschitz.radius import RADIUS, LipschitzBound, is_worth_bounding
from models.networks.ramps.bounds import FLOAT32, RampBounds
from models.networks.ramps.network import Ramps, ramps_of
from threat.box import Box
from threat.moves import FAR
from threat.threat import Threat

PROVED = "proved"
"""Its name in predictions and in a SavedModel."""

_FILE_SHAPES = "file_shapes"
Outputs = dict[str, tf.Tensor]
Encode = Callable[..., tuple[tf.Tensor, Outputs]]


def export_saved_model(
    network: keras.Model,
    path: str | os.PathLike[str],
    threat: Threat,
    class_names: Sequence[str] | None = None,
    columns: Sequence[Column] | None = None,
    behind_space: keras.Model | None = None,
    grey_level: float | None = None,
) -> None:
    """`serving_default` takes `inputs`, and gives `logits`, `probabilities`, `certified_radius`.

    That radius and the `threat` are about the inputs of `behind_space`, if the network is a map
    into an input space and then that model. Under a threat file, and for the network ramps, it
    also gives `proved`.

    With class names, `classify` also takes image files' bytes or a table's raw columns, and
    adds each row's `class_name`; for a table also `unknown_category` and `out_of_range`. Its
    radius is about the file, if `grey_level` gives the size of one in the input space.
    """
    shape, body = input_shape_of(network), behind_space or network
    ramps = ramps_of(body)
    bound = None if ramps else _bound_of(body, shape, threat.box)

    def logits_of(x: tf.Tensor) -> tf.Tensor:
        with swapped("call", {one: _by_products(one) for one in _unusual_resizings(body)}):
            return logits_in(body(x, training=False))

    def serve(inputs: tf.Tensor) -> Outputs:
        x = inputs if body is network else network.layers[0](inputs)
        logits, allowance = bound.run(logits_of, x) if bound else (logits_of(x), None)
        radii = bound.radii(x, logits, allowance) if bound else tf.zeros_like(logits[:, 0])
        outputs = {"logits": logits, "probabilities": tf.nn.softmax(logits), RADIUS: radii}
        if ramps:
            return outputs | served_proofs(ramps, threat, x, logits)
        if threat.box.moves:
            return outputs | {PROVED: _covers(radii, threat, x, logits)}
        return outputs

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serve", serve, [tf.TensorSpec([None, *shape], tf.float32, "inputs")])
    if class_names and (columns or (len(shape) == 3 and shape[2] in (1, 3))):
        encode, specs = _from_columns(columns) if columns else _from_files(shape)

        def classify(*raw: tf.Tensor) -> Outputs:
            inputs, flags = encode(*raw)
            outputs = serve(inputs)
            file_shapes = flags.pop(_FILE_SHAPES, None)
            if file_shapes is not None and grey_level:
                enlargement = Enlargement.of(file_shapes, shape, grey_level)  # type: ignore[arg-type]
                outputs[RADIUS] = enlargement.in_the_file(outputs[RADIUS], 2)
            return (
                outputs
                | flags
                | {"class_name": tf.gather(list(class_names), tf.argmax(outputs["logits"], -1))}
            )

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


def _bound_of(network: keras.Model, shape: Any, box: Box) -> LipschitzBound | None:
    if None in shape or not is_worth_bounding(network):
        return None
    sample = np.clip(np.random.default_rng(0).random((4, *shape), np.float32), box.low, box.high)
    try:
        classifier = Classifier.of(network, sample)
        checked = checked_graph(classifier, sample)
    except InputError:
        return None
    has_a_logit_each = classifier.scores(sample).shape[1] > 1
    if not (checked.shows_logits and has_a_logit_each):
        return None
    # The served radius is for float32, whatever the device that exports it computes in.
    return LipschitzBound.of(network, checked, box, in_tf32=False)


def served_proofs(ramps: Ramps, threat: Threat, x: tf.Tensor, logits: tf.Tensor) -> Outputs:
    """The radius is the threat's where no class can take the answer's place, and else 0."""
    answers = tf.argmax(logits, -1, tf.int32)
    margins = RampBounds(ramps, threat, x.shape[1]).proved_margins(x, answers, FLOAT32)
    is_usable = tf.reduce_all(tf.abs(x) < FAR, -1) & (threat.radius > 0)
    stands = (margins > 0) & is_usable[:, None]
    against_all = tf.reduce_all(stands, -1)
    is_proved = against_all if threat.target is None else stands[:, threat.target]
    return {RADIUS: threat.radius * tf.cast(against_all, tf.float32), PROVED: is_proved}


def _covers(radii: tf.Tensor, threat: Threat, x: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Whether an l2 radius holds all that a threat file allows. No switch lies within one."""
    moves, moving = threat.box.moves, int(np.sum(~threat.box.fixed))
    assert moves
    is_proved = radii > threat.radius * moving ** (1 / 2 - 1 / threat.norm.order)
    is_proved &= ~tf.reduce_any((x > 0) & moves.is_flag, -1) & (not moves.leaves_the_ball)
    if threat.target is None:
        return is_proved
    return is_proved | (tf.argmax(logits, -1) == threat.target)


def _unusual_resizings(network: keras.Model) -> Iterator[keras.layers.Resizing]:
    """LiteRT and ONNX have no bicubic resize, and none with antialiasing."""
    for layer in all_layers(network):
        if type(layer) is keras.layers.Resizing and layer.data_format == "channels_last":
            only_stretches = not (layer.crop_to_aspect_ratio or layer.pad_to_aspect_ratio)
            is_usual = layer.interpolation in ("bilinear", "nearest") and not layer.antialias
            if only_stretches and not is_usual:
                yield layer


def _by_products(layer: keras.layers.Resizing) -> Callable[..., tf.Tensor]:
    """The same resize as one matrix product along each axis."""

    def matrix(old: int, new: int) -> np.ndarray:
        with tf.init_scope():
            units = tf.eye(old)[..., None]
            resized = tf.image.resize(
                units, (new, old), layer.interpolation, False, layer.antialias
            )
            return resized[..., 0].numpy()

    def resize(x: tf.Tensor, **options: Any) -> tf.Tensor:
        if None in x.shape[1:]:
            return type(layer).call(layer, x, **options)
        height, width = x.shape[1:3]
        x = tf.tensordot(x, matrix(height, layer.height), [[1], [1]])
        x = tf.tensordot(x, matrix(width, layer.width), [[1], [1]])
        return tf.transpose(x, [0, 2, 3, 1])

    return resize


def _from_files(shape: Any) -> tuple[Encode, list[tf.TensorSpec]]:
    def encode(files: tf.Tensor) -> tuple[tf.Tensor, Outputs]:
        pixels, file_shapes = tf.map_fn(
            lambda file: decode_image(checked_for_serving(file), shape),
            files,
            fn_output_signature=(tf.TensorSpec(shape, tf.uint8), tf.TensorSpec([3], tf.int32)),
        )
        return tf.cast(pixels, tf.float32) / 255, {_FILE_SHAPES: file_shapes}

    # A JSON request gives each file as {"b64": ...}, which TF Serving decodes for any string input.
    return encode, [tf.TensorSpec([None], tf.string, "image_bytes")]


def _from_columns(columns: Sequence[Column]) -> tuple[Encode, list[tf.TensorSpec]]:
    def encode(*raw: tf.Tensor) -> tuple[tf.Tensor, Outputs]:
        pairs = zip(columns, raw, strict=True)
        found = [(_number if c.categories is None else _category)(c, cells) for c, cells in pairs]
        features, unknown, blanks = zip(*found, strict=True)
        x, (low, high) = tf.concat(features, axis=1), feature_ranges(columns)
        is_first_blank = tf.stack(blanks, axis=1) & [column.was_never_blank for column in columns]
        is_outside = tf.reduce_any(tf.concat([x < low, x > high, is_first_blank], axis=1), axis=1)
        return x, {"unknown_category": tf.reduce_any(unknown, axis=0), "out_of_range": is_outside}

    numbers = [tf.float64 if column.origin else tf.float32 for column in columns]
    types = [
        t if c.categories is None else tf.string for c, t in zip(columns, numbers, strict=True)
    ]
    pairs = zip(types, input_names(columns), strict=True)
    return encode, [tf.TensorSpec([None], *pair) for pair in pairs]


def _number(column: Column, values: tf.Tensor) -> tuple[tf.Tensor, ...]:
    values, is_missing = tf.cast(values - column.origin, tf.float32), tf.math.is_nan(values)
    both = [tf.where(is_missing, np.float32(column.fill), values), tf.cast(is_missing, tf.float32)]
    return tf.stack(both[: column.width], axis=1), tf.zeros_like(is_missing), is_missing


def _category(column: Column, values: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """As data/tables/encoding.py does. Also which rows hold an unknown one, and which a blank."""
    spaced = tf.strings.strip(tf.strings.regex_replace(values, r"[\s\pZ]+", " "))
    plain, spellings = tf.strings.regex_replace(spaced, WHOLE_NUMBER, r"\1"), column.spellings()
    lowered, places = tf.strings.lower(plain, "utf-8"), np.array(list(spellings.values()), np.int32)
    place = tf.fill(tf.shape(values), -1)
    for form in (spaced, tf.strings.lower(spaced, "utf-8"), plain, lowered):
        matches = tf.where(form[:, None] == tf.constant(list(spellings)), places, -1)
        place = tf.where(place < 0, tf.reduce_max(matches, axis=1), place)
    is_missing = tf.reduce_any(lowered[:, None] == tf.constant(sorted(MISSING)), axis=1)
    return tf.one_hot(place, column.width), (place < 0) & ~is_missing, (place < 0) & is_missing
