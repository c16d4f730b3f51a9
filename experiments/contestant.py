"""One method on one seed of a comparison: tuned if asked, trained, and attacked."""

import dataclasses
from pathlib import Path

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
from training.safety import Diverged
from training.tuning.search import NoWinner, tune_with
from training.tuning.space import NothingToSearch, Search

_SPLIT = ("labels", "unlabeled", "validation_labels", "split_hash", "input_space")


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
    result, warnings = run.result(), []
    row = {name: result[name] for name in ("objective", *_SPLIT, "clean_error", "balanced_error")}
    for norm, radius in radii:
        data = values_for(DataConfig, request.given)
        report = evaluate(run.path, norm=norm, epsilon=radius, examples=examples, **data)
        row |= {
            f"{norm}_epsilon": radius,
            f"{norm}_error": report.results[0]["robust_error"],
            f"balanced_{norm}_error": report.results[0]["balanced_error"],
        }
        warnings += [
            f"{check['status']} on '{check['name']}' in {norm}"
            for check in report.checks
            if check["status"] != "pass"
        ]
    return [
        row | {"seconds": result["seconds"], "warnings": "; ".join(warnings + result["warnings"])}
    ]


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
