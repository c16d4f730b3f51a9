"""Writes an experiment's numbers, its figure, its tables and its page."""

import dataclasses
import shlex
import textwrap
from pathlib import Path

import pandas as pd

from core.atomic import write_text
from core.formats import write_json
from evaluation.report.figures import as_png
from evaluation.report.page import render
from experiments.experiment import NOT_THE_PAPERS, Findings, portable
from experiments.request import Request
from experiments.verdicts import FAILS, HOLDS, UNCLEAR
from flags.parsing import as_words
from flags.reproduction import ReproduceConfig, Variant
from storage.csv_files import write_csv

_PLACES = ("out", "grid_dir", "shard", "data_dir")
_FOOT_WIDTH = 80
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "%&#$_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
)


def publish(
    folder: Path,
    request: Request,
    title: str,
    protocol: str,
    rows: pd.DataFrame,
    findings: Findings,
    failures: list[str],
) -> None:
    if protocol.startswith(NOT_THE_PAPERS):  # A figure gets copied without its page.
        stamp = f"--scale={request.config.scale}. {NOT_THE_PAPERS}"
        findings.figure.suptitle(stamp, x=0.99, ha="right", fontsize="small", color="0.35")
    record = {
        "experiment": request.config.experiment,
        "title": title,
        "scale": request.config.scale,
        "command": _command(request),
        "protocol": protocol,
        "claims": [claim._asdict() for claim in findings.claims],
        "notes": list(findings.notes),
        "failures": failures,
    }
    write_json(folder / "report.json", record)
    cells = rows.round(6).astype(object).where(rows.notna(), None)
    write_csv(folder / "results.csv", cells.to_dict("records"))
    (folder / "figure.png").write_bytes(as_png(findings.figure))
    findings.figure.savefig(folder / "figure.pdf", metadata={"CreationDate": None})
    tables = (_latex(*pair) for pair in findings.tables.items())
    write_text(folder / "tables.tex", "\n".join([f"% {protocol}", *tables]))
    page = render(
        "experiment.html.j2",
        **record,
        figure=findings.figure,
        tables={caption: as_cells(table) for caption, table in findings.tables.items()},
        styles={HOLDS: "pass", UNCLEAR: "warn", FAILS: "fail"},
    )
    write_text(folder / "report.html", page)


def as_cells(table: pd.DataFrame) -> list[list[str]]:
    return [list(map(str, row)) for row in (table.columns, *table.to_numpy())]


def _latex(caption: str, table: pd.DataFrame) -> str:
    """It needs the booktabs package. The caption is its foot, so that the two stay together."""
    count = len(table.columns)
    body = table.to_latex(index=False, escape=True, column_format="l" + "r" * (count - 1))
    caption += "." + " ± is one standard deviation over seeds." * ("±" in body)
    foot = "".join(
        rf"\multicolumn{{{count}}}{{l}}{{\footnotesize {line.translate(_ESCAPES)}}} \\" "\n"
        for line in textwrap.wrap(caption, _FOOT_WIDTH)
    )
    body = body.replace(r"\end{tabular}", foot + r"\end{tabular}")
    return body.replace("±", r"$\pm$").replace(" --", " -{}-")


def _command(request: Request) -> str:
    own = {
        name: [Variant.of(text).name for text in value] if name == "methods" else value
        for name, value in dataclasses.asdict(request.config).items()
        if value != getattr(ReproduceConfig, name) or name == "scale"
    }
    flags = {n: v for n, v in portable(own | request.given).items() if n not in _PLACES}
    return shlex.join(["python", "reproduce.py", *as_words(flags)])
