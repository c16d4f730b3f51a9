import keras
import numpy as np
import pytest
import tensorflow as tf

from models.base.optimizers import Muon, orthogonalized
from tests.helpers import flat


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_muon_steps_along_the_polar_factor(shape):
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    inner = left.T @ orthogonalized(tf.constant(gradient)).numpy() @ right.T
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-4)
    assert np.all(np.abs(np.diag(inner) - 1) < 0.36)

    hidden, last = keras.Variable(np.zeros(shape, "f")), keras.Variable(np.zeros(shape, "f"))
    Muon(0.01).apply([tf.constant(gradient)] * 2, [hidden, last])
    assert np.corrcoef(flat([hidden]), -flat([left @ right]))[0, 1] > 0.95
    np.testing.assert_allclose(last, -0.01 * np.sign(gradient), atol=1e-4)


def test_a_gradient_of_low_rank_is_not_blown_up():
    random = np.random.default_rng(0)
    for shape in ((600, 96), (32, 200)):
        gradient = random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1]))
        values = np.linalg.svd(orthogonalized(tf.constant(gradient, tf.float32)), compute_uv=False)
        assert np.all(np.abs(values[:2] - 1) < 0.36)
        assert values[2] < 0.01
