"""Converts a run's SavedModel to ONNX and LiteRT with stock tools, and compares their logits.

pip install tf2onnx onnxruntime
python -m benchmarks.conversions RUN [RUN ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import tensorflow as tf

_TOLERANCE = 1e-4  # Of the largest logit.


def by_onnx(saved_model: str, x: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "model.onnx"))
        flags = "--saved-model", saved_model, "--signature_def", "serving_default", "--output", file
        subprocess.run([sys.executable, "-m", "tf2onnx.convert", *flags], check=True)
        return onnxruntime.InferenceSession(file).run(["logits"], {"inputs": x})[0]


def by_litert(saved_model: str, x: np.ndarray) -> np.ndarray:
    converted = tf.lite.TFLiteConverter.from_saved_model(saved_model, ["serving_default"]).convert()
    return tf.lite.Interpreter(model_content=converted).get_signature_runner()(inputs=x)["logits"]


def main(*runs: str) -> None:
    for run in runs:
        model = keras.saving.load_model(Path(run, "model.keras"))
        x = np.random.default_rng(0).random((64, *model.input_shape[1:]), np.float32)
        expected = np.asarray(model(x))
        for convert in (by_onnx, by_litert):
            gap = np.abs(convert(str(Path(run, "saved_model")), x) - expected).max()
            print(f"{run}, {convert.__name__}: the logits differ by at most {gap:.1e}")
            assert gap <= _TOLERANCE * np.abs(expected).max()


if __name__ == "__main__":
    main(*sys.argv[1:])
