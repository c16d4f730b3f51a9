"""What all plots share. They use no pyplot, so no screen and no global state."""

import io
import math

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")


def panels(
    count: int, width: float = 4.2, height: float = 3.2, columns: int = 4
) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in axes:
        panel.set_prop_cycle(color=COLORS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def plain_log_axis(panel: Axes, low: float, high: float) -> None:
    """A logarithmic x axis over these values, with ticks that read as flags do."""
    panel.set_xscale("log")
    panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter(ticker.NullFormatter())


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def literal(text: str) -> str:
    """Keeps matplotlib from reading a user's text as maths, or hiding it from a legend."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))
