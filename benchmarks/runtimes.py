"""Runs SavedModels in TensorFlow's C library, ONNX Runtime and LiteRT, and compares their outputs.

make runtimes                        # two small runs of its own: on images, and on a table
make runtimes RUNS="runs/a runs/b"
"""

import functools
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import robustlab
from storage.model_card import ModelCard

Tensors = dict[str, np.ndarray]

_ROWS = 16
_TOLERANCE = 1e-4  # Of the largest logit.


def by_c_library(program: str, signature: str, model: Path, inputs: Tensors) -> Tensors:
    ports = SavedModel.FromString((model / "saved_model.pb").read_bytes()).meta_graphs[0]
    ports = ports.signature_def[signature]
    words: list[Any] = [len(inputs)]
    for name, x in inputs.items():
        values = (f"x{v.hex()}" if isinstance(v, bytes) else v for v in x.ravel().tolist())
        words += [*ports.inputs[name].name.split(":"), ports.inputs[name].dtype]
        words += [x.ndim, *x.shape, *values]
    outputs = sorted(ports.outputs)
    words += [len(outputs), *(part for n in outputs for part in ports.outputs[n].name.split(":"))]
    lines = _run([program, model], " ".join(map(str, words))).splitlines()
    return {
        name: np.array([bytes.fromhex(v[1:]) if v[0] == "x" else float(v) for v in line.split()])
        for name, line in zip(outputs, lines, strict=True)
    }


def by_onnx(model: Path, inputs: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        flags = "--saved-model", model, "--signature_def", "serving_default", "--output", file
        _run([sys.executable, "-m", "tf2onnx.convert", *flags])
        session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def by_litert(model: Path, inputs: Tensors) -> Tensors:
    converted = tf.lite.TFLiteConverter.from_saved_model(str(model), ["serving_default"]).convert()
    return tf.lite.Interpreter(model_content=converted).get_signature_runner()(**inputs)


def requests_for(model: Path, loaded: Any) -> Iterator[tuple[str, str, Tensors]]:
    """What each is, its signature, and its inputs."""
    random, card = np.random.default_rng(0), ModelCard.read_from(model)
    shape = loaded.signatures["serving_default"].structured_input_signature[1]["inputs"].shape[1:]
    yield "numbers", "serving_default", {"inputs": random.random((_ROWS, *shape), np.float32)}
    if card and card.columns and card.serving_inputs:
        cells = {}
        for column in card.columns:
            if column.categories is None:
                low, high = column.seen or (0, 1)
                values = np.append(np.linspace(low, high, _ROWS - 2), [np.nan, 2 * high - low])
                values = values.astype(np.float64 if column.origin else np.float32)
            else:
                texts = [*np.resize(column.categories, _ROWS - 2), "", "unheard of"]
                values = np.array([text.encode() for text in texts], object)
            cells[card.serving_inputs[column.name]] = random.permutation(values)
        yield "a table with gaps", "classify", cells
    elif "classify" in loaded.signatures:
        for kinds in (("png", "jpeg", "bmp"), ("webp",)):
            files = [_image_file(kind, random) for kind in np.resize(kinds, _ROWS)]
            yield ", ".join(kinds), "classify", {"image_bytes": np.array(files, object)}


def check(program: str, run: Path) -> Iterator[bool]:
    loaded = tf.saved_model.load(model := run / "saved_model")
    for words, signature, inputs in requests_for(model, loaded):
        expected = loaded.signatures[signature](**{n: tf.constant(x) for n, x in inputs.items()})
        runtimes: dict[str, Callable[[Path, Tensors], Tensors]] = {
            "C": functools.partial(by_c_library, program, signature)
        }
        if signature == "serving_default":
            runtimes |= {"ONNX Runtime": by_onnx, "LiteRT": by_litert}
        for name, runtime in runtimes.items():
            try:
                agrees, verdict = _compared(runtime(model, inputs), expected)
            except Exception as error:  # Each converter has kinds of its own.
                agrees, verdict = words == "webp", f"refused: {' '.join(str(error).split())[-170:]}"
            print(f"{run.name}, {signature} on {words}, {name}: {verdict}", flush=True)
            yield agrees


def small_runs(folder: Path) -> list[Path]:
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"length": random.normal(size=400), "kind": random.choice(["a", "é"], 400)}
    )
    table["label"] = np.where(table.length + (table.kind == "a") > 0.5, "längs", "short")
    table["time"] = 1.7e9 + random.random(400) * 1e3
    table.mask(random.random(table.shape) < 0.1).to_csv(folder / "table.csv", index=False)
    flags = {"network": "lipschitz", "teacher": "none", "steps": 100}
    return [
        robustlab.train(out=folder / "digits", **flags),
        robustlab.train(out=folder / "table", dataset=folder / "table.csv", **flags),
    ]


def _compared(found: Tensors, expected: dict[str, tf.Tensor]) -> tuple[bool, str]:
    gaps, limit = {}, _TOLERANCE * np.abs(expected["logits"]).max()
    for name, tensor in sorted(expected.items()):
        ours, theirs = np.ravel(found[name]), tensor.numpy().ravel()
        gaps[name] = (
            np.abs(ours - theirs).max() if tensor.dtype.is_floating else np.sum(ours != theirs)
        )
    agrees = all(gap <= (limit if expected[n].dtype.is_floating else 0) for n, gap in gaps.items())
    listed = ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items() if gap)
    return agrees, f"{'agrees' if agrees else 'DIFFERS'}{f' (by {listed})' * bool(listed)}"


def _image_file(kind: str, random: np.random.Generator) -> bytes:
    colours, file = random.integers(256, size=(6, 5, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(colours).resize((70, 45)).save(file, kind)
    return file.getvalue()


def _run(words: list[Any], text: str = "") -> str:
    done = subprocess.run(words, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def main(program: str, *runs: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = list(map(Path, runs)) or small_runs(Path(folder))
        results = [agrees for run in paths for agrees in check(program, run)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
