"""A backbone at the size that suits it, and the head on top."""

import math

import keras
from keras import layers

from core.errors import InputError
from data.sources import Expected
from models.networks.backbones import hub
from models.networks.backbones.dinov2 import dinov2
from models.networks.backbones.resnet import resnet
from models.networks.own import HEAD

# At some other sides, such as 112, its resized table of positions aliases and the error doubles.
_SIDES_OF_DINOV2 = 140, 224
_LEAST_SIDE_OF_A_RESNET, _PHOTO_FOR_A_RESNET = 128, (160, 160, 3)


def photos_for(name: str) -> Expected:
    """How to read image files for it. The name decides, so that a dry run fetches nothing."""
    is_dinov2 = "dino" in name.lower()
    return (
        Expected(largest_side=_SIDES_OF_DINOV2[-1]) if is_dinov2 else Expected(_PHOTO_FOR_A_RESNET)
    )


def backbone_network(
    name: str, shape: tuple[int, ...], classes: int, front: list[keras.Layer]
) -> keras.Model:
    """From inputs, which `front` brings to pixels in [0, 1], to the logits of a zero head."""
    head = layers.Dense(classes, kernel_initializer="zeros", name=HEAD)
    stack = [keras.Input(shape), *front, *backbone_layers(name, shape), head]
    return keras.Sequential(stack, name="network")


def backbone_layers(name: str, shape: tuple[int, ...]) -> list[keras.Layer]:
    """Any resizing, and then the backbone."""
    check_shape(name, shape)
    pretrained, side = hub.download(name), math.sqrt(shape[0] * shape[1])
    if pretrained.is_dinov2:
        size = (min(_SIDES_OF_DINOV2, key=lambda one: abs(one - side)),) * 2
        resizing = layers.Resizing(*size, "bicubic", antialias=max(shape[:2]) > size[0])
    else:
        zoom = max(_LEAST_SIDE_OF_A_RESNET / side, 1)
        size = round(zoom * shape[0]), round(zoom * shape[1])
        resizing = layers.Resizing(*size)
    return [*[resizing] * (size != shape[:2]), backbone(pretrained, (*size, shape[2]))]


def backbone(pretrained: hub.Pretrained, shape: tuple[int, ...]) -> keras.Model:
    """From pixels in [0, 1] to features."""
    pixels = keras.Input(shape)
    x = layers.Concatenate()([pixels] * 3) if shape[2] == 1 else pixels
    x = layers.Normalization(mean=pretrained.mean, variance=[s**2 for s in pretrained.deviation])(x)
    try:
        features = (dinov2 if pretrained.is_dinov2 else resnet)(pretrained, x)
    except KeyError as missing:
        raise InputError(
            f"The backbone's files lack {missing}, so it is no plain DINOv2 or ResNet. Save it as "
            "a .keras file."
        ) from None
    return keras.Model(pixels, features, name="backbone")


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise InputError(f"{name} takes grey or RGB images, and the inputs have the shape {shape}.")
