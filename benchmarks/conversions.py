"""Converts a run's SavedModel to ONNX and LiteRT with stock tools, and compares their outputs.

pip install tf2onnx onnxruntime
python -m benchmarks.conversions RUN [RUN ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf

_OUTPUTS = ["logits", "certified_radius"]
_TOLERANCE = 1e-4  # Of the largest logit.


def by_onnx(saved_model: str, x: np.ndarray) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "model.onnx"))
        flags = "--saved-model", saved_model, "--signature_def", "serving_default", "--output", file
        subprocess.run([sys.executable, "-m", "tf2onnx.convert", *flags], check=True)
        return onnxruntime.InferenceSession(file).run(_OUTPUTS, {"inputs": x})


def by_litert(saved_model: str, x: np.ndarray) -> list[np.ndarray]:
    converted = tf.lite.TFLiteConverter.from_saved_model(saved_model, ["serving_default"]).convert()
    outputs = tf.lite.Interpreter(model_content=converted).get_signature_runner()(inputs=x)
    return [outputs[name] for name in _OUTPUTS]


def main(*runs: str) -> None:
    for run in runs:
        saved_model = str(Path(run, "saved_model"))
        serve = tf.saved_model.load(saved_model).signatures["serving_default"]
        shape = serve.structured_input_signature[1]["inputs"].shape[1:]
        expected = serve(inputs=(x := np.random.default_rng(0).random((64, *shape), np.float32)))
        for convert in (by_onnx, by_litert):
            for name, found in zip(_OUTPUTS, convert(saved_model, x), strict=True):
                gap = np.abs(found - expected[name]).max()
                print(f"{run}, {convert.__name__}: {name} differs by at most {gap:.1e}")
                assert gap <= _TOLERANCE * np.abs(expected["logits"]).max()


if __name__ == "__main__":
    main(*sys.argv[1:])
