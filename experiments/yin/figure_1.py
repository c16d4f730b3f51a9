"""Figure 1: the robust gap of linear models against epsilon and l1."""

import itertools

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings
from experiments.request import Request
from experiments.verdicts import judge
from experiments.yin.linear_protocol import EPSILONS, L1S, describe, gap_findings, linear_jobs


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    def gap(l1: float) -> pd.Series:
        return by_seed(rows, "robust_gap", l1=l1, epsilon=list(EPSILONS[1:]))

    claims = [
        judge(
            f"The gap falls as l1 goes from {less:g} to {more:g}.",
            "Its change in points, over all epsilons above 0",
            gap(more) - gap(less),
            below=0,
        )
        for less, more in itertools.pairwise(L1S)
    ]
    return gap_findings(rows, "l1", claims)


EXPERIMENT = Experiment(
    "Yin et al., Figure 1: the robust gap against epsilon and l1",
    lambda request: linear_jobs(request, zoom=1),
    _conclude,
    describe,
)
