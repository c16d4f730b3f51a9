import numpy as np
import pytest
import tensorflow as tf
from scipy import optimize, special

from losses.phi_bound import phi_bound


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("leash", [None, 0.7])
def test_any_grid_lies_above_the_supremum_and_a_fine_one_meets_it(seed, leash):
    random = np.random.default_rng(seed)
    logits, columns, gamma = random.normal(0, 4, (5, 4)), random.normal(0, 2, (4, 3)), 0.3 * 2**seed
    constants = np.linalg.norm(columns[:, None] - columns, axis=2)
    t = np.linspace(0, leash or 2 * constants.max() / gamma, 20_001)[:, None, None, None]
    losses = special.logsumexp(logits[:, None] - logits[:, :, None] + t * constants, axis=-1)
    supremum = np.max(losses - gamma * t[..., 0] ** 2 / 2, axis=0)
    for cells in (1, 4, 400):
        phi, distances = phi_bound(logits, constants, gamma, leash, cells)
        assert np.all(phi >= supremum - 1e-6)
        assert np.all(distances <= (leash or np.inf) + 1e-6)
    np.testing.assert_allclose(phi, supremum, atol=1e-2)


def test_for_two_classes_and_a_linear_model_it_is_phi():
    random = np.random.default_rng(0)
    kernel, x, gamma = random.normal(size=(5, 2)), random.normal(size=5), 2.0

    def negative(z):
        return special.log_softmax(z @ kernel)[0] + gamma / 2 * np.sum((z - x) ** 2)

    best = min(optimize.minimize(negative, x + random.normal(0, 2, 5)).fun for _ in range(8))
    constants = np.linalg.norm(kernel @ [1, -1]) * (1 - np.eye(2))
    phi, _ = phi_bound(x[None] @ kernel, constants, gamma, cells=500)
    assert phi[0, 0].numpy() == pytest.approx(-best, abs=1e-4)


def test_huge_logits_and_distances_give_finite_values_and_gradients():
    logits = tf.constant([[900.0, -900.0, 0.0]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        phi, _ = phi_bound(logits, 50 * (1 - np.eye(3)), 1e-3)
    assert np.isfinite(phi).all() and np.isfinite(tape.gradient(phi, logits)).all()
    assert np.all(phi >= -tf.nn.log_softmax(logits))
