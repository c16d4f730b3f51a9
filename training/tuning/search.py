"""From the flags of tune.py to a finished search and its best run."""

from pathlib import Path
from typing import Any

from core.errors import InputError, RunStopped
from core.progress import log, short_path
from evaluation.report.tables import aligned
from flags.tuning import parse_tune_keywords
from models.devices import prepare_devices
from storage.checkpoints import inherit_checkpoint
from storage.ownership import Owner, check_folder, claim
from storage.run_folder import RunFolder
from training.in_memory import as_files
from training.pipeline import train_with
from training.plan import make_plan
from training.resuming import folder_for, going_on, is_plain, keeping_defaults, say_what_is_stored
from training.student.run import new_state
from training.summary import describe_plan
from training.tuning.oracles import make_oracle
from training.tuning.results import ranked, trial_table, write_results, write_trials
from training.tuning.roles import Role
from training.tuning.space import Search, SearchSpace
from training.tuning.trial import Trial
from training.tuning.tuner import trial_folder

_TRIALS_SHOWN = 5


class NoWinner(RunStopped):
    """Every trial failed."""


def tune(**flags: Any) -> Path:
    """Does what tune.py does with these flags, and returns the search's folder.

    Args:
        **flags: those of tune.py. `range` may be a dict, such as `{"epsilon": "0.5:4:log"}`.

    Example:
        search = robustlab.tune(method="erm", network="linear", steps=20, trials=2)
    """
    with as_files(flags) as flags:
        search = Search.of(parse_tune_keywords(flags))
        prepare_devices()
        return tune_with(search)


def tune_with(search: Search) -> Path:
    config, (space, folder) = search.config, _located(search)
    identity = _identity(search, space)
    say_what_is_stored(space.plan.request)
    oracle = make_oracle(space, config, folder / "oracle.json")
    role = Role(oracle, space, folder, config)
    if role.kind == "worker":
        if not role.wait_for(folder / "search.json"):
            raise InputError(f"No chief has begun a search in {folder}. All must share it.")
        check_folder(folder / "search.json", identity, "search")
        role.follow(is_over=(folder / "trials.csv").exists)
        return folder
    summary = describe_plan(space.plan, new_state(space.plan).method)
    with claim(folder / "search.json", identity, "search", space.plan.defaults):
        log.info("%s\nSearch:   %s, for the least %s", summary, config.search, space.objective)
        log.info("Space:    %s", identity["the space"])
        if oracle.file.exists():
            oracle.reload()
        if not (folder / "trials.csv").exists():
            role.lead()
        found = (Trial.load(trial_folder(folder, name)) for name in oracle.start_order)
        _conclude(space, folder, config.search, [trial for trial in found if trial])
    return folder


def _conclude(space: SearchSpace, folder: Path, kind: str, trials: list[Trial]) -> None:
    """Only here is the test split used, for the winner."""
    write_trials(folder / "trials.csv", trials)
    trials = ranked(trials, space.objective)
    if not trials or trials[0].failure:
        reason = f" The first: {trials[0].failure}" if trials else ""
        raise NoWinner(f"Every trial failed; {folder / 'trials.csv'} says why.{reason}")
    log.info("\n%s\n", aligned(trial_table(space, trials[:_TRIALS_SHOWN])))
    winner, best = trials[0], RunFolder(folder / "best")
    trial = RunFolder(trial_folder(folder, winner.name))
    request = going_on(space.run_with(winner.settings), trial).into(best.path)
    plan = make_plan(request)
    with best.claim(plan.identity(), plan.defaults):
        inherit_checkpoint(best.checkpoints, trial.checkpoints)
    write_results(folder, space, kind, trials, train_with(request).result())
    log.info("The search's report is %s", short_path(folder / "report.html"))


def _located(search: Search) -> tuple[SearchSpace, Path]:
    """The same settings on the same data come back to the same folder."""
    space = None
    if search.config.out:
        folder = Path(search.config.out).absolute()
    else:
        space, usual = SearchSpace.of(search), Path(f"runs/tune-{search.run.method_name}")
        is_usual = is_plain(space.plan) and search.fixed <= {"method", "workers"}
        folder = folder_for(usual.absolute(), "search.json", _identity(search, space), is_usual)
    if (folder / "search.json").exists():
        run = keeping_defaults(search.run, Owner.of(folder / "search.json"), folder, "search")
        return SearchSpace.of(search._replace(run=run)), folder
    return space or SearchSpace.of(search), folder


def _identity(search: Search, space: SearchSpace) -> dict[str, Any]:
    return space.plan.identity() | {
        "--search": search.config.search,
        "--trials": search.config.trials,
        "the objective": space.objective,
        "the space": " ".join(f"{name}={span}" for name, span in space.ranges.items()),
    }
