"""From the flags of tune.py to a finished search and its best run."""

from pathlib import Path
from typing import Any

from core.errors import InputError, RunStopped
from core.progress import log, short_path
from data.dataset import digest_of
from evaluation.tables import aligned
from flags.methods import METHOD_SETTINGS
from flags.run_request import RunRequest
from flags.tuning import Search, parse_tune_keywords
from models.devices import prepare_devices
from storage.checkpoints import inherit_checkpoint
from storage.ownership import as_begun, check_folder, claim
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


class NoWinner(RunStopped):
    """Every trial failed."""


def tune(**flags: Any) -> Path:
    """Does what tune.py does with these flags, and returns the search's folder.

    For example `tune(method="vat", trials=10, range={"epsilon": "0.5:4:log"})`.
    """
    search = parse_tune_keywords(flags)
    prepare_devices()
    return tune_with(search)


def tune_with(search: Search) -> Path:
    def locate(run: RunRequest) -> tuple[Path, dict[str, Any]]:
        _, identity, folder = _located(search._replace(run=run))
        return folder / "search.json", identity

    config, usual = search.config, Path("runs").glob(f"tune-{search.run.method_name}*")
    candidates = (path / "search.json" for path in ([Path(config.out)] if config.out else usual))
    space, identity, folder = _located(
        search._replace(run=as_begun(search.run, candidates, locate))
    )
    oracle = make_oracle(space, config, folder / "oracle.json")
    crew = Crew(oracle, space, folder, config)
    if crew.role == "worker":
        if not crew.wait_for(folder / "search.json"):
            raise InputError(f"No chief has begun a search in {folder}. All must share it.")
        check_folder(folder / "search.json", identity, "search")
        crew.follow(is_over=(folder / "trials.csv").exists)
        return folder
    summary = describe_plan(space.plan, new_state(space.plan).method)
    with claim(folder / "search.json", identity, "search", space.plan.edition):
        log.info("%s\nSearch:   %s, for the least %s", summary, config.search, space.objective)
        log.info("Space:    %s", identity["the space"])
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
    log.info("\n%s\n", aligned(trial_table(space, trials[:_TRIALS_SHOWN])))
    winner, best = trials[0], RunFolder(folder / "best")
    request = space.run_with(winner.settings).into(best.path)
    with best.claim(make_plan(request).identity(), request.edition):
        trial = RunFolder(trial_folder(folder, winner.name))
        inherit_checkpoint(best.checkpoints, trial.checkpoints)
    write_results(folder, space, kind, trials, train_with(request).result())
    log.info("The search's report is %s", short_path(folder / "report.html"))


def _located(search: Search) -> tuple[SearchSpace, dict[str, Any], Path]:
    """The search's space, its identity and its folder."""
    space, name = SearchSpace.of(search), search.run.method_name
    identity = space.plan.identity() | {
        "--search": search.config.search,
        "--trials": search.config.trials,
        "the objective": space.objective,
        "the space": " ".join(f"{name}={span}" for name, span in space.ranges.items()),
    }
    is_plain = search.fixed <= {"method", "workers"} and name in METHOD_SETTINGS
    usual = f"runs/tune-{name}{'' if is_plain else '-' + digest_of(identity)[:6]}"
    return space, identity, Path(search.config.out or usual).absolute()
