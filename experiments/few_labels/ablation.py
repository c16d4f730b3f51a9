"""SSDRL with each of its additions taken away in turn."""

from typing import Any

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, seeds_of
from experiments.few_labels.cases import cases_of, missing_note
from experiments.few_labels.pages import error_table, plot, warnings
from experiments.request import Request
from experiments.verdicts import judge

_WITHOUT: dict[str, dict[str, Any]] = {
    "no steering": {"steer": False},
    "no augmentation": {"augment": 0.0},
    "Adam": {"optimizer": "adam"},
    "no averaging": {"weight_average": 0.0},
    "a fixed gamma": {"target_radius": None},
}


def _jobs(request: Request) -> list[Job]:
    return [
        case.job(request, title, {"method": "ssdrl", "seed": seed} | flags)
        for seed in seeds_of(request)
        for case in cases_of(request)
        for title, flags in [("ssdrl", dict[str, Any]()), *_WITHOUT.items()]
    ]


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
    return Findings(plot(rows), tables, claims, [*warnings(rows), *missing_note(request)])


def _describe(request: Request) -> str:
    return (
        "Each column changes one of SSDRL's defaults. The data, radii and attack are those of "
        f"few_labels. Seeds: {len(seeds_of(request))}."
    )


EXPERIMENT = Experiment("What each addition to SSDRL earns", _jobs, _conclude, _describe)
