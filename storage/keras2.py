"""Mends what Keras 3 cannot read in an .h5 file that Keras 2 saved. No code in it is run."""

import json
import shutil
from pathlib import Path
from typing import Any

import h5py

_WITHOUT_GROUPS = "Depthwise", "Separable", "Transpose"
# As the scale and the offset of a Rescaling layer.
_OPERATORS = {
    "math.truediv": lambda y: (1 / y, 0),
    "math.multiply": lambda y: (y, 0),
    "math.subtract": lambda y: (1, -y),
    "math.add": lambda y: (1, y),
    "__operators__.add": lambda y: (1, y),
}


def is_from_keras_2(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return (
            "model_config" in file.attrs
            and str(file.attrs.get("keras_version")).lstrip("b'")[:1] == "2"
        )


def mended_copy(path: Path, folder: Path) -> Path:
    copy = shutil.copyfile(path, folder / path.name)
    with h5py.File(copy, "r+") as file:
        file.attrs["model_config"] = json.dumps(
            json.loads(file.attrs["model_config"], object_hook=_mended)
        )
    return copy


def _mended(entry: dict[str, Any]) -> dict[str, Any]:
    kind, config = entry.get("class_name", ""), entry.get("config", {})
    if any(word in kind for word in _WITHOUT_GROUPS):
        config.pop("groups", None)
    if kind == "TFOpLambda" and config["function"] in _OPERATORS:
        return _as_rescaling(entry)
    if "output_layers" in entry:
        _renumber(entry)
    return entry


def _as_rescaling(layer: dict[str, Any]) -> dict[str, Any]:
    """An operator with a constant on its right, as in x / 255."""
    (*source, arguments), *others = layer["inbound_nodes"]
    if others or not isinstance(arguments.get("y"), int | float) or source[0] == "_CONSTANT_VALUE":
        return layer
    scale, offset = _OPERATORS[layer["config"]["function"]](arguments["y"])
    config = {"name": layer["name"], "scale": scale, "offset": offset}
    return layer | {"class_name": "Rescaling", "config": config, "inbound_nodes": [[[*source, {}]]]}


def _renumber(model: dict[str, Any]) -> None:
    """Keras 2 counts a nested model's own graph as its first call."""
    nested = {layer["name"] for layer in model["layers"] if "layers" in layer["config"]}

    def visit(part: Any) -> None:
        if isinstance(part, list) and len(part) > 2 and isinstance(part[0], str):
            part[1] -= part[0] in nested and part[1] > 0
        elif isinstance(part, list | dict):
            for inner in part.values() if isinstance(part, dict) else part:
                visit(inner)

    visit([model["output_layers"], *(layer["inbound_nodes"] for layer in model["layers"])])
