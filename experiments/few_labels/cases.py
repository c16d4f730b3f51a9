"""The benchmark's data sets, and the work on one method, one set and one seed."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from core.extras import import_extra
from evaluation.evaluate import evaluate
from experiments.experiment import Job, Row
from experiments.request import Request
from experiments.runs import shared_run, training_seconds
from flags.data import SAMPLE, DataConfig
from flags.options import values_for
from training.plan import make_plan
from training.request import RunRequest, loosely

_SMOKE = {"network": "linear", "steps": 10}
_EXAMPLES = {"smoke": 16, "cpu": 1000, "paper": None}
CREDIT = {"label_column": "default_payment_next_month", "drop_columns": ("ID",)}
_SETS: dict[str, dict[str, Any]] = {
    "pendigits.csv": {"labels": 100, "eval_epsilon": 0.32, "label_column": "label"},
    "credit_default.csv": {"labels": 500, **CREDIT},
    "mnist.npz": {"labels": 100, "eval_epsilon": 1.0},
    "solar_cells.npz": {"labels": 200},
    "sign_digits": {"labels": 100, "eval_epsilon": 0.85},
    "svhn_part.npz": {"labels": 1000, "eval_epsilon": 0.5},
    "cifar10_part.npz": {"labels": 4000, "eval_epsilon": 0.5},
}


class Case(NamedTuple):
    name: str
    flags: dict[str, Any]

    def job(self, request: Request, title: str, flags: dict[str, Any], work: Any = None) -> Job:
        smoke = _SMOKE if request.config.scale == "smoke" else {}
        # These experiments are about the ascent, which a table has only if it is asked for.
        run = loosely({"proved_phi": False} | self.flags | smoke | request.given | flags)
        options = {"examples": request.config.examples or _EXAMPLES[request.config.scale]}
        seconds = functools.partial(training_seconds, run.but(network="medium_cnn"))
        tags = {"data": self.name, "method": title, "seed": flags["seed"]}
        return Job(tags, work or few_label_errors, run, options, seconds)


def cases_of(request: Request) -> list[Case]:
    """--dataset alone, or else those of the seven that lie under --data_dir, or the sample."""
    given = request.given
    if "dataset" in given:
        name = Path(given["dataset"]).name
        return [Case(Path(name).stem, _SETS.get(name, {}))]
    paths = {name: find_data(request, name) for name in _SETS}
    found = [Case(Path(p).stem, _SETS[name] | {"dataset": p}) for name, p in paths.items() if p]
    return found or [Case(SAMPLE, {"dataset": SAMPLE, "labels": 100})]


def find_data(request: Request, name: str) -> str | None:
    """A file in --data_dir or a folder below it."""
    folder = request.given.get("data_dir") or os.environ.get("ROBUSTLAB_TEST_DATA")
    if not folder or request.config.scale == "smoke":
        return None
    paths = [*Path(folder).glob(name), *Path(folder).glob(f"*/{name}")]
    return str(paths[0].absolute()) if paths else None


def missing_note(request: Request) -> list[str]:
    present = {case.name for case in cases_of(request)}
    missing = [name for name in _SETS if Path(name).stem not in present]
    note = f"Left out, as they are not under --data_dir: {', '.join(missing)}."
    return [note] if missing and "dataset" not in request.given else []


def few_label_errors(grid: Path, request: RunRequest, examples: int | None) -> list[Row]:
    run = shared_run(grid, request)
    result = run.result()
    report = evaluate(
        run.path,
        epsilon=run.flags()["eval_epsilon"],
        examples=examples,
        **values_for(DataConfig, request.given),
    )
    failed = [check["name"] for check in report.checks if check["status"] == "fail"]
    kept = (
        "objective",
        "labels",
        "unlabeled",
        "clean_error",
        "balanced_error",
        "majority_error",
        "collapsed",
        "seconds",
    )
    (attacked,) = report.results
    return [
        {name: result[name] for name in kept}
        | {"epsilon": attacked["epsilon"], "l2_error": attacked["robust_error"]}
        | {"failed_checks": "; ".join(failed), "warnings": len(result["warnings"])}
    ]


def boosting_errors(grid: Path, request: RunRequest, examples: int | None) -> list[Row]:
    """Trees have no gradient to attack along, so only the clean error is given."""
    plan, ensemble = make_plan(request), import_extra("sklearn.ensemble", "benchmarks", "Boosting")
    labeled, test, y = plan.split.labeled, plan.split.test, plan.dataset.y
    trees = ensemble.GradientBoostingClassifier(random_state=plan.settings.seed)
    wrong = trees.fit(plan.inputs(labeled), y[labeled]).predict(plan.inputs(test)) != y[test]
    balanced = np.mean([wrong[y[test] == label].mean() for label in np.unique(y[test])])
    return [{"clean_error": wrong.mean().item(), "balanced_error": balanced.item()}]
