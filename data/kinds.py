"""What the inputs themselves say about how to treat them. No rule here knows a data set."""

import numpy as np
from scipy.spatial.distance import cdist

from data.dataset import TRAIN, Dataset

_ROWS_LOOKED_AT = 1000
_NARROWEST_IMAGE = 6
_SMOOTH = 0.7  # Of the difference between any two columns, that between neighbours in an image.
_CELLS, _DIRECTIONS = 4, 8
_SYMMETRIC = 0.58  # 0.5 is perfect symmetry. Writing and hands give 0.7 and more.


def looks_like_series(dataset: Dataset) -> bool:
    """Whether (rows, a, b) holds b channels. An image's neighbouring columns look alike."""
    if not dataset.is_image or dataset.input_shape[2] != 1 or dataset.x.dtype == np.uint8:
        return False
    x = dataset.inputs(_spread(np.flatnonzero(dataset.parts == TRAIN)))[..., 0]
    if x.shape[2] < _NARROWEST_IMAGE or not 0 <= x.min(initial=0) <= x.max(initial=0) <= 1:
        return x.shape[2] < _NARROWEST_IMAGE or x.shape[1] != x.shape[2]
    near, anywhere = np.mean(np.diff(x, axis=2) ** 2), 2 * x.var(axis=2, ddof=1).mean()
    return bool(x.shape[1] != x.shape[2] and near > _SMOOTH * anywhere)


def mirrors_look_alike(dataset: Dataset, labeled: np.ndarray) -> bool:
    """Whether an image's nearest classmate is as often a mirrored one as a plain one."""
    rows = _spread(labeled)
    if min(dataset.input_shape[:2]) < 2 * _CELLS:
        return False
    greys = [dataset.inputs(block).mean(axis=-1) for block in dataset.blocks(rows)]
    plain = np.concatenate([_edges(grey) for grey in greys])
    mirrored = np.concatenate([_edges(grey[..., ::-1]) for grey in greys])
    y, names = dataset.y[rows], dataset.identities[rows]
    is_classmate = (y[:, None] == y) & (names[:, None] != names)
    to_plain, to_mirrored = (
        np.where(is_classmate, cdist(plain, others), np.inf).min(axis=1)
        for others in (plain, mirrored)
    )
    return bool(np.mean(to_plain <= to_mirrored) < _SYMMETRIC)


def _edges(greys: np.ndarray) -> np.ndarray:
    """How much edge of each direction lies in each cell of a grid, whatever the lighting."""
    down, across = np.gradient(greys, axis=(1, 2))
    angle, strength = np.arctan2(down, across), np.hypot(down, across)
    height, width = (
        np.maximum(1 - np.abs(np.linspace(0, _CELLS - 1, size) - np.c_[:_CELLS]), 0)
        for size in greys.shape[1:]
    )
    cells = [
        height @ (strength * _sixteenth_power(np.cos(angle - direction))) @ width.T
        for direction in np.linspace(0, np.pi, _DIRECTIONS, endpoint=False).tolist()
    ]
    flat = np.stack(cells, axis=1).reshape(len(greys), -1)
    return np.sqrt(flat / np.maximum(flat.sum(axis=1, keepdims=True), 1e-12))


def _sixteenth_power(values: np.ndarray) -> np.ndarray:
    """NumPy's power takes twenty times as long."""
    return np.square(np.square(np.square(np.square(values))))


def _spread(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // _ROWS_LOOKED_AT) or 1]
