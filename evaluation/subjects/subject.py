"""A model and its test examples, checked against each other before any work starts."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from attacks.attacker import Rows
from attacks.classifier import Classifier
from core.errors import InputError
from data.copies import independent_count
from data.images.enlargement import Enlargement, grey_level_in
from data.labels import UNLABELED
from data.spaces import units_of
from data.tables.columns import Column, fixed_features
from evaluation.subjects.adapters import cut_at_space, fitted, stretched
from evaluation.subjects.class_order import as_outputs, output_names
from evaluation.subjects.sampling import looks_shuffled, sample_of
from losses.classification import margin
from storage.model_card import ModelCard
from storage.opening import Opened
from threat.box import Bounds, Box
from threat.norms import Norm
from threat.tables import box_of, is_stated
from threat.threat import Threat

_EAGER_PIECES = 16
_BLOCK_VALUES, _SAMPLE_VALUES = 2**21, 2**23
_SAMPLE_SIZE = 16


@dataclasses.dataclass(frozen=True)
class Examples:
    """Test examples, fetched when needed. Without labels, a model's own answers are attacked.

    Attributes:
        fetch: from positions to raw float32 inputs.
        class_names: the names that `labels` index; None if they index the model's outputs.
        bounds: those of the raw inputs. Unless `has_stated_bounds`, a fitted method has its own.
        warnings: why errors on them may be too low.
        training: the labelled rows that the first model was trained on, where they are known.
    """

    name: str
    fetch: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    class_names: tuple[str, ...] | None
    bounds: Bounds | Box
    fixed_features: Any = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    training: "Examples | None" = None
    has_stated_bounds: bool = False
    source: str = ""  # --dataset, which may name a set that has a customary radius.
    columns: Sequence[Column] | None = None
    output_names: tuple[str, ...] = ()  # --class_names.
    identities: np.ndarray | None = None  # Copies share theirs.
    file_shapes: np.ndarray | None = None  # Of the image files that they were read from.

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
        return self.only(kept, note)

    def only(self, kept: np.ndarray, note: str) -> "Examples":
        return dataclasses.replace(
            self,
            fetch=lambda i: self.fetch(kept[i]),
            labels=self.labels[kept],
            identities=None if self.identities is None else self.identities[kept],
            file_shapes=None if self.file_shapes is None else self.file_shapes[kept],
            notes=(*self.notes, note),
        )


@dataclasses.dataclass(frozen=True)
class Subject:
    """What is attacked: a classifier, its examples and their box, all in one input space.

    For a table, `x * unit + mean` is in the columns' own units, less their origins.
    """

    name: str
    classifier: Classifier
    inputs: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    class_names: tuple[str, ...]
    box: Box
    space: str
    card: ModelCard | None
    columns: Sequence[Column] | None = None
    mean: Any = 0.0
    unit: Any = 1.0
    note: str | None = None
    identities: np.ndarray | None = None
    enlargement: Enlargement | None = None  # Where some of the examples' files were enlarged.
    fitted_threat: Threat | None = None
    target: int | None = None

    @property
    def can_move(self) -> bool:
        return self.box.can_move

    def under(self, threat: Threat) -> Threat:
        """That threat's norm and radius, with this subject's box and target."""
        return dataclasses.replace(threat, box=self.box, target=self.target)

    def radii_to_prove(self, threat: Threat) -> np.ndarray:
        """For each example. An enlarged file needs more than the threat's own."""
        if self.enlargement is None:
            return np.full(len(self.labels), threat.radius)
        return self.enlargement.in_the_network(threat.radius, threat.norm.order)

    def radii_as_given(self, radii: np.ndarray, norm: Norm) -> np.ndarray:
        """From proved radii around the network's inputs, to those around the user's."""
        if self.enlargement is None:
            return radii
        return np.asarray(self.enlargement.in_the_file(np.float32(radii), norm.order), float)

    @property
    def independent(self) -> int:
        """How many examples without copies would say as much as these."""
        return len(self.labels) if self.identities is None else independent_count(self.identities)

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

    def pieces(self) -> Iterator[np.ndarray]:
        """All inputs, in pieces that suit a plain pass."""
        size = int(np.clip(_BLOCK_VALUES // 16 // math.prod(self.input_shape), 16, 4096))
        for start in range(0, len(self.labels), size):
            yield self.inputs(np.arange(start, min(start + size, len(self.labels))))

    def passes(self, run: Callable[[tf.Tensor], tf.Tensor]) -> Iterator[np.ndarray]:
        """`run` on each piece. After the first few it is traced, which halves its time."""
        signature = [tf.TensorSpec([None, *self.input_shape])]
        traced = tf.function(run, input_signature=signature, autograph=False)
        for number, x in enumerate(self.pieces()):
            yield (run if number < _EAGER_PIECES else traced)(tf.constant(x)).numpy()

    def answers(self) -> np.ndarray:
        outputs = self.passes(self.classifier.own_output)
        return np.concatenate([self.classifier.classes_of(scores) for scores in outputs])

    def margins(self) -> np.ndarray:
        """Each example's lead of its label over the best other class."""
        logits = np.concatenate(list(self.passes(self.classifier.logits)))
        return np.asarray(margin(logits, self.labels))

    def blocks(self) -> Iterator[tuple[np.ndarray, Rows]]:
        """Equal pieces of bounded size, so that memory does not grow with the examples."""
        size = max(_BLOCK_VALUES // math.prod(self.input_shape), 64)
        pieces = math.ceil(len(self.labels) / size)
        for positions in np.array_split(np.arange(len(self.labels)), pieces):
            yield positions, self.rows(positions)


def make_subject(opened: Opened, examples: Examples, in_pixels: bool = False) -> Subject:
    """A run is attacked in the space that it was trained in, a bare model in its own inputs."""
    sample = examples.fetch(np.arange(min(len(examples.labels), _SAMPLE_SIZE)))
    model, card, to_space = fitted(opened, sample.shape[1:]), opened.card, None
    fixed = examples.fixed_features
    if card and card.columns and not examples.columns:
        fixed = fixed_features(card.columns) | Box.of(None, fixed).fixed
    bounds, own = examples.bounds, opened.fitted.threat if opened.fitted else None
    if own:
        sides = own.box.low, own.box.high, own.box.fixed
        low, high, own_fixed = (_shaped_like(side, sample.shape[1:]) for side in sides)
        bounds = bounds if examples.has_stated_bounds else (low, high)
        fixed = own_fixed if fixed is None else fixed
    box = Box.of(bounds, fixed)
    space = "pixel" if str(box) == "[0, 1]" else "raw"
    if card and card.input_space == "standard" and in_pixels:
        raise InputError(f"{opened.name} does not take pixels. Drop --input_space=pixel.")
    if card and opened.keeps_its_space(in_pixels):
        if card.input_space != "pixel":
            to_space, model = cut_at_space(model, card)
        if to_space or not card.bounds:
            box = Box.of((card.bounds[0], card.bounds[1]) if card.bounds else None, fixed)
            space = card.input_space
    columns = examples.columns or (card.columns if card else None)
    mean, deviation = (
        (np.array(card.mean), np.array(card.deviation)) if card and card.mean else (0, 1)
    )
    unit = units_of(columns, np.broadcast_to(deviation, sample.shape[-1:]))
    if columns and (limited := box_of(columns, mean, unit)):
        box = dataclasses.replace(limited, fixed=limited.fixed | box.fixed)
    stretch = np.float32(unit / deviation) if is_stated(columns) else np.float32(1)
    if is_stated(columns):
        model, space = stretched(model, stretch), "stated"

    def inputs(positions: np.ndarray) -> np.ndarray:
        raw = examples.fetch(positions)
        x = raw if to_space is None else np.asarray(to_space(raw), np.float32)
        return x / stretch if space == "stated" else x

    classifier = Classifier.of(model, inputs(np.arange(len(sample))))
    labels, names, note = _matched_labels(opened, examples, classifier)
    subject = Subject(
        opened.name,
        classifier,
        inputs,
        labels,
        names,
        box,
        space,
        card,
        columns,
        mean,
        unit,
        note,
        examples.identities,
        enlargement_of(examples.file_shapes, sample.shape[1:], grey_level_in(space, deviation)),
        own,
        own.target if own else None,
    )
    if card and card.target:
        subject = dataclasses.replace(subject, target=names.index(card.target))
    for _, rows in subject.blocks():
        box.check(rows.x)
    if np.all(labels == UNLABELED):
        return dataclasses.replace(subject, labels=_own_answers(subject))
    return subject


def _own_answers(subject: Subject) -> np.ndarray:
    answers = subject.answers()
    if (answers < 0).any():
        raise InputError(f"The model's output for input {np.argmin(answers) + 1} is not a number.")
    return answers


def _shaped_like(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The model may take the same inputs flat."""
    return values.reshape(shape) if values.size == math.prod(shape) else values


def enlargement_of(
    file_shapes: np.ndarray | None, shape: tuple[int, ...], level: float | None
) -> Enlargement | None:
    if file_shapes is None or level is None:
        return None
    enlargement = Enlargement.of(file_shapes, shape, level)
    return enlargement if np.max(enlargement.gain) > 1 else None


def _matched_labels(
    opened: Opened, examples: Examples, classifier: Classifier
) -> tuple[np.ndarray, tuple[str, ...], str | None]:
    """The labels as indices of the model's outputs, those outputs' names, and any note on that."""
    labels, names, classes = examples.labels, examples.class_names, classifier.classes
    own, note = tuple(opened.card.class_names) if opened.card else examples.output_names, None
    if opened.card and examples.output_names:
        raise InputError(f"{opened.name} knows its classes' names. Drop --class_names.")
    if own and len(own) != classes:
        raise InputError(
            f"--class_names has {len(own)} names, and {opened.name} {classes} classes."
        )
    if names is None:
        if labels.max() >= classes:
            raise InputError(
                f"Label {labels.max()} is too large for {opened.name}, which has {classes} classes."
            )
        return labels, own or tuple(map(str, range(classes))), None
    if not own:
        own, note = output_names(opened.name, names, classes)
    return as_outputs(opened.name, labels, names, own), own, note
