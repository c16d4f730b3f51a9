"""Finds the images that are resized or recompressed copies of each other.

An image's sketch holds its lowest cosine frequencies, as a perceptual hash does. The hash keeps
only their signs, and on handwriting or solar cells those cannot tell a copy from a look-alike.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import fft, sparse
from scipy.sparse import csgraph

_FREQUENCIES, _COLOUR_FREQUENCIES, _LEAST_SIDE = 12, 3, 8
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f")
_GREY_WIDTH = _FREQUENCIES**2
SKETCH_WIDTH = _GREY_WIDTH + 2 * _COLOUR_FREQUENCIES**2
_FINENESS = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES]).ravel().astype(np.float32)

# A copy's distance has two shares: of the detail in the image, and of the next image's distance.
_MOST_SHARE, _MOST_PRODUCT_OF_SHARES = 0.4, 0.02
_MOST_COPIES = 16  # A larger crowd of look-alikes is a kind of scene, and not one photo.
_TREES, _LEAF_SIZE = 4, 256


def can_sketch(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) >= _LEAST_SIDE


def sketches_of(images: np.ndarray) -> np.ndarray:
    """One row for each image. It hardly depends on the size at which the image was read."""
    count, height, width, channels = images.shape
    planes = np.moveaxis(images if channels == 1 else images @ _TO_YCBCR.T, 3, 1)
    waves = _cosines(height) @ planes @ _cosines(width).T
    sketches = np.zeros((count, SKETCH_WIDTH), np.float32)
    # Fine waves are faint, and tell the most about which image this is.
    sketches[:, :_GREY_WIDTH] = waves[:, 0].reshape(count, -1) * np.maximum(_FINENESS, 1) ** 0.5
    if channels == 3:
        colours = waves[:, 1:, :_COLOUR_FREQUENCIES, :_COLOUR_FREQUENCIES]
        sketches[:, _GREY_WIDTH:] = colours.reshape(count, -1)
    return sketches


def groups_of(sketches: np.ndarray) -> np.ndarray:
    """A number for each image, which only its copies share.

    Images are compared within the leaves of a few random trees, and never each with each.
    """
    random, count = np.random.default_rng(0), len(sketches)
    sketches, pairs = sketches.astype(np.float32, copy=False), [np.zeros((2, 0), int)]
    for _ in range(_TREES if count > _LEAF_SIZE else 1):
        for leaf in _leaves(sketches, np.arange(count), random):
            pairs.append(leaf[_pairs_of_copies(sketches[leaf])])
    ends = np.concatenate(pairs, axis=1)
    links = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


@functools.cache
def _cosines(size: int) -> np.ndarray:
    basis = np.zeros((_FREQUENCIES, size), np.float32)
    basis[:size] = fft.idct(np.eye(min(size, _FREQUENCIES), size), norm="ortho") / size**0.5
    return basis


def _leaves(
    sketches: np.ndarray, rows: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Halves the rows along the line between two of them, until each part is small."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    one, other = sketches[random.choice(rows, 2, replace=False)]
    order = np.argpartition(sketches[rows] @ (one - other), len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _leaves(sketches, half, random)


def _pairs_of_copies(sketches: np.ndarray) -> np.ndarray:
    """Two rows of positions. A copy must be near, and also much nearer than other images are."""
    if len(sketches) < 3:
        return np.zeros((2, 0), int)
    squares = _squared_distances(sketches)
    np.fill_diagonal(squares, np.inf)
    detail = np.sum(sketches[:, 1:_GREY_WIDTH] ** 2, axis=1)
    rows = np.flatnonzero(squares.min(axis=1) < _MOST_SHARE**2 * detail)
    most = min(_MOST_COPIES, max(len(sketches) // 4, 1))
    nearest = np.sqrt(np.sort(squares[rows], axis=1)[:, : most + 1])
    of_detail = nearest[:, :-1] / np.sqrt(detail[rows, None])
    of_next = nearest[:, :-1] / np.maximum(nearest[:, 1:], 1e-15)
    ends_the_copies = np.maximum(of_detail, of_next) < _MOST_SHARE
    ends_the_copies &= of_detail * of_next < _MOST_PRODUCT_OF_SHARES
    reach = np.where(ends_the_copies, nearest[:, :-1], -1).max(axis=1)
    places, copies = np.nonzero(np.sqrt(squares[rows]) <= reach[:, None])
    return np.stack([rows[places], copies])


def _squared_distances(sketches: np.ndarray) -> np.ndarray:
    """Less the part that a blur explains, since resizing dims each wave by its fineness squared."""
    centred = sketches - sketches.mean(axis=0)
    lengths = np.sum(centred**2, axis=1)
    squares = lengths[:, None] + lengths - 2 * centred @ centred.T
    energies = sketches[:, :_GREY_WIDTH] ** 2
    sharpness, reach_of_blur = energies @ _FINENESS**2, 2 * energies @ _FINENESS**4 + 1e-30
    explained = (sharpness[:, None] - sharpness) ** 2 / (reach_of_blur[:, None] + reach_of_blur)
    return np.maximum(squares - explained, 0)
