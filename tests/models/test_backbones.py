import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import signal, special

import robustlab
from models.networks.backbones import dinov2
from models.networks.backbones.hub import download
from models.networks.backbones.network import backbone, backbone_layers
from tests import hub
from training.request import RunRequest


def test_a_resnet_is_computed_by_pytorchs_rules():
    tiny_resnet = download(hub.RESNET)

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
        backbone(tiny_resnet, image.shape)(image[None])[0], expected, rtol=1e-3, atol=1e-3
    )


def test_dinov2_is_computed_by_its_equations():
    w, block = (pretrained := download(hub.DINOV2)).weights, "encoder.layer.0"

    def linear(x, name):
        return x @ w[f"{name}.weight"].reshape(len(w[f"{name}.bias"]), -1).T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    image = np.random.default_rng(0).random((140, 140, 3))
    pixels = ((image - hub.MEAN) / hub.DEVIATION).reshape(10, 14, 10, 14, 3)
    x = linear(
        pixels.transpose(0, 2, 4, 1, 3).reshape(100, -1), "embeddings.patch_embeddings.projection"
    )
    x = np.concatenate([w["embeddings.cls_token"][0], x]) + w["embeddings.position_embeddings"][0]
    parts = (
        np.split(
            linear(norm(x, f"{block}.norm1"), f"{block}.attention.attention.{part}"), hub.HEADS, 1
        )
        for part in ("query", "key", "value")
    )
    heads = [
        special.softmax(q @ k.T / q.shape[1] ** 0.5, 1) @ v for q, k, v in zip(*parts, strict=True)
    ]
    x += (
        linear(np.hstack(heads), f"{block}.attention.output.dense")
        * w[f"{block}.layer_scale1.lambda1"]
    )
    hidden = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
    x += (
        linear(hidden * special.ndtr(hidden), f"{block}.mlp.fc2")
        * w[f"{block}.layer_scale2.lambda1"]
    )
    x = norm(x, "layernorm")
    found = backbone(pretrained, image.shape)(image[None])[0]
    np.testing.assert_allclose(found, [*x[0], *x[1:].mean(axis=0)], atol=1e-4)


def test_positions_are_resized_as_pytorch_does():
    """The figures are those of torch.nn.functional.interpolate, in the mode bicubic."""
    squares = np.arange(5) ** 2
    np.testing.assert_allclose(dinov2._bicubic(5, 3) @ squares, [0.148149, 4, 14.074071], atol=1e-5)
    expected = [-0.078717, 0.265307, 1.682217, 4, 7.046647, 12.463553, 16.551027]
    np.testing.assert_allclose(dinov2._bicubic(5, 7) @ squares, expected, atol=1e-5)


@pytest.mark.parametrize(("shape", "side"), [((32, 32, 1), 140), ((300, 400, 3), 224)])
def test_dinov2_sees_any_image_at_one_of_its_two_sides(shape, side):
    resizing, body = backbone_layers(hub.DINOV2, shape)
    assert body.input_shape == (None, side, side, shape[2])
    assert resizing.antialias == (shape[0] > side)
    assert keras.Sequential([resizing, body])(np.ones((1, *shape))).shape == (1, 2 * hub.WIDTH)


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("vit", {"architecture": "vit_base_patch16_224"}, "is vit_base_patch16_224"),
        ("registers", {"model_type": "dinov2_with_registers"}, "is dinov2_with_registers"),
        ("odd", {"architecture": "resnet18", "model_args": {"act": 1}}, r"model_args \(act\)"),
    ],
)
def test_a_backbone_that_cannot_be_read_is_named(hub_cache, name, config, words):
    hub.publish(hub_cache, f"hf://other/{name}", "c" * 40, config, {})
    with pytest.raises(robustlab.InputError, match=words):
        download(f"hf://other/{name}")


def test_a_wrong_name_is_named():
    with pytest.raises(robustlab.InputError, match="must look like"):
        RunRequest.of(network="hf://resnet18")
    with pytest.raises(robustlab.InputError, match=r"Cannot get config\.json of hf://no/such"):
        download("hf://no/such")


def test_a_checkpoint_without_query_biases_or_with_another_activation(hub_cache):
    config, weights = hub.tiny_dinov2()
    idle = [name for name in weights if re.search(r"(query|key|value)\.bias", name)]
    zeroed = weights | {name: 0 * weights[name] for name in idle}
    hub.publish(hub_cache, "hf://zeroed/dino", "3" * 40, config, zeroed)
    lacking = {name: weights[name] for name in weights if name not in idle}
    hub.publish(
        hub_cache, "hf://lacking/dino", "4" * 40, config | {"hidden_act": "gelu_new"}, lacking
    )
    x = np.random.default_rng(0).random((1, 28, 28, 3))
    exact, by_tanh = (
        backbone(download(f"hf://{n}/dino"), x.shape[1:])(x) for n in ("zeroed", "lacking")
    )
    assert 0 < np.abs(exact - by_tanh).max() < 2e-3
    with pytest.raises(robustlab.InputError, match="the activation odd"):
        backbone(download(hub.DINOV2)._replace(config=config | {"hidden_act": "odd"}), x.shape[1:])


def test_a_commit_is_held_once_and_a_damaged_cache_is_named(hub_cache, monkeypatch):
    assert download(hub.DINOV2) is download(f"{hub.DINOV2}@{'a' * 40}")
    hub.publish(hub_cache, "hf://cut/dino", "5" * 40, *hub.tiny_dinov2())
    (file,) = hub_cache.glob("models--cut--dino/snapshots/*/model.safetensors")
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(robustlab.InputError, match=r"cut off or damaged.*Delete"):
        download("hf://cut/dino")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: (file / "x").mkdir())
    with pytest.raises(robustlab.InputError, match=r"hub's cache.*Not a directory"):
        download("hf://nowhere/dino")


@pytest.mark.parametrize("shape", [(9, 12, 3), (300, 300, 1)])
def test_an_export_with_a_bicubic_resize_converts_to_litert(shape, tmp_path):
    head = [keras.layers.Flatten(), keras.layers.Dense(2)]
    network = keras.Sequential([keras.Input(shape), backbone_layers(hub.DINOV2, shape)[0], *head])
    robustlab.ERM(network).export(tmp_path)
    converted = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path), ["serving_default"]
    ).convert()
    x = np.random.default_rng(0).random((2, *shape), np.float32)
    served = tf.lite.Interpreter(model_content=converted).get_signature_runner()(inputs=x)
    np.testing.assert_allclose(served["logits"], network(x), atol=1e-3)
