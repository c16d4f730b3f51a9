import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from data.augment import Augmentation, distorted


@pytest.mark.parametrize("shape", [(7,), (20, 3), (8, 8, 1), (8, 8, 3)])
def test_distortions_grow_from_nothing_with_their_strength(shape):
    x = tf.random.stateless_uniform((5, *shape), (0, 0))

    def change(strength):
        random = np.random.default_rng(0)

        def noise(kind, size):
            return tf.constant(random.uniform(-1, 1, (5, *size)), tf.float32)

        return np.abs(distorted(x, strength, 0.25, noise) - x).mean()

    assert change(0) < 1e-6 < change(0.3) < change(1)


def test_shifts_and_flips_match_numpy():
    images = np.random.default_rng(0).random((2, 5, 7, 3), np.float32)
    dice = tf.constant([[0.0, 0.99, 0.9], [0.5, 0.5, 0.1]])
    found = Augmentation(shift=2, flip=True)(tf.constant(images), dice)
    np.testing.assert_array_equal(
        found[0], np.pad(images[0], [(2, 0), (0, 2), (0, 0)], "edge")[:5, 2:]
    )
    np.testing.assert_array_equal(found[1], images[1, :, ::-1])


def test_a_warp_is_scipys_affine_transform():
    random = np.random.default_rng(0)
    image, dice = random.random((9, 9)), random.uniform(-1, 1, (2, 3))
    matrix = np.eye(2) + 0.3 * dice[:, :2]
    offset = 4 + 4 * 0.3 * dice[:, 2] - matrix @ [4, 4]
    expected = ndimage.affine_transform(image, matrix, offset, order=1, mode="nearest")
    found = Augmentation(warp=0.3)(
        np.float32(image)[None, ..., None], np.float32(dice + 1).reshape(1, 6) / 2
    )
    np.testing.assert_allclose(found[0, ..., 0], expected, atol=1e-5)
