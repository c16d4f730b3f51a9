"""What all plots share. They use no pyplot, so no screen and no global state."""

import io
import math
import warnings

import matplotlib
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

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


def has_every_glyph(figure: Figure) -> bool:
    """matplotlib's own font has no Chinese or Japanese, for one."""
    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    texts = (part.get_text() for part in figure.findobj(Text))
    return all(ord(letter) in known or letter == "\n" for text in texts for letter in text)


def as_svg(figure: Figure) -> bytes:
    """Its text stays text, which a browser draws in any script."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def literal(text: str) -> str:
    """Keeps matplotlib from reading a user's text as maths, or hiding it from a legend."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))
