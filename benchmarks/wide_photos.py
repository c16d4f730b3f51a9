"""Whether DINOv2 does better on a wide photo that is stretched, or on its middle square.

ROBUSTLAB_TEST_DATA=FOLDER python -m benchmarks.wide_photos     needs tuxpaint-stamps-default
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.timing import print_header, print_row
from data.dataset import Dataset
from evaluation.intervals import paired_difference
from flags.data import BEST_BACKBONE
from storage.features import Features
from training.probe import fit_probe, folds_of

_STAMPS = Path("/usr/share/tuxpaint/stamps")
_KINDS = "animals", "clothes", "food", "household", "plants", "town", "vehicles"
_SIZE, _IMAGES = (140, 140), 500


def photo_sets(folder: Path) -> Iterator[tuple[str, list[Image.Image], np.ndarray]]:
    photos, labels = [], []
    for label, kind in enumerate(_KINDS):
        for stamp in (
            Image.open(f).convert("RGBA") for f in sorted(_STAMPS.glob(f"{kind}/**/*.png"))
        ):
            if max(stamp.size) >= 1.25 * min(stamp.size):
                white = Image.new("RGBA", stamp.size, "white")
                photos.append(Image.alpha_composite(white, stamp).convert("RGB"))
                labels.append(label)
    yield "Tux Paint's oblong photos", photos, np.array(labels)
    with np.load(folder / "cifar10_part.npz") as stored:
        x, y = stored["x_train"][:_IMAGES], stored["y_train"][:_IMAGES].ravel().astype(int)
    yield "CIFAR-10, cut to 4:3", list(map(Image.fromarray, x[:, 4:28])), y
    widened = np.pad(x, [(0, 0), (0, 0), (5, 5), (0, 0)], "reflect")
    yield "CIFAR-10, mirrored out to 4:3", list(map(Image.fromarray, widened)), y


def mistakes(photos: list[Image.Image], y: np.ndarray, cache: Path) -> np.ndarray:
    dataset, rows = Dataset.of_arrays(np.array(photos), y), np.arange(len(y))
    features = Features(BEST_BACKBONE, dataset, cache).of(rows)
    fit = fit_probe(features, y, folds_of(y, rows), features[:0], np.ones(y.max() + 1))
    return fit.held_out.argmax(axis=1) != y


def main() -> None:
    print_header("Data", "Images", "Stretched", "Cropped", "Difference (95% interval)")
    with tempfile.TemporaryDirectory() as cache:
        for name, photos, y in photo_sets(Path(os.environ["ROBUSTLAB_TEST_DATA"])):
            stretched = mistakes([photo.resize(_SIZE) for photo in photos], y, Path(cache))
            cropped = mistakes([ImageOps.fit(photo, _SIZE) for photo in photos], y, Path(cache))
            points, low, high = (100 * value for value in paired_difference(stretched, cropped))
            errors = f"{stretched.mean():.1%}", f"{cropped.mean():.1%}"
            print_row(name, len(y), *errors, f"{points:+.1f} ({low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    main()
