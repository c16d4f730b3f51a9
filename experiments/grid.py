"""Works through a grid of jobs. Any number of processes may share its folder."""

import concurrent.futures
import functools
import itertools
import queue
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from core.progress import progress_bar, silence
from data.dataset import digest_of
from data.sources import load_dataset
from experiments.experiment import Job, Row
from flags.data import DataConfig
from flags.options import values_for
from flags.reproduction import ReproduceConfig
from storage.formats import read_json, write_json
from training.isolated import in_background, run_isolated, stop_all
from training.plan import OUTSIDE_IDENTITY, by_content


def results_of(jobs: Sequence[Job], config: ReproduceConfig) -> tuple[pd.DataFrame, int]:
    """Runs this shard's jobs. Returns all rows that exist by then, and how many jobs have none."""
    grid = Path(config.grid_dir).absolute()
    (grid / "results").mkdir(parents=True, exist_ok=True)
    files = [grid / "results" / f"{key_of(job)}.json" for job in jobs]
    number, shards = map(int, config.shard.split("/"))
    mine = itertools.islice(dict(zip(files, jobs, strict=True)).items(), number - 1, None, shards)
    _work_through({file: job for file, job in mine if not file.exists()}, grid, config)
    rows = [
        job.tags | row
        for job, file in zip(jobs, files, strict=True)
        if file.exists()
        for row in read_json(file)["rows"]
    ]
    return pd.DataFrame(rows), len({file for file in files if not file.exists()})


def key_of(job: Job) -> str:
    """The same on any machine: files count by their contents.

    It is made before the data has chosen any default, so it also says which flags were given:
    `--optimizer=adam` is the flag's own default, and yet another run than none.
    """
    config = job.run.config()
    data = _digest_of_data(DataConfig(**values_for(DataConfig, vars(config))))
    given = sorted(job.run.asked.keys() - OUTSIDE_IDENTITY)
    edition = {"edition": job.run.edition, "given": given} if job.run.edition > 1 else {}
    parts = by_content(config.flag_values()), job.options | edition
    described = (sorted(part.items()) for part in parts)
    return f"{job.work.__name__}-{digest_of(data, *described)}"


@functools.cache
def _digest_of_data(source: DataConfig) -> str:
    return load_dataset(source).digest


def _work_through(jobs: dict[Path, Job], grid: Path, config: ReproduceConfig) -> None:
    waiting: queue.SimpleQueue[tuple[Path, bool]] = queue.SimpleQueue()
    for file in jobs:
        waiting.put((file, False))

    def run(job: Job, slot: int) -> list[Row]:
        work = functools.partial(job.work, grid, job.run, **job.options)
        if config.scale != "smoke" or config.workers > 1:
            return run_isolated(work, slot=slot, slots=config.workers)
        with silence():  # A process of its own would take longer to start than the job takes.
            return work()

    def serve(slot: int, bar: Any) -> None:
        """A job that another process holds goes to the back, and is waited for there."""
        while True:
            try:
                file, must_wait = waiting.get_nowait()
            except queue.Empty:
                return
            try:
                with filelock.FileLock(file.with_suffix(".lock")).acquire(blocking=must_wait):
                    if not file.exists():
                        write_json(file, {"rows": run(jobs[file], slot)}, allow_nan=True)
                bar.update()
            except filelock.Timeout:
                waiting.put((file, True))

    with progress_bar("Running the grid", len(jobs), "job") as bar:
        slots = [in_background(functools.partial(serve, i, bar)) for i in range(config.workers)]
        try:
            for slot in concurrent.futures.as_completed(slots):
                slot.result()
        finally:
            stop_all()
