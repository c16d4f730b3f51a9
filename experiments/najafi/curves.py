"""What Figures A.2, A.3, A.6 and A.7 share: each method's curve under one attack."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evaluation.report.figures import COLORS, panels, plain_log_axis
from experiments.drawing import by_seed, draw_means, table_of_means
from experiments.experiment import Findings, Job
from experiments.najafi.protocol import NAMES, Protocol
from experiments.verdicts import Claim, judge

COLOR_OF = dict(zip(("ssdrl", "fast_ssdrl", "vat", "drl", "pseudo_label"), COLORS, strict=False))
STRENGTHS = {"wasserstein": "1 / gamma of the attack", "pgm": "l2 radius of PGM"}
_MEASURES = {"error": "error (%)", "adversarial_loss": "mean adversarial loss"}


def attack_jobs(protocol: Protocol, attack: str) -> list[Job]:
    runs = [("pseudo_label", {}), *protocol.over_epsilon(), *protocol.over_gamma()]
    return protocol.jobs(protocol.chosen(attack) if protocol.is_narrow else runs, attack)


def chosen_rows(protocol: Protocol, rows: pd.DataFrame, purpose: str) -> pd.DataFrame:
    is_chosen = (rows.gamma == protocol.best_gamma[purpose]) | (
        rows.epsilon == protocol.published.vat_epsilon
    )
    return rows[is_chosen | (rows.method == "pseudo_label")]


def label_axes(panel: Axes, rows: pd.DataFrame, attack: str, measure: str) -> None:
    plain_log_axis(panel, rows.strength.min(), rows.strength.max())
    panel.set(xlabel=STRENGTHS[attack], ylabel=_MEASURES[measure])
    if measure == "adversarial_loss":
        panel.set_yscale("log")


def attack_findings(protocol: Protocol, rows: pd.DataFrame, attack: str, measure: str) -> Findings:
    """The paper's settings in full colour, and every other of the grid as a faint line."""
    chosen = chosen_rows(protocol, rows, attack)
    figure, (panel,) = panels(1, width=7, height=4.2)
    for (method, *_), run in rows.groupby(["method", "gamma", "epsilon"], dropna=False):
        means = run.groupby("strength")[measure].mean() * (100 if measure == "error" else 1)
        panel.plot(means, color=COLOR_OF[method], alpha=0.3, linewidth=0.7)
    for method, run in chosen.groupby("method", sort=False):
        draw_means(panel, run, "strength", measure, color=COLOR_OF[method], label=NAMES[method])
    label_axes(panel, rows, attack, measure)
    panel.legend(frameon=False, fontsize="small")
    table = table_of_means(chosen.replace({"method": NAMES}), "strength", "method", measure)
    gamma, epsilon = protocol.best_gamma[attack], protocol.published.vat_epsilon
    note = (
        f"Gamma is {gamma:g}, the paper's best for F-SSDRL on clean images, and VAT's epsilon is "
        f"{epsilon:g}. Under this attack its best is {protocol.published.best_gamma[attack]:g}."
        if protocol.is_narrow
        else f"Bold lines and the table have gamma {gamma:g}, the paper's best for F-SSDRL under "
        f"this attack, and VAT's epsilon {epsilon:g}. Faint lines are the grid's other settings."
    )
    return Findings(
        figure,
        {f"The {_MEASURES[measure]} against the {STRENGTHS[attack]}": table},
        [_against(chosen, rival, measure) for rival in ("drl", "pseudo_label", "vat")],
        [protocol.caution(), note, *collapse_notes(rows)],
    )


def collapse_notes(rows: pd.DataFrame) -> list[str]:
    runs = rows[rows.collapsed.astype(bool)].drop_duplicates(["method", "gamma", "epsilon", "seed"])
    names = ", ".join(NAMES[method] for method in runs.method.unique())
    return [f"Runs that collapsed to one class are counted: {len(runs)}, of {names}."] * bool(names)


def _against(chosen: pd.DataFrame, rival: str, measure: str) -> Claim:
    """Losses span decades, so they are compared as ratios."""
    if measure == "adversarial_loss":
        chosen = chosen.assign(log_loss=np.log2(chosen.adversarial_loss))
    column = "error" if measure == "error" else "log_loss"
    lead = by_seed(chosen, column, method="fast_ssdrl") - by_seed(chosen, column, method=rival)
    if measure == "adversarial_loss":
        statement = (
            f"F-SSDRL's adversarial loss is among the least: no higher than {NAMES[rival]}'s."
        )
        return judge(statement, "log2 of their ratio, over all strengths", lead, below=0)
    difference = f"F-SSDRL's error less {NAMES[rival]}'s, in points over all strengths"
    if rival == "vat":
        return judge("F-SSDRL is at least comparable to VAT.", difference, lead, below=1)
    return judge(f"F-SSDRL is more robust than {NAMES[rival]}.", difference, lead, below=0)
