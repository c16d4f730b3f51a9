"""Which of a model's outputs each of the data's classes is."""

from collections.abc import Callable, Sequence

import numpy as np

from core.errors import InputError


def output_names(
    model: str, names: tuple[str, ...], classes: int, error_under: Callable[[Sequence[str]], float]
) -> tuple[tuple[str, ...], str | None]:
    """For a model that does not know its classes' names; and a note where that took a decision."""
    numbers = tuple(map(str, range(classes)))
    own = numbers if set(names) < set(numbers) and numbers[-1] in names else names
    if len(own) != classes:
        raise InputError(
            f"{model} has {classes} outputs, but the data has {len(names)} classes. "
            "Pass the data that it was made for with --dataset."
        )
    # Keras' image_dataset_from_directory puts the folder 10 before the folder 2.
    as_text = tuple(sorted(own))
    if as_text == own or error_under(as_text) >= error_under(own):
        return own, None
    return as_text, (
        f"The outputs of {model} fit the classes in the order {', '.join(as_text[:4])}, ..., as "
        "Keras sorts folders, and are read so. --class_names states the order."
    )


def as_outputs(
    model: str, labels: np.ndarray, names: Sequence[str], own: Sequence[str]
) -> np.ndarray:
    """`labels` index `names`. The result indexes `own`."""
    index = {name.casefold(): i for i, name in enumerate(own)} | {n: i for i, n in enumerate(own)}
    mapped = np.array([index.get(name, index.get(name.casefold(), -1)) for name in names], np.int32)
    if unknown := [names[label] for label in np.unique(labels) if mapped[label] < 0]:
        raise InputError(
            f"The data has classes that {model} does not know: {', '.join(unknown[:10])}. "
            f"Its classes are {', '.join(own[:20])}."
        )
    return mapped[labels]
