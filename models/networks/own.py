"""Fits a user's own Keras model to the data: its pixel scale, logits, a new head if need be."""

import keras
import numpy as np
from keras import layers

from core.errors import InputError
from models.export import input_shape_of

HEAD = "new_head"

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_CAFFE_MEAN = np.array([103.939, 116.779, 123.68])  # Blue, green, red.
_SQUASHING = (keras.activations.softmax, keras.activations.sigmoid, keras.activations.log_softmax)
_SHAPING = layers.Reshape, layers.Flatten, layers.Identity, layers.Dropout


def needs_new_head(model: keras.Model, classes: int) -> bool:
    """Whether its output is features, or the scores of other classes."""
    return _output_shape(model) not in ((classes,), (1,) if classes == 2 else None)


def adapt_network(
    model: keras.Model,
    shape: tuple[int, ...],
    classes: int,
    front: list[keras.Layer],
    new_head: bool,
) -> keras.Model:
    """`model` behind the layers in `front`. It is changed, so pass one that was loaded for this."""
    wanted = input_shape_of(model)
    if len(wanted) != len(shape) or any(
        w not in (None, s) for w, s in zip(wanted, shape, strict=True)
    ):
        if shape[-1] != 1 or wanted not in (shape[:-1], (int(np.prod(shape)),)):
            raise InputError(
                f"The network takes inputs of shape {wanted}, but the data's have the "
                f"shape {shape}. "
                "Resize with --image_size, or use another network."
            )
        front = [*front, layers.Reshape(wanted)]
    body, back = _without_top(model, drop_scores=new_head), []
    if new_head:
        pooling = (
            layers.GlobalAveragePooling2D() if len(_output_shape(body)) == 3 else layers.Flatten()
        )
        back = [pooling, layers.Dense(classes, kernel_initializer="zeros", name=HEAD)]
    elif _output_shape(body) == (1,):
        back = [_fixed_dense(np.array([[0.0, 1.0]]), np.zeros(2))]
    body.name = "own_network"
    return keras.Sequential([keras.Input(shape), *front, body, *back], name="network")


def pixel_scaling(scale: str, shape: tuple[int, ...]) -> list[keras.Layer]:
    """Layers from [0, 1] to what the network was trained on."""
    if scale in ("torch", "caffe") and shape[-1] != 3:
        raise InputError(
            f"--pixel_scale={scale} is for RGB images, and the inputs have the shape {shape}."
        )
    if scale == "caffe":
        return [_fixed_dense(255 * np.eye(3)[::-1], -_CAFFE_MEAN)]
    if scale == "torch":
        return [
            layers.Normalization(
                mean=_IMAGENET_MEAN.tolist(), variance=(_IMAGENET_DEVIATION**2).tolist()
            )
        ]
    return {
        "unit": [],
        "signed": [layers.Rescaling(2.0, -1.0)],
        "bytes": [layers.Rescaling(255.0)],
    }[scale]


def _without_top(model: keras.Model, drop_scores: bool) -> keras.Model:
    """Without a final softmax or sigmoid; with `drop_scores`, without its dense layer too."""
    is_stack = isinstance(model, keras.Sequential) or not getattr(model, "outputs", None)
    last = model.layers[-1] if is_stack else model.outputs[0]._keras_history[0]
    if isinstance(last, _SHAPING) and len(model.layers) > 1 and getattr(model, "outputs", None):
        inner = _without_top(before := _all_but_last(model), drop_scores)
        return (
            model if inner is before else inner if drop_scores else keras.Sequential([inner, last])
        )
    if isinstance(last, keras.Model):
        inner = _without_top(last, drop_scores)
        return model if inner is last else keras.Sequential([_all_but_last(model), inner])
    is_squashing = getattr(last, "activation", None) in _SQUASHING
    if isinstance(last, layers.Softmax) or (isinstance(last, layers.Activation) and is_squashing):
        return _without_top(_all_but_last(model), drop_scores)
    if (
        drop_scores
        and isinstance(last, layers.Dense)
        and (is_squashing or last.activation is keras.activations.linear)
    ):
        return _all_but_last(model)
    if is_squashing:
        last.activation = keras.activations.linear
    return model


def _all_but_last(model: keras.Model) -> keras.Model:
    inputs = keras.Input(input_shape_of(model))
    if isinstance(model, keras.Sequential):
        return keras.Sequential([inputs, *(model.layers[:-1] or [layers.Identity()])])
    # The output's own history, because a nested model's `input` is that of its inner graph.
    operation, node, _ = model.outputs[0]._keras_history
    return keras.Model(model.inputs[0], operation._inbound_nodes[node].input_tensors[0])


def _output_shape(model: keras.Model) -> tuple[int | None, ...]:
    if len(model.outputs) != 1:
        raise InputError(
            f"The network has {len(model.outputs)} outputs, so pick the one with the scores, "
            "as in keras.Model(model.input, model.outputs[0])."
        )
    return tuple(model.outputs[0].shape[1:])


def _fixed_dense(kernel: np.ndarray, bias: np.ndarray) -> keras.Layer:
    layer = layers.Dense(len(bias), trainable=False)
    layer.build((None, len(kernel)))
    layer.set_weights([kernel, bias])
    return layer
