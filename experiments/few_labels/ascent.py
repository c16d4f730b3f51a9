"""SSDRL with an ascent, on seven data sets: against its baselines, and without each addition."""

import functools
from pathlib import Path

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, seeds_of
from experiments.few_labels.cases import CREDIT, Flags, cases_of, examples_of, findings_of, job_of
from experiments.request import Request
from experiments.verdicts import judge

_CASES: list[tuple[str, Flags]] = [
    ("pendigits.csv", {"labels": 100, "eval_epsilon": 0.32, "label_column": "label"}),
    ("credit_default.csv", {"labels": 500, **CREDIT}),
    ("mnist.npz", {"labels": 100, "eval_epsilon": 1.0}),
    ("solar_cells.npz", {"labels": 200}),
    ("sign_digits", {"labels": 100, "eval_epsilon": 0.85}),
    ("svhn_part.npz", {"labels": 1000, "eval_epsilon": 0.5}),
    ("cifar10_part.npz", {"labels": 4000, "eval_epsilon": 0.5}),
]
_METHODS = {name: {"method": name} for name in ("ssdrl", "drl", "vat", "erm")}
_WITHOUT: dict[str, Flags] = {
    "no steering": {"steer": False},
    "no augmentation": {"augment": 0.0},
    "Adam": {"optimizer": "adam"},
    "no averaging": {"weight_average": 0.0},
    "a fixed gamma": {"target_radius": None},
}
_EXAMPLES = 1000


def _jobs(variants: dict[str, Flags], request: Request) -> list[Job]:
    return [
        job_of(
            request,
            case | {"proved_phi": False},  # A table has an ascent only if it is asked for.
            {"method": "ssdrl"} | flags,
            {"method": name, "seed": seed},
            examples=examples_of(request, _EXAMPLES),
        )
        for seed in seeds_of(request)
        for case in cases_of(request, _CASES)
        for name, flags in variants.items()
    ]


def _excess(rows: pd.DataFrame, error: str, method: str) -> pd.Series:
    return by_seed(rows, error, method=method) - by_seed(rows, error, method="ssdrl")


def _missing(request: Request, rows: pd.DataFrame) -> list[str]:
    missing = [file for file, _ in _CASES if Path(file).stem not in set(rows.data)]
    if not missing or "dataset" in request.given:
        return []
    return [f"Left out, as they are not under --data_dir: {', '.join(missing)}."]


def _conclude_baselines(request: Request, rows: pd.DataFrame) -> Findings:
    claims = [
        judge(
            f"On average the unlabelled rows cut the {words} error.",
            "DRL's less SSDRL's over all sets, in points",
            _excess(rows, error, "drl"),
            above=0,
        )
        for error, words in {"clean_error": "clean", "robust_error": "attacked"}.items()
    ]
    return findings_of(rows, claims, *_missing(request, rows))


def _conclude_ablation(request: Request, rows: pd.DataFrame) -> Findings:
    claims = [
        judge(
            f"With {name}, the attacked error is higher.",
            "Its error less that of the defaults, over all sets, in points",
            _excess(rows, "robust_error", name),
            above=0,
        )
        for name in _WITHOUT
    ]
    return findings_of(rows, claims, *_missing(request, rows))


def _describe(request: Request) -> str:
    return (
        "Every run has the defaults that the data chooses, except for what its name says. For "
        f"each of {len(seeds_of(request))} seeds, the runs share their labelled rows. The strong "
        f"attack is in l2, on {examples_of(request, _EXAMPLES) or 'all'} test examples at most. "
        "Clean errors are on all."
    )


BASELINES = Experiment(
    "Few labels on seven data sets",
    functools.partial(_jobs, _METHODS),
    _conclude_baselines,
    _describe,
)
ABLATION = Experiment(
    "What each addition to SSDRL earns",
    functools.partial(_jobs, {"ssdrl": {}, **_WITHOUT}),
    _conclude_ablation,
    _describe,
)
