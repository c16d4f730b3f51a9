"""The table of clean errors."""

import pandas as pd

from evaluation.report.figures import panels
from experiments.drawing import by_seed, spread
from experiments.experiment import Findings
from experiments.najafi.curves import COLOR_OF, collapse_notes
from experiments.najafi.protocol import NAMES, Protocol, experiment
from experiments.verdicts import judge

_NOTE = (
    "We do not have the paper's own table. The published errors are read by eye, to about half a "
    "point, from the authors' poster, at its weakest attack."
)


def _conclude(protocol: Protocol, rows: pd.DataFrame) -> Findings:
    errors = {m: by_seed(rows, "clean_error", method=m) for m, _ in protocol.chosen("clean")}
    published, ours = protocol.published.errors, errors["fast_ssdrl"]
    figure, (panel,) = panels(1, width=6, height=3.4)
    for method, found in errors.items():
        panel.bar(NAMES[method], found.mean(), yerr=found.std(), color=COLOR_OF[method], capsize=3)
    panel.plot([NAMES[m] for m in published], list(published.values()), "kD", label="published")
    panel.set(ylabel="clean test error (%)", ymargin=0.2)  # Keeps the legend off the bars.
    panel.legend(frameon=False)
    table = pd.DataFrame(
        {"method": NAMES[m], "ours": spread(found), "published": str(published.get(m, ""))}
        for m, found in errors.items()
    )
    claims = [
        judge(
            f"F-SSDRL has less clean error than {NAMES[rival]}.",
            f"Its error less {NAMES[rival]}'s, in points",
            ours - errors[rival],
            below=0,
        )
        for rival in ("drl", "pseudo_label")
    ]
    claims.append(
        judge(
            "F-SSDRL and VAT are comparable on clean images.",
            "Its error less VAT's, in points",
            ours - errors["vat"],
            above=-1,
            below=1,
        )
    )
    settings = (
        f"Gamma is {protocol.published.best_gamma['clean']:g}, the paper's best for F-SSDRL on "
        f"clean images, and VAT's epsilon is {protocol.published.vat_epsilon:g}."
    )
    notes = [settings, _NOTE, *collapse_notes(rows)]
    return Findings(figure, {"Clean test error (%)": table}, claims, notes)


EXPERIMENT = experiment(
    "Najafi et al.: the table of clean errors",
    lambda protocol: protocol.jobs(protocol.chosen("clean")),
    _conclude,
)
