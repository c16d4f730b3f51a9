"""The step's time and the memory against the size of the data.

python -m benchmarks.data_scaling [FOLDER]      FOLDER needs 8 GB, and is kept for another run
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import hardware, print_header, print_row
from data.sources import load_dataset
from flags.data import DataConfig

_TRAIN = Path(__file__).parent.parent / "train.py"
_PHOTOS, _SIDE = 40_000, 224


def measure(run: Path, *flags: str) -> str:
    """Seconds in all and for a step, and the peak of the memory that is not a mapped file."""
    words = [
        sys.executable,
        str(_TRAIN),
        f"--out={run}",
        "--method=fast_ssdrl",
        "--labels=1000",
        *flags,
    ]
    peak, started = 0.0, time.monotonic()
    rows: dict[int, float] = {}
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            sizes = [int(line.split()[1]) / 1024 for line in status if line.startswith("RssAnon")]
            peak = max([peak, *sizes])
            if (run / "history.csv").exists():
                last = (run / "history.csv").read_text().splitlines()[-1]
                rows.setdefault(int(last.partition(",")[0]), time.monotonic())
            time.sleep(0.02)
    assert process.returncode == 0
    step = np.median(np.diff(list(rows.values())) / np.diff(list(rows)))
    return f"{time.monotonic() - started:.0f} | {1000 * step:.0f} | {peak:.0f}"


def make_photos(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(_PHOTOS):
        file = folder / f"class{number % 4}" / f"{number}.jpg"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            colors = np.uint8(random.integers(0, 160, (7, 7, 3)) + 30 * (number % 4))
            Image.fromarray(colors).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).save(file)


def main(name: str = "runs/benchmark-data") -> None:
    folder, stamp = Path(name).absolute(), int(time.time())
    make_photos(folder / "photos")
    print(hardware())
    print_header("Data", "Its MB", "Seconds", "ms a step", "Peak MB beyond the cache")
    dataset = load_dataset(DataConfig())
    for count in (60_000, 600_000):
        rows = np.arange(count) % 12_000
        np.savez(folder / "digits.npz", x_train=dataset.x[rows], y_train=dataset.y[rows])
        cells = measure(
            folder / f"{stamp}-{count}", f"--dataset={folder / 'digits.npz'}", "--steps=300"
        )
        print(f"| {count:,} digits | {count * 784 / 2**20:.0f} | {cells} |", flush=True)
    flags = (
        f"--dataset={folder / 'photos'}",
        f"--data_dir={folder}",
        f"--image_size={_SIDE}",
        "--steps=12",
        "--validate_every=3",
    )
    cells = measure(folder / f"{stamp}-photos", *flags)
    print_row(f"{_PHOTOS:,} photos of {_SIDE}x{_SIDE}", _PHOTOS * 3 * _SIDE**2 // 2**20, cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
