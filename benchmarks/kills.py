"""Kills one run twenty times at random moments, and compares it with an unbroken run.

python -m benchmarks.kills
"""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from data.sources import load_dataset
from flags.data import DataConfig

_TRAIN = Path(__file__).parent.parent / "train.py"
_KILLS, _STEPS = 20, 600


def demanding_flags(folder: Path, steps: int) -> list[str]:
    """A run with every kind of state: batch norm, dropout, a penalty, gamma, an average, a best."""
    dataset, rows = load_dataset(DataConfig()), np.arange(500)
    np.savez(folder / "data.npz", x_train=dataset.x[rows][:, ::2, ::2], y_train=dataset.y[rows])
    stack = [
        layers.Conv2D(8, 4, 2, kernel_regularizer="l2"),
        layers.BatchNormalization(),
        layers.ReLU(),
    ]
    stack += [layers.Dropout(0.2), layers.Flatten(), layers.Dense(10)]
    keras.Sequential([keras.Input((14, 14, 1)), *stack]).save(folder / "network.keras")
    flags = (
        "--method=ssdrl --labels=100 --warmup_steps=3 --flip --weight_average=0.9 --keep=best "
        "--validate_every=10 --checkpoint_seconds=0 --noreport"
    )
    return [
        *flags.split(),
        f"--steps={steps}",
        f"--dataset={folder / 'data.npz'}",
        f"--network={folder / 'network.keras'}",
    ]


def interrupt(process: Any, run: Path, number: int, step: int, delay: float = 0.0) -> int:
    """Signals a run's process `delay` seconds after it has passed `step`; returns its status."""
    while process.poll() is None and _saved_step(run) < step:
        time.sleep(0.005)
    time.sleep(delay)
    process.send_signal(number)
    return process.wait()


def _started(flags: list[str], run: Path) -> subprocess.Popen[bytes]:
    words = [sys.executable, str(_TRAIN), *flags, f"--out={run}"]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def are_identical(one: Path, other: Path) -> bool:
    """Compares the exported weights and everything in the last checkpoints, bit for bit."""

    def arrays(run: Path) -> list[np.ndarray]:
        with np.load(max(run.glob("checkpoints/*.npz"))) as saved:
            state = [saved[name] for name in saved.files if name != "header"]
        return state + keras.saving.load_model(run / "model.keras").get_weights()

    return all(np.array_equal(*pair) for pair in zip(arrays(one), arrays(other), strict=True))


def _saved_step(run: Path) -> int:
    return max(
        (int(path.stem.partition("-")[2]) for path in run.glob("checkpoints/*.npz")), default=0
    )


def main() -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = demanding_flags(folder, _STEPS)
        # The last kill falls after the last step, into the export.
        steps = [
            *np.sort(random.choice(np.arange(1, _STEPS - 20, 15), _KILLS - 1, replace=False)),
            _STEPS,
        ]
        broken = folder / "broken"
        statuses = [
            interrupt(_started(flags, broken), broken, signal.SIGKILL, step, random.uniform(0, 0.2))
            for step in steps
        ]
        for run in ("broken", "unbroken"):
            subprocess.run(
                [sys.executable, _TRAIN, *flags, f"--out={folder / run}"],
                check=True,
                capture_output=True,
            )
        is_same = are_identical(folder / "broken", folder / "unbroken")
        print(f"{statuses.count(-signal.SIGKILL)} kills. Identical: {is_same}")


if __name__ == "__main__":
    main()
