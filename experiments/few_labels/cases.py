"""What the few-label experiments share: finding their data, their jobs, and their findings."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from evaluation.report.figures import literal, panels
from experiments.contestant import own_errors, warnings_in
from experiments.drawing import by_seed, spread
from experiments.experiment import Findings, Job
from experiments.request import Request
from experiments.runs import training_seconds
from experiments.verdicts import Claim
from flags.data import SAMPLE
from training.request import loosely

Flags = dict[str, Any]

CREDIT = {"label_column": "default_payment_next_month", "drop_columns": ("ID",)}
ERRORS = {"clean_error": "clean", "robust_error": "attacked", "certified_error": "certified"}
_SMOKE = {"network": "linear", "steps": 10}


def find_data(request: Request, name: str) -> str | None:
    """A file in --data_dir or a folder below it."""
    folder = request.given.get("data_dir") or os.environ.get("ROBUSTLAB_TEST_DATA")
    if not folder or request.config.scale == "smoke":
        return None
    paths = [*Path(folder).glob(name), *Path(folder).glob(f"*/{name}")]
    return str(paths[0].absolute()) if paths else None


def cases_of(request: Request, cases: Sequence[tuple[str, Flags]]) -> list[Flags]:
    """The flags for --dataset alone, or else for the files under --data_dir, or for the sample."""
    if "dataset" in request.given:
        dataset = request.given["dataset"]
        known = [flags for file, flags in cases if file == Path(dataset).name]
        return [flags | {"dataset": dataset} for flags in known or [{}]]
    paths = ((find_data(request, file), flags) for file, flags in cases)
    found = [flags | {"dataset": path} for path, flags in paths if path]
    return found or [{"dataset": SAMPLE, "labels": 100}]


def examples_of(request: Request, on_a_cpu: int | None) -> int | None:
    return request.config.examples or {"smoke": 16, "cpu": on_a_cpu}.get(request.config.scale)


def job_of(
    request: Request,
    case: Flags,
    variant: Flags,
    tags: Flags,
    work: Any = own_errors,
    **options: Any,
) -> Job:
    """The user's flags count for more than the case's, and for less than the variant's."""
    smoke = _SMOKE if request.config.scale == "smoke" else {}
    run = loosely(case | smoke | request.given | variant | {"seed": tags["seed"]})
    seconds = functools.partial(training_seconds, run.but(network="medium_cnn"))
    return Job({"data": Path(case["dataset"]).stem} | tags, work, run, options, seconds)


def findings_of(rows: pd.DataFrame, claims: Sequence[Claim], *notes: str) -> Findings:
    errors = {name: words for name, words in ERRORS.items() if name in rows}

    def line(data: str, method: str, runs: pd.DataFrame) -> dict[str, Any]:
        cells = {"data": data, "run": method, "seeds": runs.seed.nunique()}
        for name, form in {"labels": ".0f", "epsilon": ".3g", "seconds": ".0f"}.items():
            cells[name] = format(runs[name].mean(), form) if runs[name].notna().any() else ""
        for name, words in errors.items():
            values = by_seed(runs, name).dropna()
            cells[words] = spread(values) if len(values) else ""
        return cells

    table = pd.DataFrame(
        line(data, method, runs)
        for data, of_the_data in rows.groupby("data", sort=False)
        for method, runs in of_the_data.groupby("method", sort=False)
    )
    figure = _plot(rows, errors)
    return Findings(figure, {"Test error (%)": table}, claims, [*warnings_in(rows), *notes])


def _plot(rows: pd.DataFrame, errors: dict[str, str]) -> Figure:
    sets, methods = rows.data.unique(), rows.method.unique()
    figure, axes = panels(
        len(errors), width=4.5, height=1.6 + 0.13 * len(sets) * (len(methods) + 1)
    )
    for panel, (y, words) in zip(axes, errors.items(), strict=True):
        for number, method in enumerate(methods):
            places = [i * (len(methods) + 1) + number for i in range(len(sets))]
            seeds = [by_seed(rows, y, data=data, method=method) for data in sets]
            panel.barh(places, [one.mean() for one in seeds], 0.9, label=literal(method))
            for place, values in zip(places, seeds, strict=True):
                panel.plot(values, [place] * len(values), "k.", markersize=2)
        middles = [i * (len(methods) + 1) + (len(methods) - 1) / 2 for i in range(len(sets))]
        panel.set_yticks(middles, [literal(data) if panel is axes[0] else "" for data in sets])
        panel.set(xlabel=f"{words} test error (%)", ylim=(len(sets) * (len(methods) + 1) - 1, -1))
    axes[-1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
