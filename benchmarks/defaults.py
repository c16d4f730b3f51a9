"""What other values for the defaults give, on the built-in network and on a user's own.

python -m benchmarks.defaults [mnist.npz] [svhn_part.npz]

The errors are on training rows that are set aside, so that no test row chooses a default.
"""

import sys
import tempfile
import time
from typing import Any

import keras
import numpy as np
from keras import layers

import robustlab
from benchmarks.published import data_folder
from benchmarks.timing import print_header, print_row

_TRAINED, _SET_ASIDE, _STEPS = 7000, 1000, 600
_SETS = {"mnist.npz": (200, 1.0, 0.1), "svhn_part.npz": (1000, 0.5, 4 / 255)}
_LONG_ASCENT = {"ascent_steps": 5, "leash": 3, "label_tolerance": 0.01}
_VARIANTS: dict[str, dict[str, Any]] = {
    "cnn": {"network": "cnn"},
    "cnn, long ascent": {"network": "cnn", **_LONG_ASCENT},
    "own": {},
    "own, one ascent step": {"ascent_steps": 1},
    "own, long ascent": _LONG_ASCENT,
    "own, Adam at 0.001": {"optimizer": "adam", "learning_rate": 0.001},
    "own, trades": {"method": "trades"},
    "own, trades, 10 steps, no ramp": {"method": "trades", "ascent_steps": 10, "ramp_steps": 0},
}


def own_network(shape: tuple[int, ...]) -> keras.Model:
    """As in a first tutorial of Keras."""
    keras.utils.set_random_seed(0)
    stack = [keras.Input(shape)]
    for filters in (16, 32):
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    return keras.Sequential([*stack, layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10)])


def main(names: list[str]) -> None:
    print_header("Data", "Run", "Clean error (%)", "Attacked (%)", "CPU seconds")
    for name in names:
        labels, l2, linf = _SETS[name]
        with np.load(data_folder() / name) as arrays:
            x, y = (arrays[part][: _TRAINED + _SET_ASIDE] for part in ("x_train", "y_train"))
        x = x.reshape(*x.shape[:3], -1)
        for title, variant in _VARIANTS.items():
            radius = {"epsilon": linf} if "method" in variant else {"eval_epsilon": l2}
            with tempfile.TemporaryDirectory() as folder:
                started = time.process_time()
                run = robustlab.train(
                    dataset=(x[:_TRAINED], y[:_TRAINED]),
                    test_dataset=(x[_TRAINED:], y[_TRAINED:]),
                    labels=labels,
                    steps=_STEPS,
                    data_dir=folder,
                    out=f"{folder}/run",
                    **{"network": own_network(x.shape[1:])} | variant | radius,
                )
                seconds = round(time.process_time() - started)
                report = robustlab.evaluate(run, epsilon=[*radius.values()])
                errors = report.clean_error, report.results[0]["robust_error"]
            print_row(name, title, *(f"{100 * error:.1f}" for error in errors), seconds)


if __name__ == "__main__":
    main(sys.argv[1:] or list(_SETS))
