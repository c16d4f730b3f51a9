"""Theorem 2: measured Rademacher complexities of linear classifiers against the dimension."""

from pathlib import Path

import numpy as np
import pandas as pd

from evaluation.report.figures import COLORS, panels, plain_log_axis
from experiments.drawing import by_seed, draw_means
from experiments.experiment import Experiment, Findings, Job, Row, dataset_of, seeds_of
from experiments.request import Request
from experiments.runs import START_SECONDS
from experiments.verdicts import FAILS, HOLDS, Claim, judge
from experiments.yin.linear_protocol import refuse_other_flags, zoomed
from theory.rademacher import linear_complexities
from training.plan import make_plan
from training.request import RunRequest

_EPSILON, _ROWS = 0.1, 1000
_ZOOMS = (0.25, 0.5, 1, 2, 4)
_DRAWS = {"smoke": 10, "cpu": 500, "paper": 2000}
_MEASURES = ["lower", "natural", "adversarial", "upper"]


def yin_complexities(grid: Path, run: RunRequest, epsilon: float, draws: int) -> list[Row]:
    plan = make_plan(run)
    images, is_odd = plan.inputs(plan.split.labeled), plan.dataset.y[plan.split.labeled] % 2
    return [
        {"p": p, "dimension": x.shape[1]}
        | linear_complexities(x, is_odd, epsilon, p, draws=draws, seed=plan.settings.seed)._asdict()
        for x in (zoomed(images, zoom) for zoom in _ZOOMS)
        for p in (1, 2)
    ]


def _jobs(request: Request) -> list[Job]:
    refuse_other_flags(request, ("labels", "epsilon"))
    flags = {
        "method": "erm",
        "labels": _ROWS,
        "validation_labels": 0,
        **request.given,
        "dataset": dataset_of(request),
    }
    options = {"epsilon": flags.pop("epsilon", _EPSILON), "draws": _DRAWS[request.config.scale]}
    run = RunRequest(flags)
    return [
        Job({"seed": seed}, yin_complexities, run.but(seed=seed), options, lambda: START_SECONDS)
        for seed in seeds_of(request)
    ]


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    means = rows.groupby(["p", "dimension"], as_index=False)[_MEASURES].mean()
    figure, axes = panels(2, width=4.6, height=3.6)
    for panel, (p, runs) in zip(axes, rows.groupby("p"), strict=True):
        sides = means[means.p == p]
        panel.fill_between(
            sides.dimension, sides.lower, sides.upper, color="0.88", label="the theorem's range"
        )
        # Dashed, since under an l1 limit one curve lies on the other.
        for name, line, color in (("natural", "-", COLORS[0]), ("adversarial", "--", COLORS[1])):
            draw_means(panel, runs, "dimension", name, label=name, color=color, linestyle=line)
        plain_log_axis(panel, sides.dimension.min(), sides.dimension.max())
        panel.set_xticks(sides.dimension)
        panel.set(title=f"weights limited in l{p}", xlabel="dimension", ylabel="complexity")
        panel.set_ylim(bottom=0)
        panel.legend(frameon=False)
    table = means.assign(**{name: means[name].map("{:.4f}".format) for name in _MEASURES})
    return Findings(figure, {"Rademacher complexity at weight limit 1": table}, _claims(rows))


def _claims(rows: pd.DataFrame) -> list[Claim]:
    inside = np.sum(
        (rows.lower <= rows.adversarial * (1 + 1e-9)) & (rows.adversarial <= rows.upper)
    )
    fewest, most = rows.dimension.min(), rows.dimension.max()

    def growth(p: int) -> pd.Series:
        first, last = (by_seed(rows, "adversarial", p=p, dimension=d) for d in (fewest, most))
        return last / first

    measure = f"That at {most} dimensions over that at {fewest}"
    return [
        Claim(
            "The adversarial complexity lies between the theorem's two sides.",
            HOLDS if inside == len(rows) else FAILS,
            f"It does in {inside} of {len(rows)} measurements.",
        ),
        judge("With an l2 limit, it grows with the dimension.", measure, growth(2), above=1),
        judge("With an l1 limit, it does not.", measure, growth(1), below=1),
    ]


def _describe(request: Request) -> str:
    options = _jobs(request)[0].options
    return (
        f"The paper has no such figure. {request.given.get('labels', _ROWS)} images, odd classes "
        f"against even ones, are scaled at constant l2 norm as in its Figure 2. Epsilon is "
        f"{options['epsilon']:g}. Samples: {len(seeds_of(request))}, with {options['draws']} pairs "
        "of draws each."
    )


EXPERIMENT = Experiment(
    "Yin et al., Theorem 2: complexity against the dimension", _jobs, _conclude, _describe
)
