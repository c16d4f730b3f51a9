"""Figure 3: the robust gap of a network against l1."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from core.errors import InputError
from evaluation.report.figures import panels
from experiments.drawing import by_seed, draw_means, spread
from experiments.experiment import Experiment, Findings, Job, Row, dataset_of, departures, seeds_of
from experiments.request import Request
from experiments.runs import shared_run, training_seconds
from experiments.verdicts import judge
from training.request import RunRequest, merged, read_recipe
from training.student.safety import Diverged

_RECIPE = read_recipe("paper_l1_network")
_SCALES: dict[str, dict[str, Any]] = {
    "smoke": {"network": "linear", "labels": 100, "steps": 10},
    # A fifth of the paper's steps, at five times its rate.
    "cpu": {
        "network": "narrow_four_layer_cnn",
        "steps": 20_000,
        "learning_rate": 0.0005,
        "ascent_steps": 3,
        "step_size": 0.6,
        "gap_examples": 10_000,
    },
    "paper": {"gap_examples": 10_000},
}
# The paper does not give its grid. These run from no effect to underfitting.
_L1S = {
    "smoke": (0.0, 1e-3),
    "cpu": (0.0, 1e-5, 1e-4, 1e-3),
    "paper": (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3),
}
_MEASURES = {
    "robust_train_error": "robust training error (%)",
    "robust_test_error": "robust test error (%)",
    "robust_gap": "robust gap (points)",
    "l1_norm": "l1 norm",
}


def yin_network_gap(grid: Path, run: RunRequest) -> list[Row]:
    try:
        result = shared_run(grid, run).result()
    except Diverged as error:
        return [{"failure": error.what}]
    return [
        {
            name: result[name]
            for name in ("objective", "clean_error", "collapsed", *_MEASURES, "sparsity")
        }
    ]


def _changes(request: Request) -> dict[str, Any]:
    examples = {"gap_examples": request.config.examples} if request.config.examples else {}
    scaled = _SCALES[request.config.scale] | examples
    return scaled | request.given | {"dataset": dataset_of(request)}


def _jobs(request: Request) -> list[Job]:
    if clashes := sorted({"l1", "recipe"} & request.given.keys()):
        raise InputError(f"--{clashes[0]} is for this experiment to decide. Drop it.")
    usual = merged(_changes(request) | {"recipe": "paper_l1_network"})
    seconds = functools.partial(training_seconds, usual)
    grid = ({"l1": l1, "seed": s} for s in seeds_of(request) for l1 in _L1S[request.config.scale])
    return [Job(tags, yin_network_gap, usual.but(**tags), {}, seconds) for tags in grid]


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    l1s = sorted(rows.l1.unique())
    rows = rows.assign(place=rows.l1.map(l1s.index))
    figure, (gaps, errors) = panels(2, width=4.6, height=3.6)
    draw_means(gaps, rows, "place", "robust_gap")
    for part, words in (("train", "training rows"), ("test", "test rows")):
        draw_means(errors, rows, "place", f"robust_{part}_error", label=words)
    for panel, label in ((gaps, "robust gap (points)"), (errors, "robust error (%)")):
        panel.set_xticks(range(len(l1s)), [f"{l1:g}" for l1 in l1s])
        panel.set(xlabel="l1", ylabel=label)
    errors.legend(frameon=False)
    table = pd.DataFrame(
        {"l1": f"{l1:g}"} | {text: spread(by_seed(rows, y, l1=l1)) for y, text in _MEASURES.items()}
        for l1 in l1s
    )
    gap = functools.partial(by_seed, rows, "robust_gap", collapsed=False)
    claim = judge(
        "The gap falls as l1 grows.",
        "The mean gap over the larger half of the grid less that at l1 = 0, in points",
        gap(l1=l1s[len(l1s) // 2 :]) - gap(l1=0.0),
        below=0,
    )
    notes = ["A smaller gap need not mean a better model: read it beside the robust test error."]
    if collapsed := rows.collapsed.sum():
        notes.append(
            f"Runs that collapsed to one class: {collapsed}. They are shown, but the verdict "
            "leaves them out, since a model that learnt nothing has no gap."
        )
    return Findings(figure, {"Under the training threat": table}, [claim], notes)


def _describe(request: Request) -> str:
    changes = _changes(request)
    examples = changes.pop("gap_examples", 1000)
    return (
        f"{departures(request, _RECIPE, changes)} Seeds: {len(seeds_of(request))}. The grid of l1 "
        f"is ours. Errors come from the strong attack, not the paper's PGD, on up to {examples:,} "
        "training and as many test examples."
    )


EXPERIMENT = Experiment(
    "Yin et al., Figure 3: a network's robust gap against l1", _jobs, _conclude, _describe
)
