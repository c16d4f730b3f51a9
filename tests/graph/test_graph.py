"""The one reading of a network: its layers, its activations' lines, and the bounds through it."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import robustlab
from flags.settings import NETWORKS
from graph.activations import ACTIVATIONS, Relu, elu
from graph.bounds import Bounds
from graph.reading import read_arrays, read_graph
from graph.region import Region
from graph.rules import _OFF_AT_INFERENCE
from graph.sweep import Sweep
from graph.tensors import Tensors
from threat.box import Box
from threat.norms import NORMS
from threat.threat import Threat

FUNCTIONS = [*ACTIVATIONS.values(), Relu(0.05), elu(0.4)]


def chain(*stack):
    def apply(x):
        for layer in stack:
            x = layer(x)
        return x

    return apply


def pools(x):
    inner = keras.Sequential(
        [
            layers.Conv2D(3, 3, padding="same", dilation_rate=2),
            layers.BatchNormalization(),
            layers.ReLU(),
        ]
    )
    return chain(
        layers.Rescaling(2.0, -1.0),
        layers.ZeroPadding2D(((1, 0), (0, 2))),
        layers.Conv2D(4, (3, 2), 2, "same", activation="relu"),
        layers.MaxPooling2D(3, 1, "same"),
        layers.Dropout(0.5),
        inner,
        layers.AveragePooling2D(2, padding="same"),
        layers.Dense(5),
        layers.LeakyReLU(0.1),
        layers.GlobalMaxPooling2D(),
    )(x)


def branches(x):
    x, twice = layers.Conv2D(4, 3, padding="same", activation="silu")(x), layers.Dense(4, "tanh")
    x = layers.Add()([x, layers.DepthwiseConv2D(3, padding="same")(x)]) + twice(twice(x))
    up = layers.Conv2DTranspose(2, 3, 2, "same", activation="sigmoid")(layers.MaxPooling2D()(x))
    x = layers.Concatenate()([layers.Cropping2D(((0, 0), (1, 0)))(x), up])
    return layers.GlobalAveragePooling2D()(layers.Conv2D(4, 2, groups=2, activation="gelu")(x))


def resampled(x):
    return chain(
        layers.Normalization(mean=[0.4, 0.6], variance=[0.1, 0.2]),
        layers.SeparableConv2D(3, 3, 2, depth_multiplier=2),
        layers.ELU(0.5),
        layers.PReLU(keras.initializers.RandomUniform(-1, 1, seed=0)),
        layers.Conv2DTranspose(2, (2, 3), (3, 1)),
        layers.Resizing(5, 9),
        layers.UpSampling2D(),
        layers.Conv2D(2, 3, 3),
        layers.Activation("softplus"),
    )(x)


def series(x):
    x = layers.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="leaky_relu")(x)
    x = layers.Subtract()([x, layers.DepthwiseConv1D(2, padding="same")(x)])
    x = chain(layers.MaxPooling1D(3, 2), layers.Conv1DTranspose(3, 4, 2, "same", activation="elu"))(
        x
    )
    ends = (
        layers.GlobalMaxPooling1D()(x),
        layers.GlobalAveragePooling1D()(layers.AveragePooling1D(2)(x)),
    )
    return layers.Concatenate()([layers.Average()(list(ends)), ends[0]])


def local(x):
    x = layers.Conv2D(6, 2, activation="relu")(x)
    x = layers.ReLU()(x + layers.Conv2D(6, 2, padding="same")(x))
    return layers.Conv2D(6, 1, activation="tanh")(x)


def mobile(x):
    x = layers.RandomContrast(0.3)(layers.RandomCrop(8, 7)(1 - x / 0.5) * np.float32([2, -1]))
    x = layers.ReLU(0.6)(layers.Conv2D(4, 3, activation="hard_swish")(-x))
    gate = layers.Conv2D(4, 1, activation="hard_sigmoid")(
        layers.GlobalAveragePooling2D(keepdims=True)(x)
    )
    return layers.Activation("relu6")(layers.Multiply()([x, gate]) * 9 - 0.3)


def made(body):
    keras.utils.set_random_seed(0)
    inputs, random = keras.Input((11, 2) if body is series else (8, 7, 2)), np.random.default_rng(0)
    model = keras.Model(inputs, layers.Dense(3)(layers.Flatten()(body(inputs))))
    for weight in model.weights:
        if weight.ndim == 1:
            low = 0.5 if "variance" in weight.name else -0.5
            weight.assign(random.uniform(low, 1, weight.shape))
    return model, random.random((6, *inputs.shape[1:]), np.float32)


@pytest.fixture(scope="module", params=[pools, branches, resampled, series, local, mobile])
def case(request):
    return made(request.param)


def test_the_graph_gives_the_models_outputs_and_gradients(case):
    model, x = case
    np.testing.assert_allclose(
        read_arrays(model, x.shape[1:]).run(x), model(x, training=False), atol=2e-5
    )
    with tf.GradientTape(persistent=True) as tape:
        both = read_graph(model, x.shape[1:]).run(tf.constant(x), Tensors), model(x, training=False)
    gradients = (tape.gradient(logits, model.trainable_weights) for logits in both)
    for ours, theirs in zip(*gradients, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(ours), theirs, atol=2e-4)


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.02), ("l2", 0.1)])
def test_bounds_hold_at_attacked_and_at_random_points(case, norm, radius):
    model, x = case
    graph, threat = read_arrays(model, x.shape[1:]), Threat(NORMS[norm], radius, Box.of((0, 1)))
    goals, random = np.vstack([np.eye(3), -np.eye(3)]), np.random.default_rng(1)
    for row in x[:2]:
        ball = threat.around(tf.repeat(row[None], 6, axis=0))
        with tf.GradientTape() as tape:
            tape.watch(ball.x)
            values = tf.reduce_sum(model(ball.x, training=False) * goals, axis=1)
        worst = ball.farthest(-tape.gradient(values, ball.x))
        others = ball.project(ball.x + np.float32(random.normal(size=ball.x.shape)))
        reached = np.min(graph.run(np.float64(np.vstack([worst, others]))) @ goals.T, axis=0)
        bounds = Bounds(graph, Region.around(row, threat))
        loose = bounds.by_intervals(goals)
        Sweep(graph).tighten(bounds)
        for layer in graph.activations:
            bounds.tighten(layer)
        tight = np.maximum(bounds.by_crown(goals), bounds.by_crown(goals, parallel=True))
        assert np.all(np.maximum(loose, tight) <= reached)
        assert np.mean(values - tight) < 4 * np.mean(values - reached)


@pytest.mark.parametrize("norm", NORMS)
def test_the_sweep_gives_the_second_layer_what_parallel_lines_do(norm):
    model, x = made(
        chain(layers.Conv2D(6, 2, activation="tanh"), layers.Conv2D(6, 2, 2, activation="tanh"))
    )
    graph, threat = read_arrays(model, x.shape[1:]), Threat(NORMS[norm], 0.1, Box.of(None))
    assert Sweep(graph).windows[graph.activations[1]] == (3, 3, 2)
    swept, carried = (Bounds(graph, Region.around(x[0], threat)) for _ in range(2))
    Sweep(graph).tighten(swept)
    for layer in graph.activations:
        carried.tighten(layer)
    np.testing.assert_allclose(
        *(b.of_input(graph.activations[1]) for b in (swept, carried)), atol=1e-4
    )


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_sweep_allows_for_its_own_float32(norm, monkeypatch):
    monkeypatch.setattr("graph.bounds.rounding_of", lambda *_: None)
    model, x = made(chain(layers.Conv2D(6, 2), layers.Conv2D(6, 2, 2, activation="tanh")))
    graph, threat = read_arrays(model, x.shape[1:]), Threat(NORMS[norm], 0.1, Box.of(None))
    swept, exact = (Bounds(graph, Region.around(x[0], threat)) for _ in range(2))
    Sweep(graph).tighten(swept)
    exact.tighten(layer := graph.activations[0])
    spare = np.subtract(swept.of_input(layer), exact.of_input(layer)) * [[-1], [1]]
    assert 0 <= spare.min() <= spare.max() < 1e-4


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_each_line_lies_on_its_side_of_keras_function_and_touches_it(function):
    random = np.random.default_rng(0)
    low = random.normal(0, 3, 400) * random.choice([0.01, 1, 10], 400)
    high = low + random.choice([0, 1e-3, 0.5, 4, 12], 400)
    slope, grid = random.uniform(-0.2, 1.2, 400), np.linspace(low, high, 2001)
    values = Tensors.activate(function, tf.constant(grid)).numpy()
    np.testing.assert_allclose(function(grid), values, atol=1e-7, rtol=1e-6)
    for sign in (1, -1):
        truth = np.min(sign * (function(grid) - slope * grid), axis=0)
        found = function.least(sign, slope, low, high)[0]
        assert np.all(found <= truth + 1e-12)
        assert np.all(found >= truth - 5e-3)
    everywhere = np.linspace(-30, 30, 60001)
    assert function(np.array([max(function.valley, -30)])) <= function(everywhere).min() + 1e-15


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_tensorflow_rounds_each_activation_by_less_than_is_allowed_for(function):
    z = np.float32(np.sinh(np.linspace(-5, 5, 20001)))
    error = np.abs(Tensors.activate(function, tf.constant(z)).numpy() - function(np.float64(z)))
    assert np.all(error <= 16 * 2.0**-24 * (1 + np.abs(z)))


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "ramps"])
def test_every_built_in_network_is_read(name):
    model, x = robustlab.build_network(name, (16, 16, 3), 4), np.full((1, 16, 16, 3), 0.3)
    np.testing.assert_allclose(read_arrays(model, x.shape[1:]).run(x), model(x), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda x: layers.Dense(3, "mish", name="soft")(x),
            r"soft \(Dense with the activation mish\)",
        ),
        (lambda x: layers.ReLU(threshold=1, name="late")(x), "late"),
        (lambda x: layers.Softmax(name="inner")(x), "inner"),
        (lambda x: 2 / x, "by a tensor"),
        (
            lambda x: keras.Sequential([keras.Input((3,), dtype="uint8"), layers.Dense(3)])(x),
            "casts its input to uint8",
        ),
        (
            lambda x: keras.Sequential([layers.Dropout(1e-4)])(x, training=True),
            "called with training",
        ),
        (lambda x: layers.Softmax()(x, mask=x), "called with mask"),
        (
            lambda x: type(
                "Own",
                (keras.Sequential,),
                {"__call__": lambda *a, **k: keras.Sequential.__call__(*a, **k)},
            )([layers.Dense(3)])(x),
            "code of its own",
        ),
        (lambda x: layers.LayerNormalization(name="norm")(x), "norm"),
        (lambda x: type("Own", (layers.Dense,), {})(3, name="own")(x), r"own \(Own\)"),
    ],
)
def test_what_cannot_be_certified_is_refused_by_name(make, cause):
    inputs = keras.Input((3,))
    with pytest.raises(robustlab.InputError, match=cause):
        robustlab.certify(
            keras.Model(inputs, layers.Dense(2)(make(inputs))), np.zeros((1, 3)), [0], 0.1
        )


@pytest.mark.parametrize("top", [layers.Flatten, lambda: layers.Reshape((1,)), layers.Identity])
def test_inputs_by_keyword_and_a_sigmoid_before_the_last_layer_are_read(top):
    inputs = keras.Input((3,))
    model = keras.Model(inputs, top()(layers.Dense(1, "sigmoid")(inputs=inputs)))
    model.set_weights([np.ones((3, 1)), np.zeros(1)])
    x = [[0.659 / 3] * 3, [2] * 3]  # The first logit is its own sigmoid.
    assert list(robustlab.certify(model, x, [1, 1], 0.3, bounds=None)) == [False, True]


@pytest.mark.parametrize("name", ["MobileNet", "MobileNetV2", "MobileNetV3Small"])
def test_a_mobilenet_is_read(name):
    options = {"alpha": 0.25 if name == "MobileNet" else 0.35, "weights": None, "classes": 3}
    model = getattr(keras.applications, name)((32, 32, 3), classifier_activation=None, **options)
    x = np.random.default_rng(0).random((8, 32, 32, 3), np.float32)
    for layer in model.layers:  # Else the signal dies out, and any reading gives 0.
        layer.momentum = 0.0
    model(x, training=True)
    expected = model(x[:2]).numpy()
    assert np.ptp(expected[:, 0]) > 1e-3
    np.testing.assert_allclose(read_arrays(model, x.shape[1:]).run(x[:2]), expected, atol=2e-3)


@pytest.mark.parametrize("name", _OFF_AT_INFERENCE.split())
def test_keras_turns_each_augmentation_off_at_inference(name):
    needs = {"RandomCrop": (4, 4), "RandomPosterization": (2,), "Solarization": (0.5, 0.5)}
    parameters = list(inspect.signature(getattr(layers, name)).parameters.values())
    required = [0.5 for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    x = np.random.default_rng(0).normal(0, 300, (2, 6, 6, 3)).astype(np.float32)
    x = x[:, 0] if name.endswith("1D") else x
    layer = getattr(layers, name)(*needs.get(name, required))
    np.testing.assert_array_equal(layer(x, training=False), x)
