"""Jobs whose set-up can outweigh their work, each beside that work alone.

python -m benchmarks.small_jobs
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import robustlab
from benchmarks.timing import hardware, print_header, print_row, seconds_of
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.request import RunRequest
from training.student.run import advance, new_state

_ROOT = Path(__file__).parent.parent
_ROWS = 1_000_000


def attacks_in_a_loop(name: str) -> None:
    """Each side gets a network of its own, so each pays for one tracing."""
    with np.load(_ROOT / "data/mnist_sample/mnist_sample.npz") as sample:
        x = sample["x_test"][:1280].reshape(-1, 28, 28, 1) / np.float32(255)

    def seconds(batches: int) -> float:
        network = robustlab.build_network("small_cnn", (28, 28, 1), 10)
        pieces = zip(np.split(x, batches), np.split(np.argmax(network(x), 1), batches), strict=True)
        attack = getattr(robustlab, name)
        return seconds_of(lambda: [attack(network, *piece, 0.01) for piece in pieces])

    seconds(1)
    _row(f"`{name}` on ten batches", seconds(10), "one call on all", seconds(1))


def a_million_rows(folder: Path, has_copies: bool) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(_ROWS, 16)).round(4)).add_prefix("number_")
    frame["count"] = random.integers(999, size=_ROWS)
    frame["kind"] = random.choice([*"abcde"], _ROWS)
    frame["label"] = random.choice(["yes", "no", ""], _ROWS)
    if has_copies:
        frame = frame.sample(frac=1, replace=True, random_state=0)
    frame.to_csv(file := folder / "table.csv", index=False)
    ours = seconds_of(lambda: new_state(make_plan(RunRequest.of(dataset=file))))
    title = "A million rows with copies" if has_copies else "A million rows"
    theirs = seconds_of(lambda: pd.read_csv(file))
    _row(f"{title}, up to the first step", ours, "`pandas.read_csv`", theirs)


def a_small_search(folder: Path) -> None:
    words = [sys.executable, str(_ROOT / "tune.py"), "--trials=3", "--steps=60", f"--out={folder}"]
    total = seconds_of(lambda: subprocess.run(words, check=True, capture_output=True))
    training = seconds_of(lambda: _train_three_runs(folder))
    _row("`tune.py`, three trials of 60 steps", total, "training three runs", training)


def _train_three_runs(folder: Path) -> None:
    """Their steps and their tracing, with no test and no export."""
    plan = make_plan(RunRequest.of(steps=60))
    for name in "abc":
        (folder / name).mkdir()
        advance(plan, new_state(plan), RunFolder(folder / name), None, plan.settings.steps)


def _row(job: str, seconds: float, rival: str, rivals_seconds: float) -> None:
    ratio = seconds / rivals_seconds
    print_row(job, f"{seconds:.1f}", rival, f"{rivals_seconds:.1f}", f"{ratio:.1f}")


def main() -> None:
    print(hardware())
    print_header("Job", "Seconds", "Beside", "Seconds", "Ratio")
    for name in ("fgsm", "pgd"):
        attacks_in_a_loop(name)
    with tempfile.TemporaryDirectory() as folder:
        a_million_rows(Path(folder), has_copies=False)
        a_million_rows(Path(folder), has_copies=True)
        a_small_search(Path(folder, "search"))


if __name__ == "__main__":
    main()
