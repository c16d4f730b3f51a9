"""SSDRL beside plain training on three small data sets, with four fifths of their labels removed.

python -m benchmarks.own_data [FOLDER]
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import pandas as pd

import robustlab
from benchmarks.published import data_folder
from benchmarks.timing import print_header, print_row
from evaluation.intervals import with_interval
from storage.formats import read_json

_LABEL_COLUMNS = {"sign_digits": None, "penguins.csv": "species", "breast_cancer.csv": "label"}


def thinned(source: Path, target: Path, label_column: str | None) -> None:
    """Every fifth example keeps its label."""
    if label_column is None:
        for number, file in enumerate(sorted(source.glob("*/*"))):
            folder = target / ("unlabeled" if number % 5 else file.parent.name)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{number}{file.suffix}")
        return
    table = pd.read_csv(source, dtype=str, keep_default_na=False)
    table.loc[table.index % 5 > 0, label_column] = ""
    table.to_csv(target, index=False)


def main(name: str = "runs/benchmark-own") -> None:
    folder = Path(name)
    folder.mkdir(parents=True, exist_ok=True)
    print_header("Data", "Labels", "Test", "l2 radius", "Method", "Clean error", "Robust error")
    for dataset, column in _LABEL_COLUMNS.items():
        thinned(data_folder() / "own" / dataset, folder / dataset, column)
        for method in ("ssdrl", "erm"):
            flags: dict[str, Any] = {"dataset": folder / dataset, "label_column": column}
            run = robustlab.train(method=method, out=folder / f"{method}-{dataset}", **flags)
            result, report = read_json(run / "result.json"), read_json(run / "report/report.json")
            main = report["results"][report["models"][0]["main_result"]]
            labels = f"{result['labels']} + {result['validation_labels']}"
            errors = report["clean_error"], main["robust_error"]
            cells = (with_interval(error, report["examples"]) for error in errors)
            print_row(dataset, labels, report["examples"], main["epsilon"], method, *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
