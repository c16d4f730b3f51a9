"""Finds the test examples for the models at hand, and never the rows that they were trained on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from core.errors import InputError
from data.dataset import TEST, TRAIN, Dataset, check_size
from data.labels import UNLABELED, as_labels
from data.markers import refuse_marked_test_rows
from data.sources import load_dataset
from data.splits import (
    random_labeled_rows,
    split_rows,
    unseen_rows,
    warnings_about,
)
from data.tables.columns import fixed_features
from evaluation.subjects.subject import Examples
from flags.data import DataConfig
from flags.evaluation import AttackConfig
from flags.options import values_for
from storage.opening import Opened
from threat.box import Bounds, Box

UNSTATED: Any = "the data's own"
"""Bounds that nobody gave. None says that there are no limits."""


def from_arrays(
    x: ArrayLike, y: ArrayLike | None, bounds: Bounds, fixed: ArrayLike | None
) -> Examples:
    inputs = np.asarray(x, np.float32)
    if inputs.ndim < 2 or not len(inputs):
        raise InputError(
            f"x has the shape {inputs.shape}. It must be a batch of one or more inputs."
        )
    labels = np.full(len(inputs), UNLABELED) if y is None else as_labels(y, len(inputs))
    if y is not None and np.any(labels == UNLABELED):
        raise InputError("An evaluation needs a label for every row, and y holds -1.")
    is_stated = bounds is not UNSTATED
    bounds = bounds if is_stated else (0.0, 1.0)
    fetch = inputs.__getitem__
    return Examples(
        "the given data", fetch, labels, None, bounds, fixed, has_stated_bounds=is_stated
    )


def new_examples(dataset: Dataset, rows: np.ndarray, class_names: tuple[str, ...] = ()) -> Examples:
    """Inputs without labels, for a model's answers."""
    return Examples(
        "the inputs",
        lambda positions: dataset.inputs(rows[positions]),
        np.full(len(rows), UNLABELED),
        None,
        (0.0, 1.0) if dataset.is_pixels else None,
        fixed_features(dataset.columns),
        columns=dataset.columns,
        output_names=class_names,
        file_shapes=dataset.file_shapes_of(rows),
    )


def unseen_examples(examples: Examples, models: Sequence[Opened]) -> Examples:
    """Without the arrays' rows that one of the models was trained on. Copies count once."""
    rows = np.arange(len(examples.labels))
    dataset = Dataset.of_arrays(examples.fetch(rows), examples.labels)
    examples = dataclasses.replace(examples, identities=dataset.identities)
    is_seen = _seen_by(models, dataset, rows) | _is_back(models, dataset)
    if not is_seen.all():
        note = f"{is_seen.sum():,} rows are left out: they were trained on."
        return examples.only(np.flatnonzero(~is_seen), note) if is_seen.any() else examples
    if any(opened.card for opened in models):
        raise InputError("The data has no labelled rows that the model was not trained on.")
    words = "The model was fitted to all these rows, so these are training errors."
    return dataclasses.replace(examples, name="the training data", warnings=(words,))


def arrays_in(
    stream: tf.data.Dataset, shape: Sequence[int | None] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The stream is read once, so a shuffled one keeps each input with its label."""
    specs = stream.element_spec
    if (
        not isinstance(specs, tuple)
        or len(specs) < 2
        or not all(hasattr(s, "shape") for s in specs)
    ):
        raise InputError(
            "A tf.data.Dataset must give (x, y): a tensor of inputs, and their labels."
        )
    if stream.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The tf.data.Dataset never ends. Drop its repeat(), or add take(n).")
    is_single = specs[1].shape.rank == 0 or (shape and specs[0].shape.is_compatible_with(shape))
    batches, size = [], 0
    for batch in (stream.batch(256) if is_single else stream).as_numpy_iterator():
        check_size("The tf.data.Dataset", size := size + 4 * batch[0].size)
        batches.append(batch[:2])
    if not batches:
        raise InputError("The tf.data.Dataset is empty.")
    x, y = map(np.concatenate, zip(*batches, strict=True))
    return x, y


def source_of(models: Sequence[Opened], given: dict[str, Any]) -> DataConfig:
    """The flags that were given, over those of the first run unless they name other data."""
    flags = next((opened.run.flags() for opened in models if opened.run), {})
    if given.get("dataset", flags.get("dataset")) != flags.get("dataset"):
        flags = {"data_dir": flags.get("data_dir")}
    flags.pop("threat", None)  # A model's columns hold what its threat file said.
    if "threat" in given:
        flags.pop("fixed_columns", None)
    if (card := models[0].card) and card.columns:
        flags |= {"label_column": card.label_column, "keep_labels": tuple(card.class_names)}
    return DataConfig(**values_for(DataConfig, flags | given))


def from_source(
    models: Sequence[Opened],
    given: dict[str, Any],
    config: AttackConfig,
    bounds: Bounds = UNSTATED,
    fixed: ArrayLike | None = None,
) -> Examples:
    """`given` holds the data's flags. What `fixed` marks is held beside a table's categories."""
    source = source_of(models, given)
    if any(opened.expected.columns != models[0].expected.columns for opened in models):
        raise InputError("These models read a table's columns differently. Evaluate them apart.")
    dataset = load_dataset(source, models[0].expected)
    name = Path(source.dataset).name
    is_own_data = [opened.card.data_hash == dataset.digest for opened in models if opened.card]
    if "dataset" not in given and not all(is_own_data):
        raise InputError(
            f"{name} is not, or is no longer, the data that every model was trained on. "
            "Name the data to evaluate on with --dataset."
        )
    rows, notes, warnings = _test_rows(dataset, models, any(is_own_data))
    has_stated_bounds = bounds is not UNSTATED
    if not has_stated_bounds:
        bounds = (0.0, 1.0) if dataset.is_pixels else None
    elif source.threat:
        raise InputError("--bounds does nothing with --threat. State the limits in that file.")
    else:
        refuse_other_spaces(models, config.input_space == "pixel")
    held = fixed_features(dataset.columns)
    if fixed is not None:
        (box := Box.of(None, fixed)).check_shape(dataset.input_shape)
        held = box.fixed if held is None else held | box.fixed

    def examples(data: Dataset, rows: np.ndarray) -> Examples:
        return Examples(
            Path(source.test_dataset or name).name,
            lambda i: data.inputs(rows[i]),
            data.y[rows],
            data.class_names,
            bounds,
            held,
            notes,
            warnings,
            has_stated_bounds=has_stated_bounds,
            columns=dataset.columns,
            identities=data.identities[rows],
            file_shapes=data.file_shapes_of(rows),
        )

    run, training = models[0].run, None
    own = dataset if run and is_own_data[0] else _training_table(models[0])
    if run and own:
        flags = run.flags()
        of_the_split = (flags[n] for n in ("labels", "validation_labels", "split_seed", "stratify"))
        training = examples(own, split_rows(own, *of_the_split).labeled)
    elif run and dataset.columns:
        notes += (
            "There is no baseline: the table that the model was trained on is gone or changed.",
        )
    return dataclasses.replace(examples(dataset, rows), training=training, source=source.dataset)


def _training_table(opened: Opened) -> Dataset | None:
    """That of a run which is tested on another file, if it is still as it was."""
    if not (opened.run and opened.card and opened.card.columns):
        return None
    try:
        dataset = load_dataset(source_of([opened], {}), opened.expected)
    except (InputError, OSError):
        return None
    return dataset if dataset.digest == opened.card.data_hash else None


def _test_rows(
    dataset: Dataset, models: Sequence[Opened], is_own_data: bool
) -> tuple[np.ndarray, tuple[str, ...], tuple[str, ...]]:
    """The rows, what was decided about them, and why errors on them may be too low."""
    notes, warnings = list(dataset.notes), []
    if is_own_data or len(dataset.labeled_rows(TEST)):
        labeled = dataset.test_rows
        # A teacher and its student share the split of one of their sizes of the images.
        if not len(dataset.labeled_rows(TEST)) and _seen_by(models, dataset, labeled).mean() > 0.5:
            labeled = random_labeled_rows(dataset)
    else:
        labeled = random_labeled_rows(dataset)
        if dataset.marked:
            seen = np.concatenate([opened.trained_on.fingerprints for opened in models])
            refuse_marked_test_rows(dataset, ~np.isin(dataset.fingerprints, seen))
        if not all(opened.trained_on for opened in models):
            warnings.append(
                "The data has no test part, so its labelled rows were used. If the model was "
                "trained on any of them, these errors are too low."
            )
    is_seen = _seen_by(models, dataset, labeled)
    if not is_own_data:
        is_seen |= _is_back(models, dataset)[labeled]
    rows = unseen_rows(labeled, is_seen)
    if not len(rows):
        raise InputError("The data has no labelled rows to test on. Name some with --test_dataset.")
    if left_out := len(labeled) - len(rows):
        notes.append(f"{left_out:,} labelled rows are left out: they were trained on.")
    if blank := np.sum((dataset.parts == TEST) & (dataset.y == UNLABELED)):
        notes.append(f"{blank:,} test rows have no label, and do not count.")
    return rows, tuple(notes), (*warnings, *warnings_about(dataset, rows))


def _seen_by(models: Sequence[Opened], dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return np.any([opened.has_seen(dataset, rows) for opened in models], axis=0)


def _is_back(models: Sequence[Opened], dataset: Dataset) -> np.ndarray:
    """For each row of other data, whether it came back with the rest of a training table."""
    part = np.flatnonzero(dataset.parts == (TEST if TEST in dataset.parts else TRAIN))
    is_back = np.zeros(len(dataset.y), bool)
    for opened in models:
        is_back[opened.trained_on.among_the_commonplace(dataset, part)] = True
    return is_back


def refuse_other_spaces(models: Sequence[Opened], in_pixels: bool) -> None:
    for opened in models:
        card = opened.card
        if card and opened.keeps_its_space(in_pixels) and card.bounds != [0, 1]:
            raise InputError(
                f"--bounds does nothing for {opened.name}: it is attacked in its own "
                f"{card.input_space} space, within the bounds that it was trained with."
            )
