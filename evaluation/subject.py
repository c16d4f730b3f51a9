"""A model and its test examples, checked against each other before any work starts."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.attacker import Rows
from attacks.classifier import Classifier
from core.errors import InputError
from data.columns import fixed_features
from data.spaces import LAYER_NAME
from evaluation.sampling import looks_shuffled, sample_of
from models.own_network import pixel_scaling
from storage.model_card import ModelCard
from storage.opening import Opened
from threat.box import Bounds, Box

_BLOCK_VALUES, _SAMPLE_VALUES = 2**20, 2**23
_SAMPLE_SIZE = 16


@dataclasses.dataclass(frozen=True)
class Examples:
    """Labelled test examples, fetched when needed.

    Attributes:
        fetch: from positions to raw float32 inputs.
        class_names: the names that `labels` index; None if they index the model's outputs.
        bounds: those of the raw inputs.
        warnings: why errors on them may be too low.
        training: the labelled rows that the first model was trained on, where they are known.
    """

    name: str
    fetch: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    class_names: tuple[str, ...] | None
    bounds: Bounds
    fixed_features: Any = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    training: "Examples | None" = None
    source: str = ""  # --dataset, which may name a set that has a customary radius.

    def limited_to(self, count: int | None, seed: int = 0, first: bool = False) -> "Examples":
        """The first `count` if they are asked for or their order is random; else a sample."""
        if count is None or count >= len(self.labels):
            return self
        kept, of_all = np.arange(count), f"{count:,} of {len(self.labels):,} examples"
        note = f"These are the first {of_all}."
        if not first and not looks_shuffled(self.labels, self.fetch, count):
            kept = sample_of(self.labels, count, seed)
            note = (
                f"The data's order is not random, so these are a sample of {of_all} (seed {seed})."
            )
        notes, labels = (*self.notes, note), self.labels[kept]
        return dataclasses.replace(
            self, fetch=lambda i: self.fetch(kept[i]), labels=labels, notes=notes
        )


@dataclasses.dataclass(frozen=True)
class Subject:
    """What is attacked: a classifier, its examples and their box, all in one input space."""

    name: str
    classifier: Classifier
    inputs: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    class_names: tuple[str, ...]
    box: Box
    space: str
    card: ModelCard | None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.inputs(np.arange(1)).shape[1:]

    def rows(self, positions: np.ndarray) -> Rows:
        return Rows.untargeted(self.inputs(positions), self.labels[positions])

    @property
    def sample(self) -> np.ndarray:
        return self.spread(_SAMPLE_SIZE).x

    def spread_positions(self, most: int) -> np.ndarray:
        """Evenly spaced examples; fewer than `most` if they would not fit in memory."""
        count = min(most, len(self.labels), max(_SAMPLE_VALUES // math.prod(self.input_shape), 1))
        return np.arange(count) * len(self.labels) // count

    def spread(self, most: int) -> Rows:
        return self.rows(self.spread_positions(most))

    def blocks(self) -> Iterator[tuple[np.ndarray, Rows]]:
        """Equal pieces of bounded size, so that memory does not grow with the examples."""
        size = max(_BLOCK_VALUES // math.prod(self.input_shape), 64)
        pieces = math.ceil(len(self.labels) / size)
        for positions in np.array_split(np.arange(len(self.labels)), pieces):
            yield positions, self.rows(positions)


def make_subject(opened: Opened, examples: Examples, in_pixels: bool = False) -> Subject:
    """A run is attacked in the space that it was trained in, a bare model in its own inputs."""
    sample = examples.fetch(np.arange(min(len(examples.labels), _SAMPLE_SIZE)))
    model, card, to_space = _fitted(opened, sample.shape[1:]), opened.card, None
    fixed = examples.fixed_features
    if fixed is None and card:
        fixed = fixed_features(card.columns)
    box = Box.of(examples.bounds, fixed)
    space = "pixel" if str(box) == "[0, 1]" else "raw"
    if card and card.input_space == "standard" and in_pixels:
        raise InputError(f"{opened.name} does not take pixels. Drop --input_space=pixel.")
    if card and opened.keeps_its_space(in_pixels):
        if card.input_space != "pixel":
            to_space, model = _cut_at_space(model, card)
        if to_space or not card.bounds:
            box = Box.of((card.bounds[0], card.bounds[1]) if card.bounds else None, fixed)
            space = card.input_space

    def inputs(positions: np.ndarray) -> np.ndarray:
        raw = examples.fetch(positions)
        return raw if to_space is None else np.asarray(to_space(raw), np.float32)

    classifier = Classifier.of(model, inputs(np.arange(len(sample))))
    labels, names = _matched_labels(opened, examples, classifier.classes)
    subject = Subject(opened.name, classifier, inputs, labels, names, box, space, card)
    for _, rows in subject.blocks():
        box.check(rows.x)
    return subject


def with_pixel_scale(opened: Opened, scale: str, examples: Examples) -> Opened:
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
    model = _fitted(opened, shape)
    front = [keras.Input(shape), *pixel_scaling(scale, shape)]
    if isinstance(model, keras.Model):
        return Opened(opened.name, keras.Sequential([*front, model]), shape)
    scaling = keras.Sequential(front)
    return Opened(opened.name, lambda x: model(scaling(x)), shape)


def _fitted(opened: Opened, shape: tuple[int, ...]) -> Any:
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


def _cut_at_space(model: Any, card: ModelCard) -> tuple[Callable[[np.ndarray], Any], Any]:
    """The map into the input space, and the rest of the model."""
    if isinstance(model, keras.Model):
        return model.get_layer(LAYER_NAME), model.layers[-1]
    mean, deviation = np.array(card.mean, np.float32), np.array(card.deviation, np.float32)
    return lambda x: (x - mean) / deviation, lambda z: model(z * deviation + mean)


def _matched_labels(
    opened: Opened, examples: Examples, classes: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The labels as indices of the model's outputs, by name where the model knows its names."""
    labels, names = examples.labels, examples.class_names
    numbers = tuple(map(str, range(classes)))
    own = tuple(opened.card.class_names) if opened.card else None
    if names is None:
        if labels.max() >= classes:
            raise InputError(
                f"Label {labels.max()} is too large for {opened.name}, which has {classes} classes."
            )
        return labels, own or numbers
    if own is None:
        own = numbers if set(names) < set(numbers) and numbers[-1] in names else names
        if len(own) != classes:
            raise InputError(
                f"{opened.name} has {classes} outputs, but the data has {len(names)} classes. "
                "Pass the data that it was made for with --dataset."
            )
    index = {name.casefold(): i for i, name in enumerate(own)} | {
        name: i for i, name in enumerate(own)
    }
    mapped = np.array([index.get(name, index.get(name.casefold(), -1)) for name in names], np.int32)
    if unknown := [names[label] for label in np.unique(labels) if mapped[label] < 0]:
        raise InputError(
            f"The data has classes that {opened.name} does not know: {', '.join(unknown[:10])}. "
            f"Its classes are {', '.join(own[:20])}."
        )
    return mapped[labels], own
