"""One method on one seed of an experiment: tuned if asked, trained, and attacked."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from data.dataset import digest_of
from evaluation.evaluate import evaluate
from experiments.experiment import Row
from experiments.runs import shared_run, waiting_for
from flags.data import DataConfig
from flags.options import values_for
from flags.tuning import TuneConfig
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.request import RunRequest
from training.student.safety import Diverged
from training.tuning.search import NoWinner, tune_with
from training.tuning.space import NothingToSearch, Search

_OF_THE_RESULT = (
    *("objective", "labels", "unlabeled", "validation_labels", "split_hash", "input_space"),
    *("clean_error", "balanced_error", "seconds"),
)


def compared_errors(
    grid: Path,
    request: RunRequest,
    radii: list[tuple[str, float]],
    examples: int | None,
    trials: int,
    fixed: list[str],
) -> list[Row]:
    try:
        run = _tuned_run(grid, request, trials, fixed) if trials else shared_run(grid, request)
    except Diverged as error:
        return [{"failure": error.what}]
    except NoWinner:
        return [{"failure": "Every trial of its search failed."}]
    except NothingToSearch:
        run = shared_run(grid, request)
    row: Row = {}
    warnings = []
    for norm, radius in radii:
        found = errors_of(run, request, examples, norm=norm, epsilon=radius)
        row |= {
            f"{norm}_epsilon": radius,
            f"{norm}_error": found["robust_error"],
            f"balanced_{norm}_error": found["balanced_robust_error"],
        }
        warnings += [f"{words} in {norm}" for words in found["warnings"].split("; ") if words]
    result = run.result()
    row = {name: result[name] for name in _OF_THE_RESULT} | row
    return [row | {"warnings": "; ".join(warnings + result["warnings"])}]


def own_errors(grid: Path, request: RunRequest, examples: int | None, **options: Any) -> list[Row]:
    """At the run's own radius. `options` are for `evaluate`."""
    run = shared_run(grid, request)
    result = run.result()
    found = errors_of(run, request, examples, epsilon=run.flags()["eval_epsilon"], **options)
    row = {name: result[name] for name in (*_OF_THE_RESULT, "majority_error")} | found
    if "certified_error" in result and not options:  # That one is on all test examples.
        row["certified_error"] = result["certified_error"]
    if result["collapsed"]:
        row["warnings"] = "it collapsed"
    teacher = result.get("teacher", {})
    return [row | {f"teachers_{k}": teacher[k] for k in ("clean_error", "is_used") if k in teacher}]


def errors_of(run: RunFolder, request: RunRequest, examples: int | None, **options: Any) -> Row:
    data = values_for(DataConfig, request.given)
    report = evaluate(run.path, examples=examples, **data, **options)
    (found,) = report.results
    unmet = [check for check in report.checks if check["status"] != "pass"]
    names = "epsilon", "robust_error", "certified_error"
    return {name: found[name] for name in names if name in found} | {
        "balanced_robust_error": found["balanced_error"],
        "warnings": "; ".join(f"{check['status']} on '{check['name']}'" for check in unmet),
    }


def warnings_in(rows: pd.DataFrame) -> list[str]:
    """A note for each run that had a warning."""
    notes = []
    for row in rows[rows.warnings.fillna("") != ""].itertuples():
        data = f" on {row.data}" if "data" in rows else ""
        notes.append(f"Warning: {row.method}{data}, seed {row.seed}: {row.warnings.rstrip('.')}.")
    return notes


def _tuned_run(grid: Path, request: RunRequest, trials: int, fixed: list[str]) -> RunFolder:
    """The search runs once, on seed 0. Other seeds train with its winner's settings."""
    first = dataclasses.replace(request.but(seed=0, report=False), is_searched=True)
    name = digest_of(make_plan(first).identity(), trials, fixed)
    with waiting_for(grid / "searches" / name) as folder:
        tune_with(Search(TuneConfig(trials=trials, out=str(folder)), first, frozenset(fixed)))
    best = RunFolder(folder / "best")
    if request.given["seed"] == 0:
        return best
    kept = {name: request.given[name] for name in ("method", "network", "seed")}
    kept |= values_for(DataConfig, request.given)
    return shared_run(grid, RunRequest(best.flags() | kept).but(split_seed=kept["seed"]))
