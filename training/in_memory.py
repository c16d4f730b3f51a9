"""Arrays and a Keras model as arguments. A run resumes from files, so they are kept as such."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from attacks.layer_swaps import all_layers
from core.atomic import replacing
from core.errors import InputError
from data.dataset import digest_of
from data.seen_rows import SeenRows
from data.sources import data_dir_of
from data.tables.frames import frames_as_files, with_labels
from flags.data import DataConfig
from models.base.fitting import fitted_to
from storage.run_folder import RunFolder

_PARTS = {"dataset": "train", "validation_dataset": "val", "test_dataset": "test"}
_ABOUT_COLUMNS = "threat", "drop_columns", "fixed_columns", "categorical_columns"


@contextlib.contextmanager
def as_files(flags: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The flags with paths in the cache, named by content. The model's own layers load inside."""
    flags, layers = dict(flags), {}
    cache = data_dir_of(DataConfig(data_dir=flags.get("data_dir"))) / "robustlab"
    flags = frames_as_files(_with_labeled_frames(flags), cache)
    if arrays := _arrays(flags):
        flags["dataset"] = file = cache / f"arrays-{digest_of(*arrays, *arrays.values())}.npz"
        if not file.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with replacing(file) as stream:
                np.savez(stream, **arrays)  # type: ignore[arg-type]
    if isinstance(network := flags.get("network"), keras.Model):
        network = getattr(network, "network", network)
        flags["network"] = _saved(_functional(network, arrays), fitted_to(network), cache)
        layers = {type(layer).__name__: type(layer) for layer in all_layers(network)}
    own = {name: kind for name, kind in layers.items() if not kind.__module__.startswith("keras.")}
    with keras.saving.custom_object_scope(own):
        yield flags


def _with_labeled_frames(flags: dict[str, Any]) -> dict[str, Any]:
    """Pairs of a DataFrame and its labels are tables, unless they are plain numbers."""
    pairs = {n: flags[n] for n in _PARTS if isinstance(flags.get(n), tuple) and len(flags[n]) == 2}
    frames = {n: pair for n, pair in pairs.items() if isinstance(pair[0], pd.DataFrame)}
    names_columns = any(flags.get(name) is not None for name in _ABOUT_COLUMNS)
    has_more_than_numbers = any(
        x.isna().to_numpy().any() or not all(dtype.kind in "biuf" for dtype in x.dtypes)
        for x, _ in frames.values()
    )
    if not (names_columns or has_more_than_numbers):
        return flags
    return flags | {n: with_labels(x, y, flags.get("label_column")) for n, (x, y) in frames.items()}


def _arrays(flags: dict[str, Any]) -> dict[str, np.ndarray]:
    """Takes them out of `flags`, under the keys that an .npz has for them."""
    if not isinstance(flags.get("dataset"), tuple | list | Mapping):
        return {}
    arrays = dict(flags.pop("dataset")) if isinstance(flags["dataset"], Mapping) else {}
    for flag, part in _PARTS.items():
        if (pair := flags.pop(flag, None)) is not None:
            if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[1] is None:
                raise InputError(f"With arrays, {flag} must be a pair (x, y).")
            arrays[f"x_{part}"], arrays[f"y_{part}"] = pair
    if (unlabeled := flags.pop("unlabeled_dataset", None)) is not None:
        arrays["x_unlabeled"] = unlabeled
    found = {name: np.asarray(array) for name, array in arrays.items()}
    for name in (name for name in found if found[name].dtype == object):
        if name.startswith("x"):
            raise InputError(f"{name} must hold numbers. Pass a table with text as a DataFrame.")
        found[name] = found[name].astype(str)
    return found


def _functional(network: keras.Model, arrays: dict[str, np.ndarray]) -> keras.Model:
    if any(isinstance(layer, keras.layers.Lambda) for layer in all_layers(network)):
        raise InputError(
            "The network has a Lambda layer, and a run never loads code from its files. Write that "
            "layer as a subclass of keras.Layer, or train with a method's fit."
        )
    if getattr(network, "outputs", None):
        return network
    if "x_train" not in arrays:
        raise InputError("The network has no input shape. Start it with a keras.Input.")
    return keras.Sequential([keras.Input(arrays["x_train"].shape[1:]), network])


def _saved(network: keras.Model, seen: SeenRows, cache: Path) -> Path:
    """Keras numbers names anew for each model, and dates each file, so neither is hashed."""
    config = json.dumps(keras.saving.serialize_keras_object(network), default=str)
    names: dict[str, int] = {}
    config = re.sub(
        r'"([a-z_\d]+?)(_\d+)?"|"shared_object_id": \d+',
        lambda found: str(names.setdefault(found[0], len(names))) + found[1] if found[1] else "",
        config,
    )
    folder = RunFolder(cache / f"network-{digest_of(config, *network.get_weights())}")
    folder.path.mkdir(parents=True, exist_ok=True)
    if seen:
        folder.write_trained_on(seen)
    file = folder.model_file
    if not file.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            network.save(Path(scratch, file.name))
            Path(scratch, file.name).replace(file)
    return file
