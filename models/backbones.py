"""timm's pretrained ResNets from the Hugging Face hub, as stock Keras layers.

keras-hub would read more families, but it does not import beside Keras 3.16.
"""

import functools
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from core.errors import InputError
from core.extras import import_extra
from models.own_network import HEAD

PHOTO_SHAPE = (160, 160, 3)
"""What a folder's images are read at. A backbone sees little in smaller ones."""

_LEAST_SIDE = 128
_HARMLESS_ARGUMENTS = {"num_classes", "drop_rate", "drop_path_rate", "drop_block_rate"}
_FAMILY = re.compile(r"(wide_)?resnet(18|34|50|101|152)(_2)?")


class Pretrained(NamedTuple):
    """Weights under PyTorch's names, and the mean and deviation of the pixels that they expect."""

    weights: dict[str, np.ndarray]
    mean: list[float]
    deviation: list[float]
    revision: str = ""


@functools.cache
def download(name: str) -> Pretrained:
    """`name` may end in @revision. Only JSON and safetensors are read, so nothing is run."""
    config = json.loads((file := _fetch(name, "config.json")).read_bytes())
    revision = file.parent.name  # The hub's cache has a folder for each commit.
    if changes := config.get("model_args", {}).keys() - _HARMLESS_ARGUMENTS:
        raise InputError(
            f"{name} changes its layers with model_args ({', '.join(sorted(changes))}), which "
            "robustlab does not build. Save it as a .keras file."
        )
    if not _FAMILY.fullmatch(architecture := config.get("architecture", "not from timm")):
        raise InputError(
            f"{name} is {architecture}. robustlab reads timm's plain ResNets, such as "
            "hf://timm/resnet18.a1_in1k and hf://timm/resnet50.a1_in1k. Save any other backbone "
            "as a .keras file."
        )
    load = import_extra("safetensors.numpy", "backbones", name).load_file
    pixels = config["pretrained_cfg"]
    weights = load(_fetch(f"{name.partition('@')[0]}@{revision}", "model.safetensors"))
    return Pretrained(weights, pixels["mean"], pixels["std"], revision)


def backbone_network(
    name: str, shape: tuple[int, ...], classes: int, front: list[keras.Layer]
) -> keras.Model:
    """From inputs, which `front` brings to pixels in [0, 1], to the logits of a zero head."""
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise InputError(f"{name} takes grey or RGB images, and the inputs have the shape {shape}.")
    zoom = max(_LEAST_SIDE / math.sqrt(shape[0] * shape[1]), 1)
    size = round(zoom * shape[0]), round(zoom * shape[1])
    body = resnet(download(name), (*size, shape[2]))
    head = layers.Dense(classes, kernel_initializer="zeros", name=HEAD)
    enlarging = [layers.Resizing(*size)] * (zoom > 1)
    return keras.Sequential([keras.Input(shape), *front, *enlarging, body, head], name="network")


def resnet(pretrained: Pretrained, shape: tuple[int, ...]) -> keras.Model:
    """From pixels in [0, 1] to pooled features. The weights' names tell the blocks."""
    weights = pretrained.weights

    def unit(x: Any, convolution: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        size, padding = len(kernel), "same"
        if stride > 1:  # Keras would pad one side only.
            x, padding = layers.ZeroPadding2D(size // 2)(x), "valid"
        first = layers.Conv2D(
            kernel.shape[3], size, stride, padding, use_bias=False, kernel_initializer="zeros"
        )
        x = (second := layers.BatchNormalization(epsilon=1e-5, momentum=0.9))(first(x))
        first.set_weights([kernel])
        parts = "weight", "bias", "running_mean", "running_var"
        second.set_weights([weights[f"{norm}.{part}"] for part in parts])
        return x

    def block(x: Any, name: str, stride: int) -> Any:
        depth, y = 3 if f"{name}.conv3.weight" in weights else 2, x
        for i in range(1, depth + 1):
            y = unit(y, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == depth - 1 else 1)
            y = layers.ReLU()(y) if i < depth else y
        if f"{name}.downsample.0.weight" in weights:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return layers.ReLU()(layers.Add()([x, y]))

    pixels = keras.Input(shape)
    x = layers.Concatenate()([pixels] * 3) if shape[2] == 1 else pixels
    x = layers.Normalization(mean=pretrained.mean, variance=[s**2 for s in pretrained.deviation])(x)
    x = layers.ReLU()(unit(x, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage in range(1, 5):
        for i in itertools.count():
            if f"layer{stage}.{i}.conv1.weight" not in weights:
                break
            x = block(x, f"layer{stage}.{i}", 2 if stage > 1 and not i else 1)
    return keras.Model(pixels, layers.GlobalAveragePooling2D()(x), name="backbone")


def _fetch(name: str, file: str) -> Path:
    hub = import_extra("huggingface_hub", "backbones", name)
    repository, _, revision = name.partition("://")[2].partition("@")
    try:
        return Path(hub.hf_hub_download(repository, file, revision=revision or None))
    except hub.errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on its page at the hub, and set HF_TOKEN."
        ) from None
    except Exception as error:  # The hub's client raises its own kinds, httpx's and the OS's.
        raise InputError(
            f"Cannot get {file} of {name} ({type(error).__name__}). Check the name, and that this "
            "machine reaches the Hugging Face hub."
        ) from None
