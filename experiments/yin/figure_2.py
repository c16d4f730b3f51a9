"""Figure 2: the robust gap of linear models against the dimension."""

import itertools

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings
from experiments.request import Request
from experiments.verdicts import judge
from experiments.yin.linear_protocol import EPSILONS, describe, gap_findings, linear_jobs


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    rows = rows[rows.l1 == 0]

    def gap(dimension: int, epsilon: float) -> pd.Series:
        return by_seed(rows, "robust_gap", dimension=dimension, epsilon=epsilon)

    claims = [
        judge(
            f"The gap grows from {fewer} to {more} dimensions, at epsilon {epsilon:g}.",
            "Its change in points",
            gap(more, epsilon) - gap(fewer, epsilon),
            above=0,
        )
        for epsilon in (EPSILONS[2], EPSILONS[-1])
        for fewer, more in itertools.pairwise(sorted(rows.dimension.unique()))
    ]
    return gap_findings(rows, "dimension", claims)


EXPERIMENT = Experiment(
    "Yin et al., Figure 2: the robust gap against the dimension",
    lambda request: [job for zoom in (0.5, 1, 2) for job in linear_jobs(request, zoom)],
    _conclude,
    describe,
)
