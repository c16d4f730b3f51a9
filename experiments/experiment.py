"""What an experiment is: a grid of jobs, and what is concluded from their rows."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from experiments.request import Request
from experiments.verdicts import Claim
from training.request import RunRequest

Row = dict[str, Any]
NOT_THE_PAPERS = "This is not the paper's protocol."


class Job(NamedTuple):
    """A piece of work whose result is kept, for any experiment that asks for the same.

    Attributes:
        tags: the columns that say, in this experiment, what its rows are about.
        work: takes the grid's folder, `run` and `options`, and returns rows.
        seconds: estimates its time on this machine.
    """

    tags: Row
    work: Callable[..., list[Row]]
    run: RunRequest
    options: dict[str, Any]
    seconds: Callable[[], float]


@dataclasses.dataclass(frozen=True)
class Findings:
    """`tables` hold text, by their captions. The first is the experiment's own."""

    figure: Figure
    tables: dict[str, pd.DataFrame]
    claims: Sequence[Claim]
    notes: Sequence[str] = ()


class Experiment(NamedTuple):
    """`protocol` says in words how a request is run, and how that differs from the paper."""

    title: str
    jobs: Callable[[Request], list[Job]]
    conclude: Callable[[Request, pd.DataFrame], Findings]
    protocol: Callable[[Request], str]


def dataset_of(request: Request, usual: str = "mnist") -> str:
    return request.given.get(
        "dataset", "mnist_sample" if request.config.scale == "smoke" else usual
    )


def seeds_of(request: Request, usual: int = 3) -> range:
    return range(request.config.seeds or (1 if request.config.scale == "smoke" else usual))


def departures(request: Request, recipe: dict[str, Any], changes: dict[str, Any]) -> str:
    """Says whether runs follow the paper, given its recipe and the flags laid over that."""
    changed = [
        f"{name} {value}" + (f" in place of {recipe[name]}" if name in recipe else "")
        for name, value in portable(changes).items()
        if name not in ("data_dir", "checkpoint_seconds") and value != recipe.get(name)
    ]
    config = request.config
    changed += [
        f"{name} {value}" for name in ("seeds", "examples") if (value := getattr(config, name))
    ]
    if config.scale == "paper" and not changed:
        return "The runs follow the paper's protocol."
    return f"{NOT_THE_PAPERS} It has {', '.join(changed) or 'a smaller grid'}."


def portable(flags: dict[str, Any]) -> dict[str, Any]:
    """With files by their names alone, as a page for others should show them."""
    return {
        name: value.rpartition("/")[2] if isinstance(value, str) and value[:1] == "/" else value
        for name, value in flags.items()
    }
