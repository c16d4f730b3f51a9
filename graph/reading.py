"""Reads a Keras model into a graph, as it runs at inference."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from graph.activations import ACTIVATIONS
from graph.builder import Builder, NotCertifiable, Unsupported, Value
from graph.nodes import Graph, Linear
from graph.rules import OPERATIONS, OPERATORS, RULES, arithmetic, unchanged

_CAPPED = "relu6", "hard_sigmoid"
_SQUASHINGS = "softmax", "log_softmax", "sigmoid"
_OWN_ACTIVATIONS = {
    keras.activations.get(name): name for name in (*ACTIVATIONS, *_CAPPED, *_SQUASHINGS)
}


@dataclasses.dataclass(frozen=True)
class _Squashed:
    """A value before a softmax or sigmoid. If nothing follows, it holds the logits."""

    value: Value
    name: str
    layer: keras.Operation


def read_graph(
    network: keras.Model | None,
    shape: tuple[int, ...],
    dtype: str = "float32",
    moments: Iterable[Any] = (),
) -> Graph:
    """Its weights are tensors, and it gives a logit for each class: two for a single output.

    `moments` holds a batch's mean and variance for each call of a trainable batch norm, in order.
    Without them the moving ones are used.
    """
    if network is None:
        raise NotCertifiable("A SavedModel does not show its layers. Pass the .keras file.")
    build = Builder(tuple(shape), dtype, moments)
    end = _read(build, network, build.input)
    if not isinstance(end, Value | _Squashed):
        raise NotCertifiable("The model must give one tensor with a score for each class.")
    end, squashing = (end, None) if isinstance(end, Value) else (end.value, end.name)
    if end.size == 1 or end.node != len(build.nodes) - 1 or not isinstance(build.nodes[-1], Linear):
        to_logits = np.array([[0.0, 1.0]]) if end.size == 1 else np.eye(end.size)
        build.mix(end.reshaped([end.size]), 0, to_logits, terms=0)
    return Graph(tuple(build.nodes), squashing, tuple(build.kernel_inputs))


def read_arrays(network: keras.Model | None, shape: tuple[int, ...]) -> Graph:
    """With float64 NumPy weights, for proofs. It can go to a process that has no TensorFlow."""

    def as_arrays(node: Any) -> Any:
        if not isinstance(node, Linear):
            return node
        how = dataclasses.replace(node.map, weights=node.map.weights.numpy())
        return dataclasses.replace(node, map=how, bias=tf.get_static_value(node.bias))

    graph = read_graph(network, shape, "float64")
    return dataclasses.replace(graph, nodes=tuple(map(as_arrays, graph.nodes)))


def is_linear(network: keras.Model | None, shape: Any = None) -> bool:
    """Whether, by its layers, the network's logits are an affine function of its input."""
    shape = shape or getattr(network, "input_shape", (None, None))[1:]
    try:
        return None not in shape and not read_graph(network, shape).activations
    except NotCertifiable:
        return False


def _read(build: Builder, part: Any, *inputs: Any, **options: Any) -> Any:
    inputs = inputs or (options.pop("inputs", None),)
    try:
        _check_call(part, inputs, options)
        if type(part).call is keras.Sequential.call:
            return functools.reduce(lambda x, layer: _read(build, layer, x), part.layers, inputs[0])
        if hasattr(part, "_run_through_graph") and type(part).call.__module__.startswith("keras."):
            # Keras has no public walk over a functional model's nodes.
            reader = functools.partial(functools.partial, _read, build)
            outputs = keras.tree.flatten(part._run_through_graph(inputs[0], reader))
            return outputs[0] if len(outputs) == 1 else outputs
        if type(part) is keras.layers.SpectralNormalization:  # It changes the kernel in training.
            return _read(build, part.layer, *inputs)
        return _read_layer(build, part, inputs)
    except Unsupported as objection:
        raise _refusal(part, str(objection)) from None


def _check_call(part: Any, inputs: Any, options: dict[str, Any]) -> None:
    """What changes a layer's work, and yet may leave a sample's outputs as they are."""
    if not type(part).__call__.__module__.startswith("keras.") or "call" in vars(part):
        raise Unsupported("with code of its own")
    for name, value in options.items():
        if any(one is not None and one is not False for one in keras.tree.flatten(value)):
            raise Unsupported(f"that is called with {name}")
    if isinstance(part, keras.Layer) and any(one not in (None, False) for one in inputs[1:]):
        raise Unsupported("that is called with further arguments")
    for tensor in getattr(part, "inputs", None) or ():
        if tensor.dtype not in ("float32", "float64"):
            raise Unsupported(f"that casts its input to {tensor.dtype}")


def _read_layer(build: Builder, layer: Any, inputs: Any) -> Any:
    kind, (x, *_) = type(layer), inputs
    if kind.__module__.startswith("keras.src.ops") and kind.__name__ in OPERATORS:
        sides = (_unsquashed(build, v) if isinstance(v, _Squashed) else v for v in inputs)
        return arithmetic(build, kind.__name__, *sides)
    if kind.__module__.startswith("keras.src.ops") and kind.__name__ in OPERATIONS:
        plain = [
            [_unsquashed(build, v) for v in part] if isinstance(part, list) and part is x else part
            for part in inputs
        ]
        plain = [_unsquashed(build, v) if isinstance(v, _Squashed) else v for v in plain]
        return OPERATIONS[kind.__name__](build, layer, *plain)
    if kind not in RULES or not all(
        isinstance(v, Value | _Squashed) for v in keras.tree.flatten(x)
    ):
        raise Unsupported("")
    if getattr(layer, "data_format", "channels_last") != "channels_last":
        raise Unsupported("with channels first")
    if isinstance(x, _Squashed) and RULES[kind] is unchanged and not _has_activation(layer):
        shape = layer.compute_output_shape((None, *x.value.shape))[1:]
        return dataclasses.replace(x, value=x.value.reshaped(shape))
    x = keras.tree.map_structure(functools.partial(_unsquashed, build), x)
    if hasattr(layer, "kernel"):
        build.kernel_inputs.append((id(layer), x.node))
    result = RULES[kind](build, layer, x)
    if isinstance(x, Value):
        result = result.reshaped(layer.compute_output_shape((None, *x.shape))[1:])
    return _activated(build, layer, result)


def _has_activation(layer: Any) -> bool:
    function = getattr(layer, "activation", keras.activations.linear)
    return function is not keras.activations.linear or type(layer) is keras.layers.Softmax


def _activated(build: Builder, layer: Any, x: Value) -> Value | _Squashed:
    if not _has_activation(layer):
        return x
    function = getattr(layer, "activation", None)
    name = "softmax" if type(layer) is keras.layers.Softmax else _OWN_ACTIVATIONS.get(function)
    if name is None:
        label = getattr(function, "__name__", type(function).__name__)
        raise Unsupported(f"with the activation {label}")
    if name == "hard_sigmoid":
        return build.capped(build.scale(x, 1 / 6, 0.5), 1)
    if name == "relu6":
        return build.capped(x, 6)
    if name not in _SQUASHINGS:
        return build.activate(x, ACTIVATIONS[name])
    axis = getattr(layer, "axis", -1)
    if name != "sigmoid" and (axis not in (-1, len(x.shape)) or x.shape[-1] != x.size):
        raise Unsupported("with a softmax over some of its outputs")
    return _Squashed(x, name, layer)


def _unsquashed(build: Builder, x: Value | _Squashed) -> Value:
    if isinstance(x, Value):
        return x
    if x.name not in ACTIVATIONS:
        raise _refusal(x.layer, f"with a {x.name} before the model's end")
    return build.activate(x.value, ACTIVATIONS[x.name])


def _refusal(layer: keras.Operation, detail: str) -> NotCertifiable:
    return NotCertifiable(
        f"The layer {layer.name} ({f'{type(layer).__name__} {detail}'.strip()}) cannot be "
        "certified. Certificates cover Keras' own dense, convolution, pooling, batch-norm, "
        "merging, slicing and augmentation layers, with the activations "
        f"{', '.join([*ACTIVATIONS, *_CAPPED])}."
    )
