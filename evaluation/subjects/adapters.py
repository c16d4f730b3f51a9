"""Puts a model behind whatever brings the examples into the form that it takes."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.attacker import Rows
from attacks.classifier import Classifier
from core.errors import InputError
from data.spaces import LAYER_NAME
from models.networks.own import pixel_scaling
from storage.model_card import ModelCard
from storage.opening import Opened
from threat.box import Box

_POOR = 0.25


def with_pixel_scale(opened: Opened, scale: str, examples: Any) -> Opened:
    """The model behind the scaling that it expects, so that radii stay in [0, 1] pixels."""
    if scale == "unit":
        return opened
    if opened.card:
        raise InputError(f"{opened.name} scales its own inputs. Drop --pixel_scale.")
    box, sample = Box.of(examples.bounds), examples.fetch(np.arange(len(examples.labels))[:256])
    if not Box.of((0, 1)).holds(sample).all() or (box.is_bounded and box.width > 1):
        raise InputError(
            f"--pixel_scale={scale} scales pixels in [0, 1], and these inputs run from "
            f"{sample.min():g} to {sample.max():g} within {box}. They would be scaled twice: "
            "drop it."
        )
    shape = sample.shape[1:]
    model = fitted(opened, shape)
    front = [keras.Input(shape), *pixel_scaling(scale, shape)]
    if isinstance(model, keras.Model):
        return Opened(opened.name, keras.Sequential([*front, model]), shape)
    scaling = keras.Sequential(front)
    return Opened(opened.name, lambda x: model(scaling(x)), shape)


def fitted(opened: Opened, shape: tuple[int, ...]) -> Any:
    """The model, behind a reshape if it takes one-channel images without the channel, or flat."""
    wanted, model = opened.input_shape, opened.model
    if wanted is None or tf.TensorShape(wanted).is_compatible_with(shape):
        return model
    alike = [shape[:-1], (math.prod(shape),)] if shape[-1] == 1 else [(*shape, 1)]
    if wanted not in alike:
        raise InputError(
            f"{opened.name} takes inputs of shape {wanted}, but the data's have the shape {shape}. "
            "Pass the data that it was made for with --dataset, or resize with --image_size."
        )
    if isinstance(model, keras.Model):
        return keras.Sequential([keras.Input(shape), keras.layers.Reshape(wanted), model])
    return lambda x: model(tf.reshape(x, [-1, *wanted]))


def stretched(model: Any, stretch: Any) -> Any:
    if isinstance(model, keras.Model):
        front = [keras.Input(stretch.shape), keras.layers.Rescaling(stretch.tolist())]
        return keras.Sequential([*front, model])
    return lambda x: model(x * stretch)


def raw_moves(model: keras.Model, moves: np.ndarray) -> np.ndarray:
    """Moves in a run's signed or ZCA space, as moves of its pixels."""
    layer = model.get_layer(LAYER_NAME)
    if not isinstance(layer, keras.Sequential):
        return moves / np.asarray(layer(np.ones_like(moves[:1])) - layer(np.zeros_like(moves[:1])))
    whitening = layer.get_weights()[0].astype(float)
    return np.linalg.solve(whitening.T, moves.reshape(len(moves), -1).T).T.reshape(moves.shape)


def cut_at_space(model: Any, card: ModelCard) -> tuple[Callable[[np.ndarray], Any], Any]:
    """The map into the input space, and the rest of the model."""
    if isinstance(model, keras.Model):
        return model.get_layer(LAYER_NAME), model.layers[-1]
    mean, deviation = np.array(card.mean, np.float32), np.array(card.deviation, np.float32)
    return lambda x: (x - mean) / deviation, lambda z: model(z * deviation + mean)


def better_pixel_scale(classifier: Classifier, rows: Rows, error: float) -> str | None:
    """A --pixel_scale that at least halves a high error, if there is one."""
    if error < _POOR or not np.ptp(rows.labels):
        return None
    errors = {}
    for scale in ("bytes", "signed", "torch", "caffe"):
        with contextlib.suppress(InputError):
            scaled = keras.Sequential(pixel_scaling(scale, rows.x.shape[1:]))(rows.x)
            errors[scale] = np.mean(classifier.predict(scaled) != rows.labels)
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < error / 2 else None
