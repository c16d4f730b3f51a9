"""Figure A.1: SSDRL against DRL, against F-SSDRL, and over lambda. MNIST only."""

import pandas as pd

from core.errors import InputError
from evaluation.report.figures import COLORS, panels
from experiments.drawing import by_seed, draw_means, table_of_means
from experiments.experiment import Findings, Job
from experiments.najafi.curves import collapse_notes, label_axes
from experiments.najafi.protocol import NAMES, Protocol, Run, experiment
from experiments.verdicts import Claim, judge

_GAMMA_OF_LAMBDAS = 1.0
_LAMBDAS = (-10, -1, 0, 1)


def _jobs(protocol: Protocol) -> list[Job]:
    if not protocol.is_mnist:
        raise InputError("The paper has Figure A.1 for MNIST only.")
    lambdas: list[Run] = [
        ("ssdrl", {"gamma": _GAMMA_OF_LAMBDAS, "softmin_lambda": power}) for power in _LAMBDAS
    ]
    runs = protocol.over_gamma()
    return protocol.jobs(runs + lambdas, "wasserstein")


def _conclude(protocol: Protocol, rows: pd.DataFrame) -> Findings:
    rows = rows.drop_duplicates()
    usual = rows[(rows.softmin_lambda.fillna(-1) == -1) & rows.gamma.isin(protocol.gammas)]
    lambdas = rows[(rows.method == "ssdrl") & (rows.gamma == _GAMMA_OF_LAMBDAS)]
    figure, axes = panels(3, height=3.8)
    for panel, rival in zip(axes, ("drl", "fast_ssdrl"), strict=False):
        for (gamma, runs), color in zip(usual.groupby("gamma"), 2 * COLORS, strict=False):
            own, other = (runs[runs.method == method] for method in ("ssdrl", rival))
            draw_means(panel, own, "strength", "error", color=color, label=f"gamma {gamma:g}")
            draw_means(panel, other, "strength", "error", color=color, linestyle="--", marker="")
        panel.set_title(f"SSDRL (solid) and {NAMES[rival]} (dashed)")
    for power, runs in lambdas.groupby("softmin_lambda"):
        draw_means(axes[2], runs, "strength", "error", label=f"lambda {power:g}")
    axes[2].set_title(f"SSDRL at gamma {_GAMMA_OF_LAMBDAS:g}")
    for panel in axes:
        label_axes(panel, rows, "wasserstein", "error")
        panel.legend(frameon=False, fontsize="small")
    means = usual.groupby(["method", "gamma", "seed"], as_index=False).error.mean()
    tables = {
        "Error (%), as a mean over the attack's strengths": table_of_means(
            means.replace({"method": NAMES}), "gamma", "method", "error"
        ),
        "SSDRL's error (%) by the attack's 1 / gamma": table_of_means(
            lambdas.rename(columns={"softmin_lambda": "lambda"}).sort_values(
                ["lambda", "strength"]
            ),
            "strength",
            "lambda",
            "error",
        ),
    }
    notes = [protocol.caution(), *collapse_notes(rows)]
    return Findings(figure, tables, _claims(usual, lambdas), notes)


def _claims(usual: pd.DataFrame, lambdas: pd.DataFrame) -> list[Claim]:
    def lead_over(rival: str, rows: pd.DataFrame) -> pd.Series:
        return by_seed(rows, "error", method="ssdrl") - by_seed(rows, "error", method=rival)

    def at(*powers: int) -> pd.Series:
        return by_seed(lambdas, "error", softmin_lambda=list(powers))

    return [
        judge(
            "For gamma above 0.05, SSDRL does much better than DRL.",
            "SSDRL's error less DRL's, in points over those gammas and all strengths",
            lead_over("drl", usual[usual.gamma > 0.05]),
            below=0,
        ),
        judge(
            "F-SSDRL can stand in for SSDRL.",
            "SSDRL's error less F-SSDRL's, in points",
            lead_over("fast_ssdrl", usual),
            above=-2,
            below=2,
        ),
        judge(
            "The error jumps when lambda changes its sign.",
            "The error at lambda 1 less that at -1, in points",
            at(1) - at(-1),
            above=10,
        ),
        judge(
            "With the sign fixed, the size of lambda matters little.",
            "The error at lambda -10 less that at -1, in points",
            at(-10) - at(-1),
            above=-2,
            below=2,
        ),
    ]


EXPERIMENT = experiment("Najafi et al., Figure A.1: gamma, F-SSDRL and lambda", _jobs, _conclude)
