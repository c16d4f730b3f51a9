import json

import keras
import numpy as np
import pytest
from scipy import signal

import robustlab
from models import backbones
from storage.formats import read_json
from training.plan import make_plan
from training.request import RunRequest


@pytest.fixture
def tiny_resnet(monkeypatch):
    """Random weights under timm's names, in place of a download."""
    random, weights = np.random.default_rng(0), {}
    for name, norm, shape in (
        ("conv1", "bn1", (8, 3, 7, 7)),
        ("layer2.0.conv1", "layer2.0.bn1", (48, 8, 3, 3)),
        ("layer2.0.conv2", "layer2.0.bn2", (48, 48, 3, 3)),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", (48, 8, 1, 1)),
    ):
        weights[f"{name}.weight"] = random.normal(0, 0.2, shape)
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1, shape[0])
    pretrained = backbones.Pretrained(weights, [0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
    monkeypatch.setattr(backbones, "download", lambda name: pretrained)
    monkeypatch.setattr(backbones, "_LEAST_SIDE", 20)
    return pretrained


def test_a_resnet_is_computed_by_pytorchs_rules(tiny_resnet):
    def unit(x, name, norm, stride):
        kernel = tiny_resnet.weights[f"{name}.weight"]

        def of(part):
            return tiny_resnet.weights[f"{norm}.{part}"][:, None, None]

        x = np.pad(x, [(0, 0), *[(kernel.shape[2] // 2,) * 2] * 2])
        x = np.concatenate([signal.correlate(x, one, "valid") for one in kernel])
        x = (x[:, ::stride, ::stride] - of("running_mean")) / np.sqrt(of("running_var") + 1e-5)
        return x * of("weight") + of("bias")

    image = np.random.default_rng(1).random((16, 16, 3))
    x = np.maximum(
        unit(
            ((image - tiny_resnet.mean) / tiny_resnet.deviation).transpose(2, 0, 1),
            "conv1",
            "bn1",
            2,
        ),
        0,
    )
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    x = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max(
        axis=(3, 4)
    )
    y = unit(
        np.maximum(unit(x, "layer2.0.conv1", "layer2.0.bn1", 2), 0),
        "layer2.0.conv2",
        "layer2.0.bn2",
        1,
    )
    expected = np.maximum(y + unit(x, "layer2.0.downsample.0", "layer2.0.downsample.1", 2), 0).mean(
        axis=(1, 2)
    )
    np.testing.assert_allclose(
        backbones.resnet(tiny_resnet, image.shape)(image[None])[0], expected, rtol=1e-3, atol=1e-3
    )


def test_a_frozen_backbone_stands_alone_and_teaches_a_student(
    tiny_resnet, digits, digits_file, tmp_path
):
    flags = {"dataset": digits_file, "labels": 200, "report": False}
    run = robustlab.train(network="hf://timm/tiny", steps=2, out=tmp_path / "big", **flags)
    model, result = keras.saving.load_model(run / "model.keras"), read_json(run / "result.json")
    assert result["clean_error"] == np.mean(np.argmax(model(digits[2]), axis=1) != digits[3]) < 0.6
    assert read_json(run / "revisions.json")["hf://timm/tiny"] == tiny_resnet.revision
    kernel = model.get_layer("backbone").get_weights()[0]
    np.testing.assert_allclose(
        kernel, tiny_resnet.weights["conv1.weight"].transpose(2, 3, 1, 0), rtol=1e-6
    )

    student = robustlab.train(
        teacher=run, network="linear", steps=30, out=tmp_path / "small", **flags
    )
    plan = make_plan(RunRequest.of(teacher=run, **flags))
    answers = np.argmax(model(plan.inputs(plan.split.unlabeled)), axis=1)
    np.testing.assert_array_equal(np.load(student / "teacher_labels.npy"), answers)
    assert read_json(student / "result.json")["teacher_labels"] == 200


def test_a_backbone_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vit_base_patch16_224"}))
    monkeypatch.setattr(backbones, "_fetch", lambda name, file: tmp_path / file)
    with pytest.raises(robustlab.InputError, match="is vit_base_patch16_224"):
        backbones.download("hf://timm/vit")
    (tmp_path / "config.json").write_text(
        '{"architecture": "resnet18", "model_args": {"act_layer": 1}}'
    )
    with pytest.raises(robustlab.InputError, match=r"model_args \(act_layer\)"):
        backbones.download("hf://timm/other")
    with pytest.raises(robustlab.InputError, match="must look like"):
        RunRequest.of(network="hf://resnet18")
