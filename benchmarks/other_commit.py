"""The default commands of this checkout, in turns with those of another.

git worktree add ../other COMMIT && python -m benchmarks.other_commit ../other
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import published
from benchmarks.timing import hardware, print_header, print_row, seconds_of

_CROWN = """
import robustlab
from benchmarks import published
x, y = published.mnist()
proved = robustlab.certify(published.network("wong_kolter_cnn"), x, y, 0.1, certificate="crown")
print(f"Unproved: {1 - proved.mean():.2%}")
"""
_FIGURES = "Clean test error", "Certified error", "epsilon 1 ", "Unproved"


def _jobs(root: Path) -> dict[str, list[object]]:
    train, data = root / "train.py", published.data_folder()
    table = f"--dataset={data / 'own/magic.csv'}", "--labels=1000"
    return {
        "the default run on digits": [train, "--out=digits"],
        "`eval.py` on that run": [root / "eval.py", "--model=digits"],
        "its Lipschitz student": [train, "--network=lipschitz", "--teacher=digits"],
        "the default run on a table": [train, *table],
        "CROWN on the Wong-Kolter network": ["-c", _CROWN],
    }


def _run(root: Path, words: list[object], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("w") as log:
        environment = os.environ | {"PYTHONPATH": str(root)}
        command = [sys.executable, *map(str, words)]
        subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log, check=True)


def main(other: str) -> None:
    roots = Path(__file__).parent.parent, Path(other).absolute()
    print(hardware())
    print_header("Work", "Seconds here", "Seconds there", "Ratio", "Result here", "Result there")
    with tempfile.TemporaryDirectory() as folder:
        for name in _jobs(roots[0]):
            seconds, results = [], []
            for number, root in enumerate(roots):
                home = Path(folder, str(number))
                seconds.append(seconds_of(functools.partial(_run, root, _jobs(root)[name], home)))
                lines = (home / "log").read_text().splitlines()
                results.append("; ".join(line for line in lines if line.startswith(_FIGURES)))
            ratio = f"{seconds[0] / seconds[1]:.2f}"
            print_row(name, *(f"{one:.0f}" for one in seconds), ratio, *results)


if __name__ == "__main__":
    main(*sys.argv[1:])
