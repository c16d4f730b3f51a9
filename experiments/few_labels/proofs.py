"""Certified training from few labels, beside the same run on the labels alone."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from evaluation.evaluate import evaluate
from experiments.drawing import by_seed, spread
from experiments.experiment import Experiment, Findings, Job, Row, dataset_of, seeds_of
from experiments.few_labels.cases import find_data
from experiments.few_labels.pages import plot, warnings
from experiments.request import Request
from experiments.runs import shared_run, training_seconds
from experiments.verdicts import judge
from flags.data import DataConfig
from flags.options import values_for
from training.request import RunRequest, loosely

_SECONDS = 0.5  # The verifier's, for each example.
_SMOKE = {"network": "linear", "steps": 10, "teacher": "none"}
_ERRORS = {"clean_error": "clean", "robust_error": "attacked", "certified_error": "certified"}
_DEFAULTS, _TWIN = "ibp", "labels alone"
_VARIANTS: dict[str, dict[str, Any]] = {
    _DEFAULTS: {},
    _TWIN: {"labels_only": True},
    "no l1": {"l1": 0.0},
    "steered": {"teacher": "none"},
}


def _jobs(request: Request) -> list[Job]:
    """On images the two side questions, and all labels, get the first seed alone."""
    is_smoke, seeds = request.config.scale == "smoke", seeds_of(request)
    options = {"examples": request.config.examples or (16 if is_smoke else None)}

    def job(data: str, variant: str, seed: int, flags: dict[str, Any]) -> Job:
        flags = flags | (_SMOKE if is_smoke else {}) | request.given | _VARIANTS[variant]
        run = loosely(flags | {"seed": seed})
        seconds = functools.partial(training_seconds, run.but(network="mnist_cnn"))
        return Job(
            {"data": data, "method": variant, "seed": seed}, proved_errors, run, options, seconds
        )

    dataset = dataset_of(request, find_data(request, "mnist.npz") or "mnist")
    recipe, name = {"recipe": "mnist_certified", "dataset": dataset}, Path(dataset).stem
    jobs = [
        job(f"{name}, {epsilon}", variant, seed, recipe | {"epsilon": epsilon})
        for seed in seeds
        for epsilon in ((0.1,) if is_smoke else (0.1, 0.3))
        for variant in (_VARIANTS if (seed, epsilon) == (0, 0.1) else (_DEFAULTS, _TWIN))
    ]
    jobs.append(job(f"{name}, all labels, 0.1", _DEFAULTS, 0, recipe | {"labels": "all"}))
    if "dataset" not in request.given and (table := find_data(request, "pendigits.csv")):
        flags = {"method": "ibp", "dataset": table, "label_column": "label", "labels": 100}
        jobs += [
            job("pendigits, 0.1", variant, seed, flags | {"epsilon": 0.1})
            for seed in seeds
            for variant in _VARIANTS
        ]
    return jobs


def proved_errors(grid: Path, request: RunRequest, examples: int | None) -> list[Row]:
    run = shared_run(grid, request)
    result, data = run.result(), values_for(DataConfig, request.given)
    report = evaluate(
        run.path,
        epsilon=run.flags()["epsilon"],
        examples=examples,
        certify=True,
        certify_seconds=_SECONDS,
        **data,
    )
    (found,) = report.results
    failed = [check["name"] for check in report.checks if check["status"] == "fail"]
    return [
        {
            name: result[name]
            for name in ("objective", "labels", "clean_error", "collapsed", "seconds")
        }
        | {name: found[name] for name in ("robust_error", "certified_error")}
        | {"failed_checks": "; ".join(failed)}
    ]


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    def certified(data: str, method: str) -> pd.Series:
        return by_seed(rows, "certified_error", data=data, method=method)

    table = pd.DataFrame(
        {
            "data, l-inf radius": data,
            "run": method,
            "objective": group.objective.iloc[0],
            "seeds": len(group),
        }
        | {words: spread(by_seed(group, y)) for y, words in _ERRORS.items()}
        | {"seconds": f"{group.seconds.mean():.0f}"}
        for data, runs in rows.groupby("data", sort=False)
        for method, group in runs.groupby("method", sort=False)
    )
    claims = [
        judge(
            f"On {data}, the unlabelled rows cut the certified error.",
            "That from the labels alone less the run's, in points",
            certified(data, _TWIN) - certified(data, _DEFAULTS),
            above=0,
        )
        for data in rows.data[rows.method == _TWIN].unique()
    ]
    figure = plot(rows, {y: _ERRORS[y] for y in ("clean_error", "certified_error")})
    return Findings(figure, {"Test error (%)": table}, claims, warnings(rows))


def _describe(request: Request) -> str:
    examples = _jobs(request)[0].options["examples"]
    return (
        "Images have --recipe=mnist_certified, and the table has the defaults and 100 labels. The "
        f"exported model is attacked and certified on {examples or 'all'} test examples, with "
        f"{_SECONDS} s of search for each. The seconds of training include the teacher's."
    )


EXPERIMENT = Experiment("Proofs from few labels", _jobs, _conclude, _describe)
