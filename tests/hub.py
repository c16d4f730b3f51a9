"""A tiny DINOv2 and a tiny ResNet with random weights, laid out as the hub's client caches them."""

import json

import numpy as np
from safetensors.numpy import save_file

DINOV2, RESNET = "hf://facebook/dinov2-small", "hf://timm/tiny"
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
WIDTH, HEADS = 12, 2


def publish(cache, name, revision, config, weights):
    """Also moves the main branch to this revision."""
    home = cache / f"models--{name.removeprefix('hf://').replace('/', '--')}"
    (snapshot := home / "snapshots" / revision).mkdir(parents=True)
    (home / "refs").mkdir(exist_ok=True)
    (home / "refs/main").write_text(revision)
    (snapshot / "config.json").write_text(json.dumps(config))
    scaling = {"image_mean": MEAN, "image_std": DEVIATION}
    (snapshot / "preprocessor_config.json").write_text(json.dumps(scaling))
    save_file({k: np.float32(w) for k, w in weights.items()}, snapshot / "model.safetensors")


def tiny_dinov2(seed=0):
    random, block = np.random.default_rng(seed), "encoder.layer.0"
    shapes = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14)}
    for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
        shapes[f"{block}.attention.{part}"] = WIDTH, WIDTH
    shapes |= {f"{block}.mlp.fc1": (20, WIDTH), f"{block}.mlp.fc2": (WIDTH, 20)}
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    for name in ("layernorm", f"{block}.norm1", f"{block}.norm2"):
        weights[f"{name}.weight"], weights[f"{name}.bias"] = random.uniform(0.5, 1, (2, WIDTH))
    for i in (1, 2):
        weights[f"{block}.layer_scale{i}.lambda1"] = random.uniform(0.5, 1, WIDTH)
    weights["embeddings.cls_token"] = random.normal(0, 1, (1, 1, WIDTH))
    weights["embeddings.position_embeddings"] = random.normal(0, 0.3, (1, 101, WIDTH))
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "num_attention_heads": HEADS}
    config |= {"num_hidden_layers": 1, "patch_size": 14, "layer_norm_eps": 1e-6}
    return config | {"hidden_act": "gelu"}, weights


def tiny_resnet():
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
    return {"architecture": "resnet18", "pretrained_cfg": {"mean": MEAN, "std": DEVIATION}}, weights
