"""The experiments by name: listing them, and running one to its page."""

import dataclasses
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from core.errors import InputError, RunStopped
from core.progress import short_path
from data.dataset import digest_of
from evaluation.report.tables import aligned
from experiments import compare
from experiments.experiment import Experiment, Job
from experiments.few_labels import ascent, photos, proofs, tables
from experiments.grid import key_of, results_of
from experiments.najafi import a1, a2, a3, a4, a5, a6, a7, table
from experiments.publishing import as_cells, publish
from experiments.request import Request
from experiments.yin import figure_1, figure_2, figure_3, theorem_2
from flags.reproduction import EXPERIMENTS, SCALES, ReproduceConfig
from storage.ownership import check_folder, claim
from training.resuming import folder_for

_OF_THE_PAPERS = table, a1, a2, a3, a4, a5, a6, a7, figure_1, figure_2, figure_3, theorem_2
_ALL = (
    *(module.EXPERIMENT for module in _OF_THE_PAPERS),
    *(compare.EXPERIMENT, ascent.BASELINES, ascent.ABLATION),
    *(proofs.IBP, proofs.LIPSCHITZ, photos.EXPERIMENT, tables.EXPERIMENT),
)
CATALOG: dict[str, Experiment] = dict(zip(EXPERIMENTS, _ALL, strict=True))


def listing(request: Request) -> str:
    def cost(experiment: Experiment, scale: str) -> str:
        at_scale = Request(dataclasses.replace(request.config, scale=scale), request.given)
        try:
            jobs = {repr((job.run, job.options)): job for job in experiment.jobs(at_scale)}
        except InputError:
            return "n/a"  # It does not take the flags that were given.
        return _duration(sum(job.seconds() for job in jobs.values()))

    rows = [
        [f"{name:<14} {experiment.title}", *(cost(experiment, scale) for scale in SCALES[1:])]
        for name, experiment in CATALOG.items()
    ]
    return (
        f"{aligned([['--experiment', *SCALES[1:]], *rows])}\n"
        "Times are estimates for this machine, each as if it ran alone: experiments share\n"
        "their runs. --scale=smoke takes seconds."
    )


def reproduce(request: Request) -> str:
    """Runs the experiment, and returns what to show on the screen."""
    config, experiment = request.config, CATALOG[request.config.experiment or ""]
    jobs = experiment.jobs(request)
    identity = {"--experiment": config.experiment, "--scale": config.scale}
    identity["the grid's hash"] = digest_of(*map(key_of, jobs))
    folder = Path(config.out or _default_folder(request, identity)).absolute()
    check_folder(folder / "experiment.json", identity, "experiment")
    rows, missing = results_of(jobs, config)
    if missing:
        return (
            f"This shard is done, and {missing} jobs of other shards are not here yet. Gather "
            f"their results/ in {short_path(Path(config.grid_dir))}, then run this without --shard."
        )
    failures = rows.dropna(subset="failure") if "failure" in rows else rows[:0]
    if len(failures) == len(rows):
        raise RunStopped(f"Every run failed. The first: {failures['failure'].iloc[0]}")
    findings = experiment.conclude(request, rows.drop(failures.index))
    protocol = " ".join([experiment.protocol(request), *_objectives(rows)])
    with claim(folder / "experiment.json", identity, "experiment"):
        publish(
            folder, request, experiment.title, protocol, rows, findings, _failed(failures, jobs)
        )
    verdicts = [f"{one.verdict.upper()}: {one.statement} {one.evidence}" for one in findings.claims]
    caption, first = next(iter(findings.tables.items()))
    lines = [protocol, *_failed(failures, jobs), *verdicts, *findings.notes]
    return "\n".join(
        [
            caption,
            aligned(as_cells(first)),
            *(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines),
            f"The full report is {short_path(folder / 'report.html')}",
        ]
    )


def _objectives(rows: pd.DataFrame) -> list[str]:
    """What was really minimised, which given flags or the data may have changed."""
    if "objective" not in rows:
        return []
    trained = rows.dropna(subset="objective")
    groups = trained.groupby("method", sort=False) if "method" in rows else [("the runs", trained)]
    named = (f"{' or '.join(runs.objective.unique())} for {name}" for name, runs in groups)
    return [f"The objective was {'; '.join(named)}."]


def _failed(failures: pd.DataFrame, jobs: list[Job]) -> list[str]:
    return [
        f"A failed run is left out ({row[list(jobs[0].tags)].dropna().to_dict()}): {row.failure}"
        for _, row in failures.iterrows()
    ]


def _default_folder(request: Request, identity: dict[str, Any]) -> Path:
    """The same command comes back to the same folder, and any other gets its own."""
    config = request.config
    usual = all(
        getattr(config, name) == getattr(ReproduceConfig, name)
        for name in ("seeds", "examples", "methods", "trials")
    )
    folder = Path("reports") / f"{config.experiment}-{config.scale}"
    is_usual = usual and request.given.keys() <= {"data_dir"}
    return folder_for(folder, "experiment.json", identity, is_usual)


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
