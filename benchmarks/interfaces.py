"""Each feature through each interface, on small and large inputs that no default was tuned on.

python -m benchmarks.interfaces
"""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.datasets import make_classification

import robustlab
from benchmarks.timing import hardware, print_header, print_row, seconds_of

_ROOT = Path(__file__).parent.parent
_STEPS, _ATTACKED = 100, 200
_INPUTS = {
    "1,000 x 10": (1000, (10,)),
    "200,000 x 40": (200_000, (40,)),
    "1,000 of 16x16": (1000, (16, 16, 1)),
    "20,000 of 40x40": (20_000, (40, 40, 1)),
}


def _data(rows: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Three classes. An image is noise on a pattern that follows from its row of a table."""
    columns = shape[0] if len(shape) == 1 else 8
    x, y = make_classification(rows, columns, n_informative=5, n_classes=3, random_state=0)
    if len(shape) > 1:
        random = np.random.default_rng(0)
        x = (x @ random.normal(size=(columns, np.prod(shape)))).reshape(rows, *shape)
        x = np.clip(0.5 + (x + random.normal(size=x.shape)) / 20, 0, 1)
    return x.astype(np.float32), y


def _jobs(folder: Path, x: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each may need what the ones before it left in the folder."""
    is_table, run, bounds = x.ndim == 2, folder / "run", None if x.ndim == 2 else (0, 1)
    known = np.where(np.arange(len(y)) < 500, y, -1)
    dataset = folder / ("table.csv" if is_table else "images.npz")
    if is_table:
        frame = pd.DataFrame(x).add_prefix("x")
        frame.assign(label=known).to_csv(dataset, index=False)
    else:
        np.savez(dataset, x_train=x, y_train=known)

    def command(name: str, *flags: str) -> Callable[[], object]:
        words = [sys.executable, str(_ROOT / name), *flags]
        return functools.partial(subprocess.run, words, check=True, capture_output=True, cwd=folder)

    def network() -> keras.Model:
        return robustlab.build_network("lipschitz" if is_table else "cnn", x.shape[1:], 3)

    yield (
        "`train.py`",
        command("train.py", f"--dataset={dataset}", f"--steps={_STEPS}", "--out=run"),
    )
    yield (
        "`robustlab.train`",
        lambda: robustlab.train(dataset=dataset, steps=_STEPS, out=folder / "again"),
    )
    method = robustlab.SSDRL(network(), bounds=bounds)
    yield "`fit`", lambda: method.fit(x, known, epochs=1, steps_per_epoch=_STEPS, verbose=0)
    if is_table:
        classifier = robustlab.RobustClassifier(steps=_STEPS)
        yield "`RobustClassifier.fit`", lambda: classifier.fit(frame, known)
        yield "its `predict_proofs`", lambda: classifier.predict_proofs(frame)
    yield "`eval.py`", command("eval.py", "--model=run")
    yield "`robustlab.evaluate`", lambda: robustlab.evaluate(run)
    some = method.network, x[-_ATTACKED:], y[-_ATTACKED:], 0.1, "l2"
    yield "`robustlab.pgd`", lambda: robustlab.pgd(*some, bounds=bounds)
    yield "`robustlab.strong_attack`", lambda: robustlab.strong_attack(*some, bounds=bounds)
    yield "`robustlab.certify`", lambda: robustlab.certify(*some, bounds=bounds, seconds=0)
    yield "`predict.py`", command("predict.py", "--model=run", f"--dataset={dataset}")
    yield "`robustlab.predict`", lambda: robustlab.predict(run, frame if is_table else x)
    serve = tf.saved_model.load(run / "saved_model").signatures["serving_default"]
    yield "the SavedModel", lambda: [serve(inputs=tf.constant(part)) for part in np.split(x, 10)]


def main() -> None:
    print(hardware())
    seconds: dict[str, dict[str, float]] = {}
    for title, size in _INPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            for name, job in _jobs(Path(folder), *_data(*size)):
                seconds.setdefault(name, {})[title] = seconds_of(job)
    print_header("Seconds", *_INPUTS)
    for name, found in seconds.items():
        print_row(name, *(f"{found[title]:.1f}" if title in found else "" for title in _INPUTS))


if __name__ == "__main__":
    main()
