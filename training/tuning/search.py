"""From the flags of tune.py to a finished search and its best run."""

import logging
from pathlib import Path
from typing import Any

from data.dataset import digest_of
from evaluation.tables import aligned
from flags.console import RunStopped, short_path
from flags.errors import InputError
from flags.tuning import Search, parse_tune_keywords
from storage.checkpoints import inherit_checkpoint
from storage.claims import check_folder, claim
from storage.run_folder import RunFolder
from training.plan import make_plan
from training.run import new_state, train_with
from training.summary import describe_plan
from training.tuning.crew import Crew
from training.tuning.oracles import make_oracle
from training.tuning.results import ranked, trial_table, write_results, write_trials
from training.tuning.space import SearchSpace
from training.tuning.trial import Trial
from training.tuning.tuner import trial_folder

_TRIALS_SHOWN = 5
_log = logging.getLogger("robustlab")


class NoWinner(RunStopped):
    """Every trial failed."""


def tune(**flags: Any) -> Path:
    """Does what tune.py does with these flags, and returns the search's folder.

    For example `tune(method="vat", trials=10, range={"epsilon": "0.5:4:log"})`.
    """
    return tune_with(parse_tune_keywords(flags))


def tune_with(search: Search) -> Path:
    config, space = search.config, SearchSpace.of(search)
    identity = space.plan.identity() | {
        "--search": config.search,
        "--trials": config.trials,
        "the objective": space.objective,
        "the space": " ".join(f"{name}={span}" for name, span in space.ranges.items()),
    }
    folder = Path(config.out or _default_folder(search, identity)).absolute()
    oracle = make_oracle(space, config, folder / "oracle.json")
    crew = Crew(oracle, space, folder, config)
    if crew.role == "worker":
        if not crew.wait_for(folder / "search.json"):
            raise InputError(f"No chief has begun a search in {folder}. All must share it.")
        check_folder(folder / "search.json", identity, "search")
        crew.follow(is_over=(folder / "trials.csv").exists)
        return folder
    summary = describe_plan(space.plan, new_state(space.plan).method)
    with claim(folder / "search.json", identity, "search"):
        _log.info("%s\nSearch:   %s, for the least %s", summary, config.search, space.objective)
        _log.info("Space:    %s", identity["the space"])
        if oracle.file.exists():
            oracle.reload()
        if not (folder / "trials.csv").exists():
            crew.lead()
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
    _log.info("\n%s\n", aligned(trial_table(space, trials[:_TRIALS_SHOWN])))
    winner, best = trials[0], RunFolder(folder / "best")
    given = space.flags(winner.settings) | {"out": best.path}
    with best.claim(make_plan(given).identity()):
        trial = RunFolder(trial_folder(folder, winner.name))
        inherit_checkpoint(best.checkpoints, trial.checkpoints)
    write_results(folder, space, kind, trials, train_with(given).result())
    _log.info("The search's report is %s", short_path(folder / "report.html"))


def _default_folder(search: Search, identity: dict[str, Any]) -> Path:
    name = search.given["method"].rpartition(":")[2]
    is_plain = search.fixed <= {"method", "workers"} and name == search.given["method"]
    return Path("runs") / f"tune-{name}{'' if is_plain else '-' + digest_of(identity)[:6]}"
