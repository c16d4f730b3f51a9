"""How many resized or recompressed copies are found, and how many other images are taken for one.

ROBUSTLAB_TEST_DATA=FOLDER python -m benchmarks.near_copies
"""

import functools
import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from benchmarks.timing import hardware, print_header, print_row, seconds_of
from data.dataset import Dataset
from data.images.decoding import decode_image

_COPIED = 300
# The factor on each side, and the JPEG's quality.
_COPIES = {"twice the size": (2, 90), "JPEG 75": (1, 75), "3/4": (0.75, 95), "half": (0.5, 85)}


def image_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Each with the side at which a run reads it."""
    for name, side in (("mnist", 28), ("cifar10_part", 32), ("own/solar_cells", 32)):
        with np.load(folder / f"{name}.npz") as stored:
            images = np.concatenate([stored["x_train"], stored["x_test"]])
        yield name, images.reshape(*images.shape[:3], -1), side
    photos = (Image.open(file) for file in sorted(folder.glob("own/sign_digits/*/*")))
    yield "own/sign_digits", np.array([photo.resize((100, 100)) for photo in photos]), 32


def copy_of(pixels: np.ndarray, zoom: float, quality: int, shape: tuple[int, ...]) -> np.ndarray:
    image, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    image.resize((round(zoom * image.width),) * 2).save(file, "jpeg", quality=quality)
    return decode_image(tf.constant(file.getvalue()), shape)[0].numpy()


def identities(x: np.ndarray) -> np.ndarray:
    return Dataset.of_arrays(x, np.zeros(len(x), int)).identities


def main() -> None:
    print(hardware())
    print_header("Data", "Images", "Seconds", "Taken for a copy", *_COPIES)
    for name, images, side in image_sets(Path(os.environ["ROBUSTLAB_TEST_DATA"])):
        x = np.round(tf.image.resize(images, (side, side), "area")).astype(np.uint8)
        merged = len(np.unique(x, axis=0)) - len(np.unique(identities(x)))
        rows, shares = np.random.default_rng(0).permutation(len(x))[:_COPIED], []
        for zoom, quality in _COPIES.values():
            copies = [copy_of(images[row], zoom, quality, x.shape[1:]) for row in rows]
            found = identities(np.concatenate([x, copies]))
            shares.append(f"{np.mean(found[rows] == found[len(x) :]):.1%}")
        seconds = seconds_of(functools.partial(identities, x))
        print_row(name, f"{len(x):,}", f"{seconds:.1f}", merged, *shares)


if __name__ == "__main__":
    main()
