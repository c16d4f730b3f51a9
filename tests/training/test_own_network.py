import json

import keras
import numpy as np
import pytest
from keras import layers

import robustlab
from models.networks.own import adapt_network, pixel_scaling
from tests.helpers import flat, weights_of
from training.plan import make_plan
from training.request import RunRequest
from training.student.assembly import make_network

QUICK = {"steps": 4, "batch_size": 8, "validation_labels": 0, "report": False}
X = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)


def functional(*stack, shape=(8, 8, 3)):
    values = inputs = keras.Input(shape)
    for layer in stack:
        values = layer(values)
    return keras.Model(inputs, values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: functional(layers.Flatten(), layers.Dense(2, "softmax")),
        lambda: functional(layers.Flatten(), layers.Dense(2), layers.Softmax()),
        lambda: keras.Sequential(
            [
                keras.Input((8, 8, 3)),
                layers.Flatten(),
                layers.Dense(2),
                layers.Activation("softmax"),
            ]
        ),
        lambda: functional(
            layers.Rescaling(2), functional(layers.Flatten(), layers.Dense(2), layers.Softmax())
        ),
        lambda: functional(layers.Flatten(), layers.Dense(1, "sigmoid")),
    ],
)
def test_a_final_softmax_or_sigmoid_becomes_logits(make, tmp_path):
    model = make()
    expected = model(X).numpy()
    adapt_network(model, (8, 8, 3), 2, [], new_head=False).save(tmp_path / "adapted.keras")
    logits = keras.saving.load_model(tmp_path / "adapted.keras")(X)
    np.testing.assert_allclose(keras.ops.softmax(logits)[:, -1], expected[:, -1], atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "module"),
    [
        ("signed", "mobilenet_v2"),
        ("torch", "densenet"),
        ("caffe", "resnet50"),
        ("bytes", "efficientnet"),
    ],
)
def test_pixel_scales_are_those_of_keras_applications(scale, module):
    expected = getattr(keras.applications, module).preprocess_input(255 * X)
    np.testing.assert_allclose(
        keras.Sequential(pixel_scaling(scale, (8, 8, 3)))(X), expected, atol=1e-4
    )


def test_hardening_starts_from_the_weights_and_keeps_frozen_layers(
    trained, digits, digits_file, tmp_path
):
    own = keras.models.clone_model(trained)
    own.set_weights(trained.get_weights())
    own.layers[1].trainable, own.layers[2].activation = False, keras.activations.softmax
    own.save(tmp_path / "own.keras")
    flags = {
        "method": "drl",
        "network": tmp_path / "own.keras",
        "dataset": digits_file,
        "input_space": "signed",
        **QUICK,
    }
    plan = make_plan(RunRequest.of(**flags))
    np.testing.assert_allclose(
        make_network(plan)(plan.inputs(plan.split.test)), trained(digits[2]), atol=1e-4
    )
    hardened = keras.saving.load_model(
        robustlab.train(out=tmp_path / "run", **flags) / "model.keras"
    ).get_weights()
    np.testing.assert_array_equal(hardened[0], trained.get_weights()[0])
    assert 0 < np.abs(hardened[2] - trained.get_weights()[2]).max() < 0.01


def test_a_backbone_gets_a_head_first_and_keeps_its_statistics(digits_file, tmp_path):
    keras.utils.set_random_seed(0)
    stack = (
        layers.Conv2D(16, 7, 7),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Reshape((1, 1, 64)),
    )
    backbone = functional(*stack, shape=(14, 14, 1))
    backbone.save(tmp_path / "backbone.keras")
    run = robustlab.train(
        method="fast_ssdrl",
        network=tmp_path / "backbone.keras",
        pixel_scale="signed",
        shift=0,
        dataset=digits_file,
        out=tmp_path / "run",
        **QUICK,
    )
    body = keras.saving.load_model(run / "model.keras").get_layer("own_network")
    assert json.loads((run / "result.json").read_text())["clean_error"] < 0.4
    np.testing.assert_array_equal(
        flat(body.non_trainable_weights), flat(backbone.non_trainable_weights)
    )
    assert 0 < np.abs(flat(body.trainable_weights) - flat(backbone.trainable_weights)).max() < 1e-3


def test_a_keras_application_loses_its_top(tmp_path):
    model = keras.applications.MobileNet((32, 32, 3), 0.25, weights=None, classes=7)
    assert adapt_network(model, (32, 32, 3), 3, [], new_head=True).output_shape == (None, 3)


def test_init_from_goes_on_from_a_finished_run(digits_file, tmp_path):
    first = robustlab.train(
        method="erm",
        dataset=digits_file,
        labels=50,
        seed=3,
        input_space="zca",
        out=tmp_path / "first",
        **QUICK,
    )
    second = robustlab.train(
        init_from=first, method="drl", learning_rate=1e-6, out=tmp_path / "second"
    )
    results = [json.loads((run / "result.json").read_text()) for run in (first, second)]
    assert results[0]["split_hash"] == results[1]["split_hash"]
    assert 0 < np.abs(weights_of(second) - weights_of(first)).max() < 1e-4
    with pytest.raises(robustlab.InputError, match="not a finished run"):
        robustlab.train(init_from=tmp_path)


def test_a_network_that_does_not_fit_the_inputs(digits_file, tmp_path):
    functional(layers.Flatten(), layers.Dense(10)).save(tmp_path / "own.keras")
    with pytest.raises(robustlab.InputError, match=r"takes inputs of shape \(8, 8, 3\)"):
        robustlab.train(network=tmp_path / "own.keras", dataset=digits_file, out=tmp_path / "run")
