"""Each ONNX operator as stock Keras layers. Its inputs are `Tensor`s, or arrays for constants."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers

from graph.convolutions import padding_of
from storage.onnx.tensors import Tensor, Unreadable

Attributes = dict[str, Any]
_BY_SPATIAL_AXES: dict[str, dict[int, type]] = {
    "Conv": {1: layers.Conv1D, 2: layers.Conv2D},
    "Pad": {1: layers.ZeroPadding1D, 2: layers.ZeroPadding2D},
    "MaxPool": {1: layers.MaxPooling1D, 2: layers.MaxPooling2D},
    "AveragePool": {1: layers.AveragePooling1D, 2: layers.AveragePooling2D},
    "Mean": {1: layers.GlobalAveragePooling1D, 2: layers.GlobalAveragePooling2D},
}


def _gemm(given: Attributes, x: Tensor, kernel: Any, bias: Any = None) -> Tensor:
    if isinstance(kernel, Tensor) or isinstance(bias, Tensor) or not isinstance(x, Tensor):
        raise Unreadable("whose second factor is not a constant")
    if given.get("transA") or x.places.size != x.shape[-1] or kernel.ndim != 2:
        raise Unreadable("on more than one vector for each example")
    kernel = given.get("alpha", 1) * (kernel.T if given.get("transB") else kernel)
    weights = [kernel[np.argsort(x.places.ravel())]]
    if bias is not None:
        weights.append(given.get("beta", 1) * np.broadcast_to(bias, (1, kernel.shape[1]))[0])
    flat = x.keras if len(x.keras.shape) == 2 else layers.Flatten()(x.keras)
    y = _filled(layers.Dense(kernel.shape[1], use_bias=bias is not None), flat, weights)
    return Tensor(y, np.arange(kernel.shape[1]).reshape(*x.places.shape[:-1], -1))


def _conv(given: Attributes, x: Tensor, kernel: np.ndarray, bias: Any = None) -> Tensor:
    size = kernel.shape[2:]
    strides, dilations = (given.get(name, [1] * len(size)) for name in ("strides", "dilations"))
    reach = [(side - 1) * rate + 1 for side, rate in zip(size, dilations, strict=True)]
    inputs, padding = _padded(given, x, reach, strides)
    layer = _kind("Conv", x)(
        len(kernel),
        size,
        strides,
        padding,
        dilation_rate=dilations,
        groups=given.get("group", 1),
        use_bias=bias is not None,
    )
    weights = [np.moveaxis(kernel, (0, 1), (-1, -2)), *([] if bias is None else [bias])]
    return Tensor.channels_last(_filled(layer, inputs, weights))


def _pool(name: str, given: Attributes, x: Tensor) -> Tensor:
    size = given["kernel_shape"]
    strides = given.get("strides", [1] * len(size))
    if given.get("ceil_mode") or set(given.get("dilations", [1])) != {1}:
        raise Unreadable("with ceil_mode or dilations")
    counts_zeros = bool(given.get("count_include_pad"))
    takes_zeros = x.is_nonnegative if name == "MaxPool" else counts_zeros
    inputs, padding = _padded(given, x, size, strides, takes_zeros, not counts_zeros)
    return Tensor.channels_last(_kind(name, x)(size, strides, padding)(inputs), x.is_nonnegative)


def _padded(
    given: Attributes,
    x: Tensor,
    size: Any,
    strides: Any,
    takes_zeros: bool = True,
    takes_same: bool = True,
) -> tuple[Any, str]:
    """The layer's inputs, and its own padding."""
    same = [padding_of("same", *axis) for axis in zip(x.shape[2:], size, strides, strict=True)]
    pads = np.reshape(given.get("pads", [0] * 2 * len(size)), (2, -1)).T
    if given.get("auto_pad", b"").startswith(b"SAME"):
        pads = np.array(same)[:, :: 1 if given["auto_pad"] == b"SAME_UPPER" else -1]
    if not pads.any():
        return x.with_channels_last(), "valid"
    if takes_same and np.array_equal(pads, same):
        return x.with_channels_last(), "same"
    if not takes_zeros:
        raise Unreadable("with a padding that Keras does not have")
    return _with_zeros(x, pads), "valid"


def _pad(given: Attributes, x: Tensor, pads: Any = None, value: Any = None) -> Tensor:
    margins = np.reshape(given.get("pads", pads), (2, -1)).T
    has_zeros = given.get("mode", b"constant") == b"constant" and not given.get("value", value)
    if not has_zeros or margins[:2].any() or margins.min() < 0:
        raise Unreadable("other than of zeros around an image")
    return Tensor.channels_last(_with_zeros(x, margins[2:]), x.is_nonnegative)


def _with_zeros(x: Tensor, margins: np.ndarray) -> Any:
    return _kind("Pad", x)(margins.squeeze().tolist())(x.with_channels_last())


def _mean(given: Attributes, x: Tensor, axes: Any = None) -> Tensor:
    spatial = list(range(2, len(x.shape)))
    axes = given.get("axes", spatial if axes is None else axes)
    if sorted(np.mod(axes, len(x.shape))) != spatial:
        raise Unreadable("other than over a whole image")
    y = Tensor.plain(_kind("Mean", x)()(x.with_channels_last()))
    return y.moved(y.places.reshape(1, -1, *[1] * len(spatial))) if given.get("keepdims", 1) else y


def _batch_norm(given: Attributes, x: Tensor, *weights: np.ndarray) -> Tensor:
    layer = layers.BatchNormalization(epsilon=given.get("epsilon", 1e-5))
    return Tensor.channels_last(_filled(layer, x.with_channels_last(), weights))


def _arithmetic(name: str, given: Attributes, a: Any, b: Any) -> Tensor:
    if isinstance(a, Tensor) and isinstance(b, Tensor) and name != "Div":
        merge = {"Add": layers.Add, "Sub": layers.Subtract, "Mul": layers.Multiply}[name]()
        if a.keras.shape == b.keras.shape and np.array_equal(a.places, b.places):
            return Tensor(merge([a.keras, b.keras]), a.places)
        if len(a.shape) != len(b.shape):
            raise Unreadable("of tensors that differ in rank")
        return Tensor.channels_last(merge([a.with_channels_last(), b.with_channels_last()]))
    if name == "Div" and isinstance(b, Tensor):
        raise Unreadable("by a tensor")
    x, constant = (a, a.spread(b)) if isinstance(a, Tensor) else (b, b.spread(a))
    scale, offset = np.ones(()), np.zeros(())
    if name in ("Mul", "Div"):
        scale = constant if name == "Mul" else 1 / constant
    elif name == "Sub" and x is b:
        scale, offset = -scale, constant
    else:
        offset = constant if name == "Add" else -constant
    return Tensor(layers.Rescaling(scale.tolist(), offset.tolist())(x.keras), x.places)


def _concat(given: Attributes, *parts: Tensor) -> Tensor:
    axis = given["axis"] % len(parts[0].shape) if isinstance(parts[0], Tensor) else 0
    if not axis or not all(isinstance(part, Tensor) for part in parts):
        raise Unreadable("of a constant, or along the batch")
    layer = layers.Concatenate(-1 if axis == 1 else axis - 1)
    return Tensor.channels_last(layer([part.with_channels_last() for part in parts]))


def _clip(given: Attributes, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = given.get("min", low), given.get("max", high)
    if low is None or low != 0:
        raise Unreadable("whose lower limit is not 0")
    return Tensor(layers.ReLU(None if high is None else float(high))(x.keras), x.places, True)


def _prelu(given: Attributes, x: Tensor, slopes: np.ndarray) -> Tensor:
    every = np.broadcast_to(x.spread(slopes), x.keras.shape[1:])
    return Tensor(_filled(layers.PReLU(), x.keras, [every]), x.places)


def _softmax(name: str, given: Attributes, x: Tensor) -> Tensor:
    if len(x.shape) != 2:
        raise Unreadable("other than over the classes")
    return Tensor.plain(layers.Activation(name)(x.arranged(x.places)))


def _entrywise(layer_for: Callable[[Attributes], Any]) -> Callable[..., Tensor]:
    return lambda given, x: Tensor(layer_for(given)(x.keras), x.places)


def _activation(name: str, **usual: Any) -> Callable[..., Tensor]:
    """Keras has it only with the `usual` attributes."""

    def layer_for(given: Attributes) -> layers.Activation:
        for key, value in given.items():
            if value != usual.get(key):
                raise Unreadable(f"with a value of its own for {key}")
        return layers.Activation(name)

    return _entrywise(layer_for)


def _kind(name: str, x: Tensor) -> type:
    if len(x.shape) - 2 not in _BY_SPATIAL_AXES[name]:
        raise Unreadable("on anything but a series or an image")
    return _BY_SPATIAL_AXES[name][len(x.shape) - 2]


def _filled(layer: Any, x: Any, weights: Any) -> Any:
    y = layer(x)
    layer.set_weights(weights)
    return y


MOVING = "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"
"""These only move entries, so ONNX's own arithmetic is run on a tensor's `places`."""

OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Gemm": _gemm,
    "MatMul": _gemm,
    "Conv": _conv,
    "MaxPool": functools.partial(_pool, "MaxPool"),
    "AveragePool": functools.partial(_pool, "AveragePool"),
    "GlobalAveragePool": _mean,
    "ReduceMean": _mean,
    "Pad": _pad,
    "BatchNormalization": _batch_norm,
    **{name: functools.partial(_arithmetic, name) for name in ("Add", "Sub", "Mul", "Div")},
    "Concat": _concat,
    "Relu": lambda given, x: Tensor(layers.ReLU()(x.keras), x.places, True),
    "LeakyRelu": _entrywise(lambda given: layers.LeakyReLU(given.get("alpha", 0.01))),
    "Elu": _entrywise(lambda given: layers.ELU(given.get("alpha", 1.0))),
    "Neg": _entrywise(lambda given: layers.Rescaling(-1.0)),
    "PRelu": _prelu,
    "Clip": _clip,
    **{name: _activation(name.lower()) for name in ("Sigmoid", "Tanh", "Softplus")},
    "Selu": _activation("selu", alpha=np.float32(1.6732632), gamma=np.float32(1.050701)),
    "Gelu": _activation("gelu", approximate=b"none"),
    "HardSwish": _activation("hard_swish"),
    "Softmax": functools.partial(_softmax, "softmax"),
    "LogSoftmax": functools.partial(_softmax, "log_softmax"),
    "Identity": lambda given, x: x,
    "Dropout": lambda given, x, *rate: x,
}
