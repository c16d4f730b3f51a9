"""Works through a grid of jobs. Any number of processes may share its folder."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from core.errors import InputError
from core.extras import import_extra
from core.facts import Facts
from core.formats import read_json, write_json
from core.progress import progress_bar, silence
from data.dataset import digest_of
from experiments.experiment import Job, Row
from flags.methods import METHOD_FLAGS
from flags.parsing import as_words
from flags.reproduction import ReproduceConfig
from flags.resolving import resolve
from training.plan import by_content
from training.reading import read_data
from training.request import RunRequest
from training.workers import CALLS_PER_PROCESS, training_pool

_SECONDS_TO_CONNECT = 15
_ONE_AT_A_TIME = threading.Lock()  # Seeds are global, so threads would change each other's runs.


def results_of(jobs: Sequence[Job], config: ReproduceConfig) -> tuple[pd.DataFrame, int]:
    """Runs this shard's jobs. Returns all rows that exist by then, and how many jobs have none."""
    grid = Path(config.grid_dir).absolute()
    (grid / "results").mkdir(parents=True, exist_ok=True)
    files = [grid / "results" / f"{key_of(job)}.json" for job in jobs]
    number, shards = map(int, config.shard.split("/"))
    mine = itertools.islice(dict(zip(files, jobs, strict=True)).items(), number - 1, None, shards)
    waiting = {file: job for file, job in mine if not file.exists()}
    (_work_on_dask if config.scheduler else _work_through)(waiting, grid, config)
    rows = [
        job.tags | row
        for job, file in zip(jobs, files, strict=True)
        if file.exists()
        for row in read_json(file)["rows"]
    ]
    return pd.DataFrame(rows), len({file for file in files if not file.exists()})


def key_of(job: Job) -> str:
    """A hash of the resolved settings. It is the same on any machine: files count by contents."""
    given = job.run.given
    # These decide no fact, so a grid over them reads its data once.
    idle = METHOD_FLAGS.keys() - {"teacher"}
    facts, data = _facts(tuple((name, given[name]) for name in given if name not in idle))
    settings, _ = resolve(given, facts, job.run.signature)
    parts = by_content(settings.values()), job.options
    return f"{job.work.__name__}-{digest_of(data, *(sorted(as_words(part)) for part in parts))}"


@functools.cache
def _facts(given: tuple[tuple[str, Any], ...]) -> tuple[Facts, str]:
    reading = read_data(RunRequest(dict(given)))
    return reading.facts, reading.dataset.digest


def _work_of(job: Job, grid: Path) -> Callable[[], list[Row]]:
    return functools.partial(job.work, grid, job.run, **job.options)


def _work_on_dask(jobs: dict[Path, Job], grid: Path, config: ReproduceConfig) -> None:
    """Rows come back over the connection. If a worker is lost, Dask gives its job to another."""
    dask = import_extra("distributed", "dask", "--scheduler")
    try:
        client = dask.Client(config.scheduler, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {config.scheduler}: {error}") from None
    with client, progress_bar("Running the grid", len(jobs), "job") as bar:
        files = {
            client.submit(
                _on_a_worker, job._replace(seconds=float), grid, file.stem, key=file.stem
            ): file
            for file, job in jobs.items()
        }
        for future in dask.as_completed(files):
            write_json(files[future], {"rows": future.result()}, allow_nan=True)
            bar.update()


def _on_a_worker(job: Job, grid: Path, key: str) -> list[Row]:
    """Its runs stay in the worker's own folder of that name."""
    with _ONE_AT_A_TIME, silence():
        if key_of(job) != key:
            raise InputError("A worker has other data under the same path, or another robustlab.")
        return _work_of(job, grid)()


def _work_through(jobs: dict[Path, Job], grid: Path, config: ReproduceConfig) -> None:
    def run(job: Job) -> list[Row]:
        work = _work_of(job, grid)
        if config.scale != "smoke" or config.workers > 1:
            return pool.run(work)
        with silence():  # A process of its own would take longer to start than the job takes.
            return work()

    def do(file: Path, waits: bool) -> Path | None:
        """Returns the file if another process is at work on it."""
        try:
            with filelock.FileLock(file.with_suffix(".lock")).acquire(blocking=waits):
                if not file.exists():
                    write_json(file, {"rows": run(jobs[file])}, allow_nan=True)
        except filelock.Timeout:
            return file
        bar.update()
        return None

    with (
        progress_bar("Running the grid", len(jobs), "job") as bar,
        training_pool(config.workers, CALLS_PER_PROCESS) as pool,
    ):
        taken = list(filter(None, pool.map(functools.partial(do, waits=False), jobs)))
        list(pool.map(functools.partial(do, waits=True), taken))
