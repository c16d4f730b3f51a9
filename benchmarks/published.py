"""The published MNIST networks whose true robust error is known, and the full MNIST.

They are read from the folder in ROBUSTLAB_TEST_DATA; docs/development.md gives its layout.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np


class Published(NamedTuple):
    """The range of the true l-inf error (Tjeng et al., 2019; Salman et al., 2019)."""

    epsilon: float
    least: float
    most: float


NETWORKS = {
    "wong_kolter_cnn": Published(0.1, 0.0438, 0.0438),
    "salman_LPD_MLP_B_0.1": Published(0.1, 0.1445, 0.1445),
    "salman_LPD_MLP_B_0.3": Published(0.3, 0.5985, 0.5985),
    "raghunathan_sdpnn": Published(0.1, 0.1436, 0.3081),
    "salman_ADV_MLP_B_0.05": Published(0.05, 0.0611, 0.1138),
    "salman_ADV_MLP_B_0.1": Published(0.1, 0.1625, 0.3437),
    "salman_NOR_MLP_B": Published(0.02, 0.1016, 0.1348),
}


def data_folder() -> Path:
    if "ROBUSTLAB_TEST_DATA" not in os.environ:
        sys.exit("Set ROBUSTLAB_TEST_DATA to the folder that docs/development.md describes.")
    return Path(os.environ["ROBUSTLAB_TEST_DATA"])


def mnist(part: str = "test") -> tuple[np.ndarray, np.ndarray]:
    with np.load(data_folder() / "mnist.npz") as arrays:
        return arrays[f"x_{part}"] / np.float32(255), arrays[f"y_{part}"].astype(np.int32)


def signed(pixels: np.ndarray) -> np.ndarray:
    """From [0, 1] to the space of Najafi et al., in which their radii and gammas are."""
    return pixels * np.float32(255 / 128) - 1


def network(name: str) -> keras.Model:
    if name not in NETWORKS:
        return keras.saving.load_model(data_folder() / "networks" / f"{name}.keras")
    with np.load(data_folder() / "networks" / f"mnist_{name}.npz") as arrays:
        pairs = [(arrays[f"W{i}"], arrays[f"b{i}"]) for i in range(1, len(arrays) // 2 + 1)]
    stack = [keras.Input((28, 28, 1))]
    stack += [
        keras.layers.Conv2D(len(b), 4, 2, "same", activation="relu")
        for w, b in pairs
        if w.ndim == 4
    ]
    stack += [keras.layers.Flatten()]
    stack += [keras.layers.Dense(len(b), "relu") for w, b in pairs[:-1] if w.ndim == 2]
    model = keras.Sequential([*stack, keras.layers.Dense(10)], name=name)
    model.set_weights([array for pair in pairs for array in pair])
    return model


def truth(name: str) -> str:
    _, least, most = NETWORKS[name]
    return f"{least:.2%}" if least == most else f"{least:.2%} to {most:.2%}"
