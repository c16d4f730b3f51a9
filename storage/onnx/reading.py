"""Walks an ONNX graph, and holds the Keras model that results to ONNX Runtime."""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np

from core.errors import InputError
from core.extras import import_extra
from storage.onnx.operators import MOVING, OPERATORS
from storage.onnx.tensors import Tensor, Unreadable

_TRIALS, _TOLERANCE = 6, 1e-3


def read_onnx(path: Path) -> keras.Model:
    """The model takes images with their channels last, whatever the file does."""
    onnx = import_extra("onnx", "onnx", "An .onnx model")
    runtime = import_extra("onnxruntime", "onnx", "An .onnx model")
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    try:
        model = onnx.load(path)
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # protobuf and ONNX Runtime each have kinds of their own.
        cause = str(error).partition("\n")[0][:300]
        raise InputError(f"{path} is damaged, or is no ONNX model: {cause}") from None
    if len(session.get_inputs()) != 1 or len(session.get_outputs()) != 1:
        raise InputError(f"{path} must have one input, and one output with the classes' scores.")
    (source,) = session.get_inputs()
    x, shape = _input_of(path, source, {node.op_type for node in model.graph.node})
    values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    values[source.name] = x
    for node in model.graph.node:
        try:
            outputs = _outputs_of(node, [values.get(name) for name in node.input], model)
        except Unreadable as objection:
            what = f"{node.op_type} {objection}".strip()
            raise InputError(
                f"{path} has the operator {what}, which robustlab cannot read. It reads "
                f"{', '.join(sorted([*OPERATORS, *MOVING]))}."
            ) from None
        values.update(zip(node.output, outputs, strict=False))
    y = values[session.get_outputs()[0].name]
    if not isinstance(y, Tensor):
        raise InputError(f"The output of {path} does not depend on its input.")
    network = keras.Model(x.keras, y.arranged(y.places.ravel()), name="onnx")
    _check_against(session, network, x, shape, path)
    return network


def _input_of(path: Path, source: Any, kinds: set[str]) -> tuple[Tensor, tuple[int, ...]]:
    """And the shape of the file's own input, for a batch of one."""
    rows, *sides = source.shape or [None]
    if source.type != "tensor(float)" or not sides or not all(isinstance(n, int) for n in sides):
        raise InputError(
            f"{path} takes {source.type} of {source.shape}. It must take a batch of float32 inputs "
            "of one fixed shape."
        )
    if isinstance(rows, int) and rows != 1:
        raise InputError(
            f"{path} takes batches of {rows}. Export it with a batch of 1, or of any size."
        )
    if max(sides) == math.prod(sides):
        x = Tensor(keras.Input((max(sides),)), np.arange(max(sides)).reshape(sides))
        return x, (1, *sides)
    ends_in_channels = sides[-1] in (1, 3) and sides[0] not in (1, 3)
    has_channels_first = not ends_in_channels if len(sides) == 3 else "Conv" in kinds
    if has_channels_first:
        return Tensor.channels_last(keras.Input((*sides[1:], sides[0]))), (1, *sides)
    return Tensor.plain(keras.Input(tuple(sides))), (1, *sides)


def _outputs_of(node: Any, inputs: list[Any], model: Any) -> list[Any]:
    import onnx

    tensors = [one for one in inputs if isinstance(one, Tensor)]
    if node.domain not in ("", "ai.onnx"):
        raise Unreadable(f"of the domain {node.domain}")
    if not tensors:
        return _evaluated(node, inputs, model)
    if node.op_type == "Shape":
        return _evaluated(node, [tensors[0].places[None]], model)
    if node.op_type in MOVING:
        (places,) = _evaluated(node, [tensors[0].places[None], *inputs[1:]], model)
        return [tensors[0].moved(places)]
    if node.op_type not in OPERATORS:
        raise Unreadable("")
    given = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    return [OPERATORS[node.op_type](given, *inputs)]


def _evaluated(node: Any, inputs: list[Any], model: Any) -> list[Any]:
    """By ONNX's own reference, for a node whose inputs are all known."""
    from onnx.reference import ReferenceEvaluator

    opsets = {entry.domain: entry.version for entry in model.opset_import}
    known = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    return list(ReferenceEvaluator(node, opsets=opsets).run(None, known))


def _check_against(
    session: Any, network: keras.Model, x: Tensor, shape: tuple[int, ...], path: Path
) -> None:
    """On inputs like pixels, and on wider ones."""
    random, size = np.random.default_rng(0), (_TRIALS // 2, *x.keras.shape[1:])
    inputs = np.concatenate([random.random(size), random.normal(0, 2, size)], dtype=np.float32)
    name = session.get_inputs()[0].name
    for row, ours in zip(inputs, network(inputs).numpy(), strict=True):
        (theirs,) = session.run(None, {name: row.ravel()[x.places].reshape(shape)})
        gap = np.abs(theirs.ravel() - ours).max()
        if not gap <= _TOLERANCE * max(np.abs(theirs).max(), 1e-3):
            raise InputError(
                f"Read into Keras, {path} differs from ONNX Runtime by {gap:.2g}. No figure would "
                "describe that file, so it is refused."
            )
