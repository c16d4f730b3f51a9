"""timm's plain ResNets."""

import itertools
from typing import Any

from keras import layers

from models.networks.backbones.hub import Pretrained


def resnet(pretrained: Pretrained, x: Any) -> Any:
    """From normalised pixels to pooled features. The weights' names tell the blocks."""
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

    x = layers.ReLU()(unit(x, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage in range(1, 5):
        for i in itertools.count():
            if f"layer{stage}.{i}.conv1.weight" not in weights:
                break
            x = block(x, f"layer{stage}.{i}", 2 if stage > 1 and not i else 1)
    return layers.GlobalAveragePooling2D()(x)
