import json

import h5py
import numpy as np
import pytest

from core.errors import InputError
from storage.opening import open_model


def layer(kind, name, source=None, call=0, **config):
    nodes = [[[source, call, 0, {}]]] if source else []
    return {
        "class_name": kind,
        "name": name,
        "config": {"name": name, **config},
        "inbound_nodes": nodes,
    }


def graph(name, *layers):
    start = layer("InputLayer", f"{name}_in", batch_input_shape=[None, 1, 1, 2], dtype="float32")
    ends = {"input_layers": [[start["name"], 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"name": name, "layers": [start, *layers], **ends}


def saved(path, function):
    operator = layer("TFOpLambda", "op", function=function)
    operator["inbound_nodes"] = [["model_in", 0, 0, {"y": 4.0, "name": None}]]
    inner = layer(
        "DepthwiseConv2D", "each", "base_in", kernel_size=[1, 1], groups=1, use_bias=False
    )
    base = layer("Functional", "base", "op") | {"config": graph("base", inner)}
    config = graph("model", operator, base, layer("Flatten", "flat", "base", call=1))
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = "2.12.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
        (weights := file.create_group("model_weights")).attrs["layer_names"] = ["base"]
        weights.create_group("base").attrs["weight_names"] = ["kernel"]
        weights["base/kernel"] = np.float32([2, 3]).reshape(1, 1, 2, 1)
    return path


def test_an_operator_a_nested_model_and_a_depthwise_layer_load(tmp_path):
    before = (path := saved(tmp_path / "old.h5", "math.truediv")).read_bytes()
    np.testing.assert_allclose(open_model(path).model(np.ones((1, 1, 1, 2))), [[0.5, 0.75]])
    assert path.read_bytes() == before


def test_what_cannot_be_mended_names_keras_2(tmp_path):
    with pytest.raises(InputError, match=r"Keras 2 saved it.*tf_keras"):
        open_model(saved(tmp_path / "old.h5", "math.pow"))
