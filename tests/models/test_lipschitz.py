import keras
import numpy as np
import pytest
import tensorflow as tf

import robustlab
from attacks.layer_swaps import fast_layers
from graph.lipschitz import lipschitz_constants
from graph.reading import read_arrays
from models.networks.lipschitz.network import Stack, margin_constants
from models.networks.lipschitz.orthonormal import is_orthonormal, retracted, tangent
from tests.helpers import dense_network, sgd_gradient, tiny_batch


def singular_values(kernel):
    return np.linalg.svd(np.reshape(kernel, (-1, kernel.shape[-1])), compute_uv=False)


def network_for(shape, classes=4):
    keras.utils.set_random_seed(0)
    return robustlab.build_network("lipschitz", shape, classes)


@pytest.mark.parametrize("shape", [(5,), (37, 2), (10, 9, 1), (16, 16, 3)])
def test_the_constants_of_training_are_those_that_the_verifier_measures(shape):
    network = network_for(shape)
    graph, x = read_arrays(network, shape), tf.constant(tiny_batch(3, shape)[0])
    measured = lipschitz_constants(graph, np.ones(shape, bool))
    np.testing.assert_allclose(
        margin_constants(network, False, shape), measured.of_margins, atol=1e-2
    )
    assert all(type(layer).__module__.startswith("keras.") for layer in network.layers)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        plain = network(x)
        with fast_layers(network):
            fast = network(x)
    np.testing.assert_allclose(plain, graph.run(x.numpy().astype(float)), atol=1e-4)
    np.testing.assert_allclose(fast, plain, atol=1e-4)
    np.testing.assert_allclose(tape.gradient(fast, x), tape.gradient(plain, x), atol=1e-4)


@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (2, 2, 3, 5)])
def test_a_retraction_never_leaves_a_norm_above_1_and_mends_a_small_step(shape):
    random = np.random.default_rng(0)
    kernel, noise = (
        keras.initializers.Orthogonal(seed=0)(shape),
        np.float32(random.normal(size=shape)),
    )
    for size in (0.01, 0.3, 1, 100):
        assert singular_values(retracted(kernel + size * noise)).max() <= 1 + 1e-5
    turned = kernel + 0.01 * tangent(noise, kernel)
    np.testing.assert_allclose(singular_values(turned), 1, atol=2e-3)
    np.testing.assert_allclose(singular_values(retracted(turned)), 1, atol=1e-5)


@pytest.mark.parametrize("kind", ["ERM", "VAT", "TRADES", "IBP", "FastSSDRL"])
def test_any_method_trains_it_and_keeps_it_1_lipschitz(kind):
    method = getattr(robustlab, kind)(network_for((6,)))
    gradient, _ = sgd_gradient(method, *tiny_batch(shape=(6,)))
    kernels = list(filter(is_orthonormal, method.network.weights))
    assert len(kernels) == 3 and np.abs(gradient).max() > 1e-3
    assert max(singular_values(kernel.numpy()).max() for kernel in kernels) <= 1 + 1e-5


@pytest.mark.parametrize("by_intervals", [False, True])
def test_the_proved_objective_lies_above_what_an_ascent_finds(by_intervals):
    x, y = tiny_batch(shape=(6,))
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape) for shape in ((6, 9), 9, (9, 4), 4)]

    def loss(**options):
        network = dense_network(weights) if by_intervals else network_for((6,))
        method = robustlab.SSDRL(network, 2.0, steer=False, label_tolerance=0, augment=0, **options)
        return sgd_gradient(method, x, y)[1]["loss"]

    leashed = {"target_radius": 0.1, "leash": 2.0}
    proved = loss(**leashed, proved_phi=True, linf_radius=0.2 if by_intervals else None)
    assert (
        loss(ascent_steps=0, proved_phi=False)
        < loss(ascent_steps=8, proved_phi=False, **leashed)
        < proved
    )


@pytest.mark.slow
def test_a_proved_step_under_xla_is_the_eager_one():
    def gradient(**compiling):
        keras.utils.set_random_seed(0)
        stack = Stack((6, 6, 1)).patches(8, 3).shift().windows(8, 1).dense(6).with_head(4)
        method = robustlab.SSDRL(keras.Sequential([keras.Input((6, 6, 1)), *stack]), seed=0)
        return sgd_gradient(method, *tiny_batch(), **compiling)[0]

    np.testing.assert_allclose(gradient(jit_compile=True), gradient(), atol=1e-3)


def test_a_proved_phi_refuses_what_it_cannot_use():
    with pytest.raises(robustlab.InputError, match="needs the network lipschitz"):
        robustlab.DRL(robustlab.build_network("mlp", (3,), 2), proved_phi=True)
    with pytest.raises(robustlab.InputError, match="there is no ascent"):
        robustlab.DRL(network_for((3,)), ascent_steps=3, proved_phi=True)


@pytest.mark.parametrize("shape", [(5,), (16, 16, 3)])
def test_a_clone_is_the_same_kind_of_network(shape):
    network = robustlab.build_network("lipschitz", shape, 3)
    clone = keras.models.clone_model(network)
    for own, cloned in zip(network.trainable_weights, clone.trainable_weights, strict=True):
        cloned.assign(own)
    x = np.random.default_rng(0).random((4, *shape), np.float32)
    np.testing.assert_array_equal(clone(x), network(x))


def test_an_export_does_not_depend_on_its_devices_arithmetic(tmp_path, monkeypatch):
    method, x, radii = robustlab.ERM(network_for((5,))), np.eye(5, dtype=np.float32), []
    for has_gpu in (False, True):
        monkeypatch.setattr("models.devices.has_gpu", lambda answer=has_gpu: answer)
        monkeypatch.setattr(
            tf.config.experimental, "tensor_float_32_execution_enabled", lambda: True
        )
        method.export(tmp_path / str(has_gpu))
        loaded = tf.saved_model.load(tmp_path / str(has_gpu))
        radii.append(loaded.serve(x)["certified_radius"])
    assert np.all(radii[0] > 0)
    np.testing.assert_array_equal(*radii)
