import keras
import numpy as np
import pytest
from keras import layers

import robustlab
from attacks.classifier import Classifier
from graph.maps import Arrays
from models.checked_graph import checked_graph
from models.networks.lipschitz.radius import LipschitzBound
from tests.helpers import dense_network, slow_but, tiny_batch
from threat.box import Box


def radii_of(network, x):
    return robustlab.predict(network, x).certified_radius.to_numpy()


def proved(network, x, y, epsilon, norm="l2", **threat):
    return robustlab.certify(network, x, y, epsilon, norm, certificate="lipschitz", **threat)


def test_a_linear_models_radius_is_its_distance_to_the_boundary():
    random = np.random.default_rng(0)
    kernel, x = np.float32(random.normal(size=(6, 3))), np.float32(random.normal(size=(50, 6)))
    logits, network = x.astype(float) @ kernel, dense_network([kernel, np.zeros(3)])
    y = logits.argmax(axis=1)

    def distances(rows):
        lengths = np.linalg.norm(kernel[rows, :, None] - kernel[rows, None], axis=0) + np.eye(3)
        return np.min((logits.max(1, keepdims=True) - logits) / lengths[y] + 9 * np.eye(3)[y], 1)

    exact, found = distances(slice(6)), radii_of(network, x)
    assert np.all(found < exact) and np.all(found > exact - 1e-3)
    held = {"bounds": None, "fixed_features": np.arange(6) >= 4}
    for norm, stretch in (("l2", 1), ("linf", 2)):
        is_proved = proved(network, x, y, 0.2, norm, **held)
        assert np.array_equal(is_proved, distances(slice(4)) > 0.2 * stretch) and is_proved.any()
    assert not proved(network, x, (y + 1) % 3, 0.0, bounds=None).any()


def test_a_tie_and_a_margin_that_rounding_could_undo_have_no_radius():
    tied = dense_network([np.array([[1.0, 1.0, -1.0]]), np.zeros(3)])
    assert radii_of(tied, np.array([[5.0], [-5.0]])).tolist() == [0, pytest.approx(5, abs=1e-2)]
    lossy = dense_network([np.array([[1.0, 0], [1, 0], [-1, 0]]), np.zeros(2)])
    radii = radii_of(lossy, np.array([[4096, 1e-3, 4096], [1, 1e-3, 1], [1, 2, 1]]))
    assert radii[0] == 0 < radii[1]


def test_a_model_that_the_graph_cannot_read_has_the_radius_0():
    network = keras.Sequential([keras.Input((3,)), layers.LayerNormalization(), layers.Dense(2)])
    assert not radii_of(network, np.eye(3)).any()


@pytest.mark.parametrize("shape", [(5,), (8, 8, 3)])
def test_one_pass_allows_for_the_rounding_of_two_and_for_little_more(shape):
    network, x = robustlab.build_network("lipschitz", shape, 3), tiny_batch(shape=shape)[0]
    checked = checked_graph(Classifier.of(network, x), x)
    bound = LipschitzBound.of(network, checked, Box.of((0, 1)), in_tf32=False)
    once = bound.exact.rounding_at(checked.graph.values(x.astype(float), Arrays))
    allowance = bound.run(network, x)[1].numpy()
    assert np.all((2 * once < allowance) & (allowance < 3 * once))


def shallow(x):
    return layers.Dense(3, "softmax")(layers.Flatten()(layers.Conv2D(1, 3, activation="tanh")(x)))


def residual(x):
    x = layers.Add()([x, layers.Conv2D(1, 3, padding="same", activation="gelu")(x)])
    return layers.Dense(3)(layers.Flatten()(layers.MaxPooling2D()(x)))


def ours(x):
    return robustlab.build_network("lipschitz", (4, 4, 1), 3)(x)


@pytest.mark.parametrize("build", slow_but([shallow, residual, ours], ours))
def test_the_strong_attack_never_beats_a_certified_radius(build, unchecked):
    keras.utils.set_random_seed(0)
    inputs, x = keras.Input((4, 4, 1)), np.random.default_rng(0).random((60, 4, 4, 1), np.float32)
    network = keras.Model(inputs, build(inputs))
    y, radii = np.argmax(network(x), axis=1), radii_of(network, x)
    epsilons = [*np.quantile(radii, [0.4, 0.9]).tolist(), 3 * radii.max().item()]
    report = robustlab.evaluate(network, x, y, norm="l2", epsilon=epsilons, save_adversarial=True)
    is_broken = np.array([np.argmax(network(z), axis=1) != y for z in report.adversarial])
    distances = np.linalg.norm((report.adversarial - x).reshape(3, 60, -1), axis=2)
    assert is_broken.any() and np.all((distances > radii)[is_broken])
    for row in report.results:
        assert row["robust_error"] <= row["certified_error"] <= np.mean(radii <= row["epsilon"])
