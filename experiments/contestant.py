"""One method on one seed of a comparison: tuned if asked, trained, and attacked."""

from pathlib import Path

from data.dataset import digest_of
from evaluation.evaluate import evaluate
from experiments.experiment import Row
from experiments.runs import shared_run, waiting_for
from flags.data import DataConfig
from flags.options import values_for
from flags.run_request import RunRequest
from flags.tuning import Search, TuneConfig
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.safety import Diverged
from training.tuning.search import NoWinner, tune_with
from training.tuning.space import NothingToSearch

_SPLIT = ("labels", "unlabeled", "validation_labels", "split_hash")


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
    result, doubts = run.result(), []
    row = {name: result[name] for name in (*_SPLIT, "clean_error", "balanced_error")}
    for norm, radius in radii:
        data = values_for(DataConfig, request.asked)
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


def _tuned_run(grid: Path, request: RunRequest, trials: int, fixed: list[str]) -> RunFolder:
    """The search runs once, on seed 0. Other seeds train with its winner's settings."""
    first = request.but(seed=0, report=False)
    name = digest_of(make_plan(first).identity(), trials, fixed)
    with waiting_for(grid / "searches" / name) as folder:
        tune_with(Search(TuneConfig(trials=trials, out=str(folder)), first, frozenset(fixed)))
    best = RunFolder(folder / "best")
    if request.config().seed == 0:
        return best
    kept = {name: request.asked[name] for name in ("method", "network", "seed")}
    kept |= values_for(DataConfig, request.asked)
    return shared_run(grid, RunRequest(best.flags(), edition=1).but(split_seed=None, **kept))
