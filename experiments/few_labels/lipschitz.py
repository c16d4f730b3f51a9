"""Lipschitz networks from few labels, beside the same run on the labels alone."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from evaluation.evaluate import evaluate
from experiments.drawing import by_seed, spread
from experiments.experiment import Experiment, Findings, Job, Row, seeds_of
from experiments.few_labels.cases import CREDIT, find_data
from experiments.few_labels.pages import plot, warnings
from experiments.request import Request
from experiments.runs import shared_run, training_seconds
from experiments.verdicts import judge
from flags.data import SAMPLE, DataConfig
from flags.options import values_for
from training.request import RunRequest, loosely

_RUN, _TWIN = "ssdrl", "labels alone"
_SMOKE = {"steps": 5, "teacher": "none", "batch_size": 16, "unlabeled_batch_size": 16}
_CASES: list[tuple[str, dict[str, Any]]] = [
    ("mnist.npz", {"labels": 100, "eval_epsilon": 1.0}),
    ("pendigits.csv", {"labels": 100, "eval_epsilon": 0.32, "label_column": "label"}),
    ("cifar10_part.npz", {"labels": 4000, "eval_epsilon": 36 / 255}),
    ("mnist.npz", {"labels": 1000, "eval_epsilon": 1.58}),
    ("svhn_part.npz", {"labels": 1000, "eval_epsilon": 36 / 255}),
    ("credit_default.csv", {"labels": 500, **CREDIT}),
    ("solar_cells.npz", {"labels": 200}),
]
_COLUMNS = {
    (_RUN, "clean_error"): "clean",
    (_RUN, "robust_error"): "attacked",
    (_RUN, "certified_error"): "certified",
    (_TWIN, "certified_error"): "certified, from the labels alone",
    (_RUN, "teachers_robust_error"): "its teacher, attacked",
}


def _cases(request: Request) -> list[dict[str, Any]]:
    """--dataset alone, or else those that lie under --data_dir, or the sample."""
    if "dataset" in request.given:
        name = Path(request.given["dataset"]).name
        return [flags | request.given for file, flags in _CASES if file == name] or [request.given]
    paths = ((find_data(request, file), flags) for file, flags in _CASES)
    found = [flags | {"dataset": path} for path, flags in paths if path]
    return [flags | request.given for flags in found or [{"dataset": SAMPLE, "labels": 100}]]


def _jobs(request: Request) -> list[Job]:
    is_smoke = request.config.scale == "smoke"
    options = {"examples": request.config.examples or (16 if is_smoke else None)}

    def job(flags: dict[str, Any], variant: str, seed: int) -> Job:
        own = {"seed": seed, "labels_only": variant == _TWIN}
        run = loosely({"network": "lipschitz"} | (_SMOKE if is_smoke else {}) | flags | own)
        data = f"{Path(flags['dataset']).stem}, {flags.get('labels', 'all')}"
        seconds = functools.partial(training_seconds, run.but(proved_phi=True, steps=5000))
        tags = {"data": data, "method": variant, "seed": seed}
        return Job(tags, lipschitz_errors, run, options, seconds)

    return [
        job(flags, variant, seed)
        for seed in seeds_of(request)
        for flags in _cases(request)
        for variant in (_RUN, _TWIN)
    ]


def lipschitz_errors(grid: Path, request: RunRequest, examples: int | None) -> list[Row]:
    """The twin is not attacked. The teacher is, where it was trained for the same radius."""
    run = shared_run(grid, request)
    result, data = run.result(), values_for(DataConfig, request.given)
    kept = "objective", "labels", "eval_epsilon", "clean_error", "certified_error", "collapsed"
    row = {name: result[name] for name in (*kept, "seconds")} | {"failed_checks": ""}
    if request.given["labels_only"]:
        return [row]
    with_teacher = run.teacher.exists() and "eval_epsilon" not in request.given
    models = [run.path, *[run.teacher] * with_teacher]
    report = evaluate(models, epsilon=result["eval_epsilon"], examples=examples, **data)
    errors = (model["results"][0]["robust_error"] for model in report.models)
    failed = [check["name"] for check in report.checks if check["status"] == "fail"]
    row |= dict(zip(("robust_error", "teachers_robust_error"), errors, strict=False))
    return [row | {"failed_checks": "; ".join(failed)}]


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    def errors(data: str, method: str, column: str) -> pd.Series:
        if column not in rows:
            return pd.Series()
        return by_seed(rows, column, data=data, method=method).dropna()

    table = pd.DataFrame(
        {"data, labels": data, "l2 radius": f"{runs.eval_epsilon.mean():.3g}", "seeds": len(runs)}
        | {
            words: spread(found) if len(found := errors(data, *key)) else ""
            for key, words in _COLUMNS.items()
        }
        | {"seconds": f"{runs.seconds.mean():.0f}"}
        for data, runs in rows[rows.method == _RUN].groupby("data", sort=False)
    )
    claims = [
        judge(
            f"On {data} labels, the unlabelled rows cut the certified error.",
            "That from the labels alone less the run's, in points",
            errors(data, _TWIN, "certified_error") - errors(data, _RUN, "certified_error"),
            above=0,
        )
        for data in rows.data.unique()
    ]
    figure = plot(rows, {"clean_error": "clean", "certified_error": "certified"})
    return Findings(figure, {"Test error (%)": table}, claims, warnings(rows))


def _describe(request: Request) -> str:
    examples = _jobs(request)[0].options["examples"]
    return (
        "Every run has --network=lipschitz and its defaults. The certified error is that of the "
        f"Lipschitz bound alone, on all test examples; the strong attack meets {examples or 'all'} "
        "of them. The seconds of training include the teacher's."
    )


EXPERIMENT = Experiment("Lipschitz networks from few labels", _jobs, _conclude, _describe)
