"""Random changes to a whole batch at once. The stream and a step both go through here."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from core.errors import InputError

Noise = Callable[[str, Sequence[int]], tf.Tensor]
"""Draws "normal" or "uniform" numbers of a shape, for each row."""

_WARP, _NOISE, _DELAY = 0.2, 0.25, 0.05  # At strength 1.


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Random changes to a batch of images, for `Step.augment`.

    Attributes:
        shift: moves each image by up to this many pixels.
        flip: mirrors half of the images.
        warp: the strength of a random affine map.

    Example:
        augmentation = robustlab.Augmentation(shift=2, warp=0.2)
    """

    shift: int = 0
    flip: bool = False
    warp: float = 0.0

    def check(self, shape: tuple[int, ...]) -> None:
        if self != Augmentation() and (len(shape) != 3 or math.prod(shape) < 6):
            raise InputError(
                f"Shifts, flips and warps are for images, and the inputs have the shape {shape}."
            )

    def __call__(self, x: tf.Tensor, dice: tf.Tensor) -> tf.Tensor:
        """`dice` are uniform in [0, 1): three for each row to shift and flip, six to warp."""
        self.check(tuple(x.shape[1:]))
        x = _shift_and_flip(x, dice, self.shift, self.flip)
        return _warp(x, 2 * dice[:, :6] - 1, self.warp) if self.warp else x


def distorted(x: tf.Tensor, strength: float, unit: Any, noise: Noise) -> tf.Tensor:
    """The strong change that suits the inputs' rank. `unit` is about their standard deviation."""
    distort = _DISTORTIONS.get(len(x.shape) - 1, _table)
    return tf.ensure_shape(distort(x, strength, unit, noise), x.shape)


def _table(x: tf.Tensor, strength: float, unit: float, noise: Noise) -> tf.Tensor:
    return x + _NOISE * strength * unit * noise("normal", x.shape[1:])


def _series(x: tf.Tensor, strength: float, unit: float, noise: Noise) -> tf.Tensor:
    """Moves it in time, repeating its ends, and adds noise."""
    length = x.shape[1]
    delay = tf.cast(tf.round(noise("uniform", [1]) * (_DELAY * strength * length)), tf.int32)
    times = tf.clip_by_value(tf.range(length) + delay, 0, length - 1)
    return _table(tf.gather(x, times, batch_dims=1), strength, unit, noise)


def _image(x: tf.Tensor, strength: float, unit: float, noise: Noise) -> tf.Tensor:
    """A warp; in colour also contrast, brightness and saturation. Hue may be the label."""
    dice = noise("uniform", [9])
    x = _warp(x, dice[:, :6], _WARP * strength)
    if x.shape[-1] != 3:
        return x
    contrast, brightness, saturation = tf.unstack(strength * dice[:, None, None, None, 6:], axis=-1)
    grey, level = tf.reduce_mean(x, -1, keepdims=True), tf.reduce_mean(x, [1, 2, 3], keepdims=True)
    x = grey + (x - grey) * 2**saturation
    return level + (x - level) * 1.5**contrast + unit / 2 * brightness


_DISTORTIONS = {2: _series, 3: _image}


def _shift_and_flip(images: tf.Tensor, dice: tf.Tensor, shift: int, flip: bool) -> tf.Tensor:
    """Moves each image by up to `shift` pixels each way, repeating its edge, and mirrors half.

    `dice` holds three or more numbers for each image, uniform in [0, 1).
    """
    if not shift and not flip:
        return images
    offsets = tf.minimum(tf.cast(dice[:, :2] * (2 * shift + 1), tf.int32), 2 * shift) - shift
    height, width = images.shape[1:3]
    rows = tf.clip_by_value(tf.range(height) + offsets[:, :1], 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + offsets[:, 1:], 0, width - 1)
    if flip:
        columns = tf.where(dice[:, 2:3] < 0.5, columns[:, ::-1], columns)
    return tf.gather(tf.gather(images, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)


def _warp(images: tf.Tensor, dice: tf.Tensor, strength: float) -> tf.Tensor:
    """Turns, stretches, shears and moves each image by an affine map, repeating its edge.

    On coordinates from -1 to 1, each of the map's six numbers is off the identity's by up to
    `strength`. `dice` holds six numbers for each image, uniform in [-1, 1]. TensorFlow's own
    transform would not compile under XLA.
    """
    _, height, width, channels = images.shape
    grid = np.stack(
        [*np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j], np.ones((height, width))]
    )
    maps = np.eye(2, 3, dtype=np.float32) + strength * tf.reshape(dice, [-1, 2, 3])
    sources = tf.einsum("nij,jp->inp", maps, grid.reshape(3, -1).astype(np.float32))
    pixels = tf.reshape(images, [-1, height * width, channels])

    def neighbours(place: tf.Tensor, size: int) -> list[tuple[tf.Tensor, tf.Tensor]]:
        place = (tf.clip_by_value(place, -1, 1) + 1) * ((size - 1) / 2)
        before, share = tf.cast(place, tf.int32), (place - tf.floor(place))[..., None]
        return [(before, 1 - share), (tf.minimum(before + 1, size - 1), share)]

    blended = sum(
        tf.gather(pixels, row * width + column, batch_dims=1) * (down * across)
        for row, down in neighbours(sources[0], height)
        for column, across in neighbours(sources[1], width)
    )
    return tf.ensure_shape(tf.reshape(blended, tf.shape(images)), images.shape)
