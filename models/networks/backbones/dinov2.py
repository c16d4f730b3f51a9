"""DINOv2 (Oquab et al., 2023), a vision transformer, of any width and depth."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from core.errors import InputError
from models.networks.backbones.hub import Pretrained

_SHARPNESS = -0.75  # Of PyTorch's bicubic kernel. TensorFlow's has -0.5.
_GELU_BY_TANH = "gelu_new"
_ACTIVATIONS = {name: name for name in ("gelu", "relu", "silu", "swish")}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), _GELU_BY_TANH)


def dinov2(pretrained: Pretrained, x: Any) -> Any:
    """From normalised, square images to the class token beside the mean of the patches' tokens."""
    config = pretrained.config
    weights = {name.removeprefix("dinov2."): w for name, w in pretrained.weights.items()}
    width, heads, patch = (config[k] for k in ("hidden_size", "num_attention_heads", "patch_size"))

    def affine(name: str) -> list[np.ndarray]:
        kernel = weights[f"{name}.weight"].T
        return [kernel, weights.get(f"{name}.bias", np.zeros(kernel.shape[-1], np.float32))]

    def norm(x: Any, name: str) -> Any:
        return _filled(layers.LayerNormalization(epsilon=config["layer_norm_eps"]), affine(name), x)

    def dense(x: Any, values: list[np.ndarray], activation: str | None = None) -> Any:
        layer = layers.Dense(len(values[1]), activation, kernel_initializer="zeros")
        return _filled(layer, values, x)

    def attention(x: Any, name: str, scale: np.ndarray) -> Any:
        parts = (
            w for part in ("query", "key", "value") for w in affine(f"{name}.attention.{part}")
        )
        kernel, bias = (scale * w for w in affine(f"{name}.output.dense"))
        values = [w.reshape(*w.shape[:-1], heads, -1) for w in parts]
        layer = layers.MultiHeadAttention(heads, width // heads, kernel_initializer="zeros")
        return _filled(layer, [*values, kernel.reshape(heads, -1, width), bias], x, x)

    def mlp(x: Any, name: str, scale: np.ndarray) -> Any:
        if not config.get("use_swiglu_ffn"):
            activation = _activation(config.get("hidden_act", "gelu"))
            if activation == _GELU_BY_TANH:
                hidden = ops.gelu(dense(x, affine(f"{name}.fc1")), approximate=True)
            else:
                hidden = dense(x, affine(f"{name}.fc1"), activation)
            return dense(hidden, [scale * w for w in affine(f"{name}.fc2")])
        gate, value = zip(*(np.split(w, 2, -1) for w in affine(f"{name}.weights_in")), strict=True)
        hidden = layers.Multiply()([dense(x, [*gate], "silu"), dense(x, [*value])])
        return dense(hidden, [scale * w for w in affine(f"{name}.weights_out")])

    kernel, bias = affine("embeddings.patch_embeddings.projection")
    projection = layers.Conv2D(width, patch, patch, kernel_initializer="zeros")
    x = _filled(projection, [kernel.swapaxes(0, 1), bias], x)
    side = x.shape[1]
    x = layers.ZeroPadding1D((1, 0))(
        layers.Reshape((side**2, width))(x)
    )  # The class token's place.
    x = layers.Rescaling(1.0, _embeddings(weights, side))(x)
    for name in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"])):
        for i, (branch, part) in enumerate([(attention, "attention"), (mlp, "mlp")], 1):
            scale = weights[f"{name}.layer_scale{i}.lambda1"]
            x = layers.Add()([x, branch(norm(x, f"{name}.norm{i}"), f"{name}.{part}", scale)])
    x = norm(x, "layernorm")
    token, patches = layers.Cropping1D((0, side**2))(x), layers.Cropping1D((1, 0))(x)
    return layers.Concatenate()([layers.Flatten()(token), layers.GlobalAveragePooling1D()(patches)])


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise InputError(
            f"This DINOv2 has the activation {name}, and robustlab builds "
            f"{', '.join(_ACTIVATIONS)}. Save it as a .keras file."
        )
    return _ACTIVATIONS[name]


def _filled(layer: layers.Layer, values: list[np.ndarray], *inputs: Any) -> Any:
    outputs = layer(*inputs)
    layer.set_weights(values)
    return outputs


def _embeddings(weights: dict[str, np.ndarray], side: int) -> np.ndarray:
    """The class token, and the table of positions resized to `side` patches each way."""
    first, table = np.split(weights["embeddings.position_embeddings"][0], [1])
    resize = _bicubic(own := math.isqrt(len(table)), side)
    table = np.einsum("ai,bj,ijd->abd", resize, resize, table.reshape(own, own, -1), optimize=True)
    rows = first + weights["embeddings.cls_token"][0], table.reshape(side**2, -1)
    return np.concatenate(rows, dtype=np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """Keys' (1981) interpolation as a matrix, with the edges repeated."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    a, d = _SHARPNESS, np.abs(places - taps)
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", shares, np.eye(old)[taps.clip(0, old - 1)])
