"""Which of a model's outputs each of the data's classes is."""

from collections.abc import Sequence

import numpy as np

from core.errors import InputError


def output_names(
    model: str, names: tuple[str, ...], classes: int
) -> tuple[tuple[str, ...], str | None]:
    """For a model that does not know its classes' names; and a note where another order is usual.

    No score has a say. A class that is a number is the output of that number, as in predict.py.
    """
    numbers = tuple(map(str, range(classes)))
    own = numbers if set(names) < set(numbers) and numbers[-1] in names else names
    if len(own) != classes:
        raise InputError(
            f"{model} has {classes} outputs, but the data has {len(names)} classes. Name the "
            "outputs in order with --class_names, or pass the data that it was made for."
        )
    # Keras' image_dataset_from_directory puts the folder 10 before the folder 2.
    if (as_text := tuple(sorted(own))) == own:
        return own, None
    if own != numbers:
        raise InputError(
            f"The outputs of {model} may be the classes {', '.join(own[:3])}, ..., or "
            f"{', '.join(as_text[:3])}, ..., or in yet another order. State it with --class_names."
        )
    return own, (
        f"Output i is read as class i. If Keras sorted the folders of {model}, pass "
        f"--class_names={','.join(as_text[:4])},..."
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
