"""SSDRL with each of its additions taken away in turn."""

from pathlib import Path
from typing import Any

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, Row, seeds_of
from experiments.few_labels.cases import cases_of, few_label_errors, missing_note
from experiments.few_labels.pages import doubts, error_table, plot
from experiments.verdicts import judge
from flags.reproduction import Request
from flags.run_request import RunRequest
from training.plan import make_plan

_FIXED_GAMMA = "a fixed gamma"
_WITHOUT: dict[str, dict[str, Any]] = {
    "no steering": {"steer": False, "label_tolerance": 0.01},
    "no augmentation": {"augment": 0.0},
    "Adam": {"optimizer": "adam"},
    "no averaging": {"weight_average": 0.0},
    _FIXED_GAMMA: {},
}


def _jobs(request: Request) -> list[Job]:
    works = {_FIXED_GAMMA: fixed_gamma_errors}
    return [
        case.job(request, title, {"method": "ssdrl", "seed": seed} | flags, works.get(title))
        for seed in seeds_of(request)
        for case in cases_of(request)
        for title, flags in [("ssdrl", dict[str, Any]()), *_WITHOUT.items()]
    ]


def fixed_gamma_errors(grid: Path, request: RunRequest, examples: int | None) -> list[Row]:
    """Gamma stays at the value from which it would be adapted, which the data decides."""
    gamma = make_plan(request).config.flag_values()["gamma"]
    return few_label_errors(grid, request.but(gamma=gamma), examples)


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    claims = [
        judge(
            f"With {title}, the attacked error is higher.",
            "Its error less that of the defaults, over all sets, in points",
            by_seed(rows, "l2_error", method=title) - by_seed(rows, "l2_error", method="ssdrl"),
            above=0,
        )
        for title in _WITHOUT
    ]
    tables = {"Test error (%), clean / under the strong attack": error_table(rows)}
    return Findings(plot(rows), tables, claims, [*doubts(rows), *missing_note(request)])


def _describe(request: Request) -> str:
    return (
        "Each column changes one of SSDRL's defaults. The data, radii and attack are those of "
        f"few_labels. Seeds: {len(seeds_of(request))}."
    )


EXPERIMENT = Experiment("What each addition to SSDRL earns", _jobs, _conclude, _describe)
