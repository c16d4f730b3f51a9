import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from graph.lipschitz import lipschitz_constants
from graph.maps import Arrays, Convolution, Mix
from graph.operator_norms import norm_of_sizes, operator_norm
from graph.reading import read_arrays
from tests.helpers import dense_network


def exact_norm(how, scales):
    return np.linalg.norm(how.forward(np.diag(scales), Arrays), 2)


def constants_of(network, is_free=None):
    shape = network.input_shape[1:]
    is_free = np.ones(shape, bool) if is_free is None else is_free
    return lipschitz_constants(read_arrays(network, shape), is_free)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("is_affordable", [True, False])
def test_a_convolutions_norm_lies_above_its_matrixs(seed, is_affordable, monkeypatch):
    monkeypatch.setattr("graph.operator_norms._MOST_FOURIER_PRODUCTS", 2**29 * is_affordable)
    random = np.random.default_rng(seed)
    size, strides, padding = (
        random.integers(1, 5, 2),
        random.integers(1, 4, 2),
        random.integers(0, 3, (2, 2)),
    )
    kernel = random.normal(seed % 2, 1, (*size, 2, 3))
    how = Convolution(kernel, (8, 9, 2), tuple(strides), tuple(map(tuple, padding)))
    scales = np.tile(random.random(2), 72)
    exact = exact_norm(how, scales)
    assert exact <= operator_norm(how, scales) <= (1.5 if is_affordable else 4) * exact
    sizes = Convolution(abs(kernel), how.shape, how.strides, how.padding)
    assert exact_norm(sizes, np.ones(144)) <= norm_of_sizes(how)


def test_it_is_exact_for_a_matrix_and_for_windows_that_do_not_overlap():
    random = np.random.default_rng(0)
    windows = Convolution(random.normal(size=(2, 2, 3, 5)), (4, 4, 3), (2, 2), ((0, 0), (0, 0)))
    for how, scales in (
        (Mix(random.normal(size=(48, 7))), random.random(48)),
        (Mix(random.normal(size=(4, 6)), 3, 4), np.ones(48)),
        (windows, np.ones(48)),
    ):
        assert 0 <= operator_norm(how, scales) / exact_norm(how, scales) - 1 < 1e-8


def test_a_dense_networks_constants_are_products_of_singular_values_over_the_free_rows():
    random = np.random.default_rng(0)
    weights = [np.float32(random.normal(size=s)) for s in ((6, 8), 8, (8, 5), 5, (5, 3), 3)]
    first, _, second, _, head, _ = (weight.astype(float) for weight in weights)
    is_free = np.arange(6) < 2
    body = np.linalg.norm(first[is_free], 2) * np.linalg.norm(second, 2)
    expected = body * np.linalg.norm(head[:, :, None] - head[:, None], axis=0)
    found = constants_of(dense_network(weights), is_free).of_margins
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def merged(kind):
    def call(x):
        return kind([x, x])

    return call


# With the input at which each is steepest, and that slope.
STEEP = {
    "rescaling": (layers.Rescaling(-3.0), 0, 3),
    "batch norm": (
        layers.BatchNormalization(moving_variance_initializer="zeros", epsilon=0.04),
        0,
        5,
    ),
    "add": (merged(layers.Add()), 0, 2),
    "upsampling": (layers.UpSampling2D(2), 0, 2),
    "overlapping max pool": (layers.MaxPooling2D(2, 1), 0, 2),
    "max pool": (layers.MaxPooling2D(2), 0, 1),
    "average pool": (layers.AveragePooling2D(2), 0, 0.5),
    "silu": (layers.Activation("silu"), 2.4, 1.0998),
    "gelu": (layers.Activation("gelu"), 2**0.5, 1.1289),
    "relu6": (layers.Activation("relu6"), 1, 1),
    "prelu": (layers.PReLU(keras.initializers.Constant(-2.0)), -1, 2),
    "sigmoid": (layers.Activation("sigmoid"), 0, 0.25),
}


@pytest.mark.parametrize("name", STEEP)
def test_no_layer_is_taken_for_less_steep_than_it_is(name):
    layer, level, slope = STEEP[name]
    x = keras.Input((4, 4, 1))
    body = keras.Model(x, layers.Flatten()(layer(x)))
    point = tf.constant(
        level + 1e-3 * np.outer([0, 1, 0, 0], [0, 1, 0, 0])[None, ..., None], "float32"
    )
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(point)
        outputs = body(point)
    jacobian = tape.jacobian(outputs, point, experimental_use_pfor=False).numpy().reshape(-1, 16)
    assert np.linalg.norm(jacobian, 2) == pytest.approx(slope, rel=2e-3)

    head = layers.Dense(2)
    network = keras.Model(x, head(layers.ReLU()(body.output)))
    length = np.linalg.norm(head.kernel.numpy() @ [1, -1])
    assert constants_of(network).of_margins[0, 1] / length == pytest.approx(slope, rel=2e-3)


def test_a_product_of_two_tensors_has_no_constant():
    x = keras.Input((3,))
    assert constants_of(keras.Model(x, layers.Dense(2)(layers.Multiply()([x, x])))) is None


@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_the_allowance_covers_what_float32_does(offset):
    random = np.random.default_rng(0)
    weights = [random.normal(size=s) for s in ((300, 40), 40, (40, 40), 40, (40, 3), 3)]
    weights[1] += offset
    network, x = (
        dense_network(weights, activation="silu"),
        np.float32(random.normal(0, 9, (200, 300))),
    )
    values, constants = (
        read_arrays(network, (300,)).values(x.astype(float), Arrays),
        constants_of(network),
    )
    errors = network(x).numpy() - values[-1]
    allowed = constants.rounding_at(values)[:, None, None] * constants.shares
    assert errors.any() and np.all(np.abs(errors[:, :, None] - errors[:, None]) <= allowed)
    at_zero = constants.rounding_at(read_arrays(network, (300,)).values(np.zeros(300), Arrays))
    assert np.all(
        constants.rounding_at(values)
        < at_zero + constants.rounding_slope * np.linalg.norm(x, axis=1)
    )


def test_each_pair_of_classes_gets_the_allowance_of_a_network_with_only_that_pair():
    random = np.random.default_rng(0)
    body = [random.normal(size=shape) for shape in ((300, 40), 40)]
    head, x = random.normal(size=(40, 4)), random.normal(size=(5, 300))
    head[:, 1] = head[:, 0] + 0.9 * random.normal(size=40)

    def allowance(classes):
        network = dense_network([*body, head[:, classes], np.zeros(len(classes))])
        constants, values = constants_of(network), read_arrays(network, (300,)).values(x, Arrays)
        return constants.rounding_at(values)[:, None, None] * constants.shares

    together = allowance([0, 1, 2, 3])
    for first, second in ((0, 1), (0, 2), (2, 3)):
        alone = allowance([first, second])[:, 0, 1]
        assert np.all(
            (alone <= together[:, first, second]) & (together[:, first, second] < 1.2 * alone)
        )
    assert np.all(together[:, 0, 1] < 0.7 * together.max(axis=(1, 2)))
