"""Figure A.5: VAT's clean error against its epsilon."""

import pandas as pd

from evaluation.report.figures import panels, plain_log_axis
from experiments.drawing import by_seed, draw_means, table_of_means
from experiments.experiment import Findings
from experiments.najafi.curves import COLOR_OF, collapse_notes
from experiments.najafi.protocol import NAMES, Protocol, experiment
from experiments.verdicts import judge


def _conclude(protocol: Protocol, rows: pd.DataFrame) -> Findings:
    figure, (panel,) = panels(1, width=6.5, height=3.8)
    draw_means(panel, rows, "epsilon", "clean_error", color=COLOR_OF["vat"])
    plain_log_axis(panel, rows.epsilon.min(), rows.epsilon.max())
    panel.set(xlabel="VAT's epsilon", ylabel="clean test error (%)", ylim=(0, None))
    own = protocol.published.vat_epsilon
    near = [epsilon for epsilon in protocol.vat_epsilons if own / 4 <= epsilon <= 4 * own]
    others = [epsilon for epsilon in near if epsilon != own]
    claim = judge(
        "VAT is stable under changes of epsilon, up to some level.",
        f"The mean error within a factor of 4 of epsilon {own:g} less that at {own:g}, in points",
        by_seed(rows, "clean_error", epsilon=others) - by_seed(rows, "clean_error", epsilon=own),
        below=2,
    )
    table = table_of_means(rows.replace({"method": NAMES}), "epsilon", "method", "clean_error")
    note = "Our VAT clips its perturbed input to the input range, which shortens a large epsilon."
    return Findings(figure, {"Clean test error (%)": table}, [claim], [note, *collapse_notes(rows)])


EXPERIMENT = experiment(
    "Najafi et al., Figure A.5: clean error against VAT's epsilon",
    lambda protocol: protocol.jobs(protocol.over_epsilon()),
    _conclude,
)
