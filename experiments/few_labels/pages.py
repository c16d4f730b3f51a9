"""What these experiments all show: errors by data set and by contestant."""

import pandas as pd
from matplotlib.figure import Figure

from evaluation.report.figures import literal, panels
from experiments.drawing import by_seed

ERRORS = {"clean_error": "clean", "l2_error": "attacked"}


def error_table(rows: pd.DataFrame) -> pd.DataFrame:
    def cell(data: str, method: str) -> str:
        means = (by_seed(rows, y, data=data, method=method).mean() for y in ERRORS)
        return " / ".join(f"{mean:.1f}" for mean in means if pd.notna(mean))

    return pd.DataFrame(
        {"data": data, "seeds": group.seed.nunique()}
        | {method: cell(data, method) for method in rows.method.unique()}
        for data, group in rows.groupby("data", sort=False)
    )


def plot(rows: pd.DataFrame, errors: dict[str, str] = ERRORS) -> Figure:
    sets, methods = rows.data.unique(), rows.method.unique()
    figure, axes = panels(2, width=5, height=1.6 + 0.13 * len(sets) * (len(methods) + 1))
    for panel, (y, words) in zip(axes, errors.items(), strict=True):
        for number, method in enumerate(methods):
            places = [i * (len(methods) + 1) + number for i in range(len(sets))]
            seeds = [by_seed(rows, y, data=data, method=method) for data in sets]
            panel.barh(places, [one.mean() for one in seeds], 0.9, label=literal(method))
            for place, values in zip(places, seeds, strict=True):
                panel.plot(values, [place] * len(values), "k.", markersize=2)
        middles = [i * (len(methods) + 1) + (len(methods) - 1) / 2 for i in range(len(sets))]
        panel.set_yticks(middles, [literal(data) * (panel is axes[0]) for data in sets])
        panel.set(xlabel=f"{words} test error (%)", ylim=(len(sets) * (len(methods) + 1) - 1, -1))
    axes[1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def warnings(rows: pd.DataFrame) -> list[str]:
    trained = rows.dropna(subset="collapsed")
    return [
        f"Doubtful: {row.method} on {row.data}, seed {row.seed}: "
        f"{'it collapsed' if row.collapsed else f'the check failed that {row.failed_checks}'}."
        for row in trained.itertuples()
        if row.collapsed or row.failed_checks
    ]
