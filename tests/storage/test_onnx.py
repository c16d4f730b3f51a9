import keras
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import robustlab
from storage.opening import open_model
from tests.helpers import ROOT

FOLDER = ROOT / "tests/fixtures/onnx"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))


@pytest.mark.parametrize("name", ["dense", "convolutional", "residual", "residual_dynamo"])
def test_an_export_gives_pytorchs_outputs_in_stock_layers_that_can_be_proved(name):
    model, x = open_model(FOLDER / f"{name}.onnx").model, ANSWERS["x"]
    np.testing.assert_allclose(model(x), ANSWERS[name], atol=1e-5)
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    assert robustlab.certify(model, x, ANSWERS[name].argmax(1), 1e-5, seconds=0).all()


@pytest.mark.usefixtures("unchecked", "without_theory")
def test_a_file_gets_the_figures_of_its_keras_twin():
    weights = [numpy_helper.to_array(t) for t in onnx.load(FOLDER / "dense.onnx").graph.initializer]
    layers = keras.layers
    twin = keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            layers.Permute((3, 1, 2)),
            layers.Flatten(),
            layers.Dense(6, "relu"),
            layers.Dense(3),
        ]
    )
    twin.set_weights([array.T for array in weights])
    x = np.random.default_rng(0).random((60, 12, 12, 3), np.float32)
    ours, theirs = (
        robustlab.evaluate(model, x, np.argmax(twin(x), 1), epsilon=0.1, certify=True).results[0]
        for model in (FOLDER / "dense.onnx", twin)
    )
    assert 0 < ours["robust_error"] == theirs["robust_error"] == ours["certified_error"] < 1
    answers = robustlab.predict(FOLDER / "dense.onnx", x).prediction.astype(int)
    np.testing.assert_array_equal(answers, np.argmax(twin(x), 1))


def test_a_graph_with_channels_last_and_any_batch_is_read_too(tmp_path):
    kernel = np.random.default_rng(0).normal(size=(2, 3, 5, 5)).astype(np.float32)
    nodes = [
        helper.make_node("Transpose", ["x"], ["first"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["first", "kernel"], ["map"]),
        helper.make_node("Flatten", ["map"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(n, 1, s) for n, s in (("x", ["n", 5, 5, 3]), ("y", ["n", 2]))
    )
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(kernel, "kernel")])
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "m.onnx")
    images = ANSWERS["x"][:, :5, :5]
    expected = np.einsum("nhwc,kchw->nk", images, kernel)
    np.testing.assert_allclose(open_model(tmp_path / "m.onnx").model(images), expected, atol=1e-4)


def test_what_cannot_be_read_is_refused_by_name(tmp_path, monkeypatch):
    with pytest.raises(robustlab.InputError, match=r"has the operator (Abs|Softsign), which"):
        open_model(FOLDER / "unknown.onnx")
    (tmp_path / "cut.onnx").write_bytes((FOLDER / "dense.onnx").read_bytes()[:500])
    with pytest.raises(robustlab.InputError, match="is damaged"):
        open_model(tmp_path / "cut.onnx")
    from storage.onnx.operators import OPERATORS

    monkeypatch.setitem(OPERATORS, "Relu", OPERATORS["Tanh"])
    with pytest.raises(robustlab.InputError, match="differs from ONNX Runtime"):
        open_model(FOLDER / "dense.onnx")


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_an_activation_is_read_only_with_the_attributes_that_keras_has(tmp_path, approximate):
    graph = helper.make_graph(
        [helper.make_node("Gelu", ["x"], ["y"], approximate=approximate)],
        "gelu",
        *([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2])] for name in "xy"),
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    onnx.save(model, file := tmp_path / "gelu.onnx")
    if approximate == "tanh":
        with pytest.raises(robustlab.InputError, match="Gelu with a value of its own"):
            open_model(file)
    else:
        np.testing.assert_allclose(open_model(file).model(np.ones((1, 2))), 0.841345, atol=1e-6)
