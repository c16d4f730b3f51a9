"""Default radii: customary ones for the well-known sets, else drawn from the data's own scale."""

import numpy as np
from scipy.spatial.distance import cdist

from threat.norms import NORMS

_CUSTOMARY = {
    "mnist": {"l2": 1.0, "linf": 0.1},
    "mnist_sample": {"l2": 1.0, "linf": 0.1},
    "cifar10": {"l2": 0.5, "linf": 8 / 255},
    "svhn_cropped": {"l2": 0.5, "linf": 8 / 255},
}
_SHARE_OF_GAP = 1 / 7  # What l2 radius 1 is on MNIST.
SAMPLE_SIZE = 300


def customary_radii(dataset: str, space: str) -> dict[str, float]:
    stretch = {"pixel": 1, "signed": 2}.get(space)
    return {norm: stretch * r for norm, r in _CUSTOMARY.get(dataset, {}).items() if stretch}


def radii_from(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """In l2, a seventh of the median distance to the nearest example of another class.

    In l-inf, the radius whose corners lie twice as far as that, and no more than that.
    """
    flat = x.reshape(len(x), -1)
    distances = np.where(y[:, None] != y, cdist(flat, flat), np.inf).min(axis=1)
    distances = distances[np.isfinite(distances) & (distances > 0)]
    l2 = _SHARE_OF_GAP * (np.median(distances) if len(distances) else 1.0)
    features = int(np.count_nonzero(np.ptp(flat, axis=0))) or 1
    return {name: float(f"{l2 / norm.in_l2(features):.2g}") for name, norm in NORMS.items()}
