"""One method on one seed of a comparison: tuned if asked, trained, and attacked."""

from pathlib import Path
from typing import Any

from data.dataset import digest_of
from evaluation.entry import evaluate
from experiments.experiment import Row
from experiments.runs import shared_run, waiting_for
from flags.data import DataConfig
from flags.options import values_for
from flags.tuning import Search, TuneConfig
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.safety import Diverged
from training.tuning.search import NoWinner, tune_with
from training.tuning.space import NothingToSearch

_SPLIT = ("labels", "unlabeled", "validation_labels", "split_hash")


def compared_errors(
    grid: Path,
    flags: dict[str, Any],
    radii: list[tuple[str, float]],
    examples: int | None,
    trials: int,
    fixed: list[str],
) -> list[Row]:
    try:
        run = _tuned_run(grid, flags, trials, fixed) if trials else shared_run(grid, flags)
    except Diverged as error:
        return [{"failure": error.what}]
    except NoWinner:
        return [{"failure": "Every trial of its search failed."}]
    except NothingToSearch:
        run = shared_run(grid, flags)
    result, doubts = run.result(), []
    row = {name: result[name] for name in (*_SPLIT, "clean_error", "balanced_error")}
    for norm, radius in radii:
        data = values_for(DataConfig, flags)
        report = evaluate(run.path, norm=norm, epsilon=radius, examples=examples, **data)
        row |= {
            f"{norm}_epsilon": radius,
            f"{norm}_error": report.results[0]["robust_error"],
            f"balanced_{norm}_error": report.results[0]["balanced_error"],
        }
        doubts += [
            f"{check['status']} on '{check['name']}' in {norm}"
            for check in report.checks
            if check["status"] != "pass"
        ]
    return [row | {"seconds": result["seconds"], "doubts": "; ".join(doubts + result["warnings"])}]


def _tuned_run(grid: Path, flags: dict[str, Any], trials: int, fixed: list[str]) -> RunFolder:
    """The search runs once, on seed 0. Other seeds train with its winner's settings."""
    first = flags | {"seed": 0, "report": False}
    name = digest_of(make_plan(first).identity(), trials, fixed)
    with waiting_for(grid / "searches" / name) as folder:
        tune_with(Search(TuneConfig(trials=trials, out=str(folder)), first, frozenset(fixed)))
    best = RunFolder(folder / "best")
    if flags["seed"] == 0:
        return best
    settings = {name: value for name, value in best.flags().items() if name != "split_seed"}
    kept = {name: flags[name] for name in ("method", "network", "seed")}
    return shared_run(grid, settings | values_for(DataConfig, flags) | kept)
