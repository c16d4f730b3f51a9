"""Figure A.3: error under PGM."""

import dataclasses

import pandas as pd

from experiments.experiment import Findings
from experiments.najafi.curves import attack_findings, attack_jobs, chosen_rows
from experiments.najafi.protocol import Protocol, experiment

_POSTER = {2.0: 2.6, 5.0: 13.3, 10.0: 25.5}  # F-SSDRL on MNIST, in percent, read by eye.
_NOTE = (
    "The published curves cannot be matched point by point. It is a fact that both evaluation "
    "scripts of the authors' code keep their sums from one strength to the next, so that the k-th "
    "point is the mean of the first k. It is our inference, from the poster's curves, that the "
    "published figures were made so. All other numbers here are true values."
)


def _conclude(protocol: Protocol, rows: pd.DataFrame) -> Findings:
    findings = attack_findings(protocol, rows, "pgm", "error")
    chosen = chosen_rows(protocol, rows, "pgm")
    true = 100 * chosen[chosen.method == "fast_ssdrl"].groupby("strength").error.mean()
    if not protocol.is_mnist or true.empty:
        return findings
    columns = {"ours, true": true, "ours, running mean": true.expanding().mean()}
    table = pd.DataFrame(columns | {"published": pd.Series(_POSTER)}).dropna().map("{:.1f}".format)
    caption = "F-SSDRL's error (%) as a running mean, only for comparison with the published curve"
    return dataclasses.replace(
        findings,
        tables=findings.tables | {caption: table.reset_index(names="l2 radius")},
        notes=[_NOTE, *findings.notes],
    )


EXPERIMENT = experiment(
    "Najafi et al., Figure A.3: error under PGM",
    lambda protocol: attack_jobs(protocol, "pgm"),
    _conclude,
)
