"""Figure A.4: clean error against the gamma of training."""

import pandas as pd

from evaluation.report.figures import panels, plain_log_axis
from experiments.drawing import by_seed, draw_means, table_of_means
from experiments.experiment import Findings
from experiments.najafi.curves import COLOR_OF, collapse_notes
from experiments.najafi.protocol import NAMES, Protocol, experiment
from experiments.verdicts import FAILS, HOLDS, UNCLEAR, judge


def _conclude(protocol: Protocol, rows: pd.DataFrame) -> Findings:
    figure, (panel,) = panels(1, width=6.5, height=3.8)
    for method, runs in rows.assign(strength=1 / rows.gamma).groupby("method"):
        draw_means(
            panel, runs, "strength", "clean_error", color=COLOR_OF[method], label=NAMES[method]
        )
    plain_log_axis(panel, 1 / rows.gamma.max(), 1 / rows.gamma.min())
    panel.set(xlabel="1 / gamma of training", ylabel="clean test error (%)", ylim=(0, None))
    panel.legend(frameon=False)

    def lead(**where: float) -> pd.Series:
        ours, drl = (by_seed(rows, "clean_error", method=m, **where) for m in ("fast_ssdrl", "drl"))
        return ours - drl

    difference, gammas = "F-SSDRL's error less DRL's, in points", sorted(rows.gamma.unique())
    claims = [judge("F-SSDRL beats DRL on clean images.", difference, lead(), below=0)]
    if protocol.is_mnist:
        # One gamma is enough for this claim, so the one that speaks most for it is shown.
        each = [
            judge(
                "On MNIST, for some range of gamma, F-SSDRL overfits and does worse than DRL.",
                f"{difference}, at gamma {gamma:g}; the interval allows for {len(gammas)} tries",
                lead(gamma=gamma),
                above=0,
                among=len(gammas),
            )
            for gamma in sorted(gammas, key=lambda gamma: -lead(gamma=gamma).mean())
        ]
        claims = [min(each, key=lambda claim: (HOLDS, UNCLEAR, FAILS).index(claim.verdict))]
    table = table_of_means(rows.replace({"method": NAMES}), "gamma", "method", "clean_error")
    return Findings(figure, {"Clean test error (%)": table}, claims, collapse_notes(rows))


EXPERIMENT = experiment(
    "Najafi et al., Figure A.4: clean error against gamma",
    lambda protocol: protocol.jobs(protocol.over_gamma()),
    _conclude,
)
