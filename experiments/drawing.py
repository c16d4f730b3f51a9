"""Plots and tables of a measure over seeds."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes


def draw_means(panel: Axes, rows: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """The mean over seeds, in a band of one standard deviation. Errors are drawn in percent."""
    found = (rows[y] * _scale(y)).groupby(rows[x]).agg(["mean", "std"]).fillna({"std": 0})
    style.setdefault("marker", ".")
    (line,) = panel.plot(found.index, found["mean"], **style)
    low, high = found["mean"] - found["std"], found["mean"] + found["std"]
    panel.fill_between(found.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def table_of_means(rows: pd.DataFrame, index: str, columns: str, y: str) -> pd.DataFrame:
    cells = (rows[y] * _scale(y)).groupby([rows[index], rows[columns]], sort=False).agg(spread)
    table = cells.unstack(fill_value="").reindex(rows[index].unique())[rows[columns].unique()]
    table.columns = [f"{columns} {name:g}" if not isinstance(name, str) else name for name in table]
    return table.rename(lambda name: name if isinstance(name, str) else f"{name:g}").reset_index()


def spread(values: pd.Series) -> str:
    """The mean, and the standard deviation if there are several."""
    if values.empty:
        return "failed"
    return f"{values.mean():.2f}" + f" ± {values.std():.2f}" * (len(values) > 1)


def by_seed(rows: pd.DataFrame, y: str, **where: Any) -> pd.Series:
    """For each seed the mean of the matching rows. Differences of two are paired by seed."""
    for column, wanted in where.items():
        rows = rows[rows[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    return rows.groupby("seed")[y].mean() * _scale(y)


def _scale(measure: str) -> int:
    return 100 if measure.endswith(("error", "gap")) else 1
