"""Opens anyone's model: a run folder, a .keras, .h5 or .onnx file, or a SavedModel."""

import dataclasses
import functools
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from data.dataset import Dataset
from data.seen_rows import SeenRows
from data.sources import Expected
from flags.data import MODEL_ENDINGS
from models.base.fitted_threat import FittedThreat
from models.base.fitting import fitted_to
from models.base.method import Method
from models.export import PROVED, input_shape_of
from models.networks.lipschitz.radius import RADIUS
from storage import keras2, migration
from storage.model_card import ModelCard
from storage.onnx.reading import read_onnx
from storage.run_folder import RunFolder

Method.migrate = staticmethod(migration.method)  # Keras loads a saved method without us.


@dataclasses.dataclass(frozen=True)
class Opened:
    """A model that takes raw inputs, and what is known about it.

    `trained_on` knows its training inputs, while it lies in its run folder
    or is the very object that `fit` trained. `proofs` gives a SavedModel's own proofs, by name.
    """

    name: str
    model: keras.Model | Callable[[tf.Tensor], tf.Tensor]
    input_shape: tuple[int | None, ...] | None
    card: ModelCard | None = None
    run: RunFolder | None = None
    trained_on: SeenRows = dataclasses.field(default_factory=SeenRows)
    proofs: Mapping[str, Callable[[np.ndarray], tf.Tensor]] = dataclasses.field(
        default_factory=dict
    )
    fitted: FittedThreat | None = None

    @property
    def expected(self) -> Expected:
        if not self.card:
            return Expected(self.input_shape)
        return Expected(self.input_shape, self.card.columns, len(self.input_shape or ()) == 2)

    @property
    def objective(self) -> str | None:
        """What it was trained to minimise, where that is known."""
        if self.run:
            return self.run.result()["objective"]
        return self.fitted.objective if self.fitted else None

    def has_seen(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Which of these rows it was trained on, or on a copy of."""
        return self.trained_on.among(dataset, rows, self.expected.columns)

    def keeps_its_space(self, in_pixels: bool) -> bool:
        """A run does unless pixels are asked for. A table's raw columns have no common unit."""
        is_table = self.card and self.card.input_space == "standard"
        return bool(is_table or (self.run and not in_pixels))


def open_model(source: Opened | keras.Model | str | os.PathLike[str]) -> Opened:
    if isinstance(source, Opened):
        return source
    if isinstance(source, keras.Model):
        seen = fitted_to(source.network if isinstance(source, Method) else source)
        return dataclasses.replace(_from_keras(source.name, source), trained_on=seen)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a Keras model or a path, not {type(source).__name__}.")
    path = Path(source)
    run = RunFolder(path)
    if run.is_run:
        if not run.is_finished:
            raise InputError(
                f"The run in {path} has not finished. Repeat its command to resume it."
            )
        run.result()  # Refuses a format that is too new.
        return dataclasses.replace(open_model(run.model_file), name=path.resolve().name, run=run)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if (path / "saved_model.pb").exists():
        opened = _from_saved_model(path)
    elif path.suffix.lower() == ".onnx":
        opened = _from_keras(path.stem, read_onnx(path))
    elif path.suffix.lower() in MODEL_ENDINGS:
        opened = _from_keras(path.stem, load_keras(path))
    else:
        raise InputError(
            f"{path} is not a run folder, a .keras, .h5 or .onnx file, or a SavedModel folder."
        )
    card, folder = ModelCard.read_from(path), RunFolder(path.resolve().parent)
    is_at_home = card or path.resolve() == folder.model_file
    trained_on = folder.trained_on() if is_at_home else SeenRows()
    return dataclasses.replace(opened, card=card, trained_on=trained_on)


def load_keras(path: Path) -> keras.Model:
    """Loads in safe mode, so that no code in the file is run."""
    if path.suffix.lower() == ".keras" and not zipfile.is_zipfile(path):
        raise InputError(f"{path} is damaged or incomplete: a .keras file is a zip archive.")
    try:
        scratch = tempfile.TemporaryDirectory()  # Keras needs one too.
    except OSError as error:
        raise InputError(f"Loading {path} needs a temporary folder: {error}. Set TMPDIR.") from None
    advice = (
        "It is damaged, or it has a Lambda or custom layer. If you trust it, load it in Python "
        "and pass the model itself."
    )
    try:
        with scratch as folder:
            source = path
            if keras2.is_from_keras_2(path):
                advice = "Keras 2 saved it. Load it with tf_keras, and pass what its export writes."
                source = keras2.mended_copy(path, Path(folder))
            return keras.saving.load_model(source, compile=False, safe_mode=True)
    except Exception as error:  # Keras and h5py raise many kinds for a bad file.
        if isinstance(error, OSError) and error.errno:
            advice = "The system refused: check the space and rights there and in TMPDIR."
        raise InputError(
            f"Cannot load {path} in safe mode: {_first_sentence(error)} {advice}"
        ) from None


def _from_keras(name: str, model: keras.Model) -> Opened:
    network = model.network if isinstance(model, Method) else model
    if hasattr(network, "operations"):
        network = _plain(name, network)
    fitted = model.fitted_threat() if isinstance(model, Method) else None
    try:
        return Opened(name, network, input_shape_of(network), fitted=fitted)
    except InputError:
        return Opened(name, network, None, fitted=fitted)  # The first call will tell.


def _plain(name: str, model: keras.Model) -> keras.Model:
    """From one tensor to one, where a functional model wraps them in a dict or a list."""
    if len(model.inputs) > 1:
        raise InputError(
            f"{name} has {len(model.inputs)} inputs, and robustlab attacks one: wrap it in a "
            "keras.Model that takes a single tensor, and feeds the others from it or constants."
        )
    (inputs,), outputs = model.inputs, model.output
    if (size := inputs.shape[0]) and None not in inputs.shape:
        try:
            model(tf.zeros((size + 1, *inputs.shape[1:]), inputs.dtype))
        except (ValueError, tf.errors.InvalidArgumentError):
            raise InputError(
                f"{name} only takes a batch size of {size}. Build it with a batch size of None, "
                "and -1 in its reshapes, and copy the weights over with set_weights."
            ) from None
    if isinstance(outputs, dict) and "logits" in outputs:
        return keras.Model(inputs, outputs["logits"], name=model.name)
    is_wrapped = isinstance(outputs, dict | list | tuple) and len(model.outputs) == 1
    return keras.Model(inputs, model.outputs[0], name=model.name) if is_wrapped else model


def _from_saved_model(path: Path) -> Opened:
    try:
        loaded = tf.saved_model.load(str(path))
    except Exception as error:  # As for Keras: protobuf, checkpoint and OS errors.
        raise InputError(f"The SavedModel {path} is damaged: {_first_sentence(error)}") from None
    serve = loaded.signatures.get("serving_default")
    specs = {} if serve is None else serve.structured_input_signature[1]
    if len(specs) != 1:
        raise InputError(f"{path} needs a signature serving_default with a single input.")
    ((name, spec),) = specs.items()
    outputs = list(serve.structured_outputs)
    known = [key for key in ("logits", "probabilities") if key in outputs]
    if len(outputs) > 1 and not known:
        raise InputError(f"{path} gives {', '.join(outputs)}. Name one of them logits.")
    if not spec.dtype.is_floating or spec.shape.rank is None or spec.shape[0] is not None:
        raise InputError(f"{path} takes {spec}. An attack needs floats, in batches of any size.")

    def output(key: str, x: tf.Tensor, _owner: Any = loaded) -> tf.Tensor:
        return serve(**{name: tf.cast(x, spec.dtype)})[key]

    model = functools.partial(output, (known or outputs)[0])
    proofs = {key: functools.partial(output, key) for key in (RADIUS, PROVED) if key in outputs}
    fitted = FittedThreat.read_from(path)
    return Opened(path.resolve().name, model, tuple(spec.shape[1:]), proofs=proofs, fitted=fitted)


def _first_sentence(error: Exception) -> str:
    text = " ".join(str(error).split()).partition(". ")[0][:300]
    return text.rstrip(".") + "."
