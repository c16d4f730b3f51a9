"""Reading a table of a million rows, beside pandas. Each is the best of three.

python -m benchmarks.table_reading
"""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import hardware
from data.sources import load_dataset
from flags.data import DataConfig

_ROWS = 1_000_000


def main() -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(_ROWS, 16)).round(4)).add_prefix("number_")
    frame["count"] = random.integers(999, size=_ROWS)
    frame["kind"] = random.choice([*"abcde"], _ROWS)
    frame["label"] = random.choice(["yes", "no", ""], _ROWS)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        config = DataConfig(dataset=str(path))
        theirs = min(timeit.repeat(lambda: pd.read_csv(path), number=1, repeat=3))
        ours = min(timeit.repeat(lambda: load_dataset(config), number=1, repeat=3))
    print(f"{hardware()}\npandas {theirs:.1f} s, robustlab {ours:.1f} s: {ours / theirs:.1f} times")


if __name__ == "__main__":
    main()
