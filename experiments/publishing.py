"""Writes an experiment's numbers, its figure, its tables and its page."""

import dataclasses
import shlex
from pathlib import Path

import pandas as pd

from core.atomic import write_text
from evaluation.figures import as_png
from evaluation.page import render
from experiments.experiment import NOT_THE_PAPERS, Experiment, Findings, portable
from experiments.verdicts import FAILS, HOLDS, UNCLEAR
from flags.parsing import as_words
from flags.reproduction import ReproduceConfig, Request
from storage.csv_files import write_csv
from storage.formats import write_json

_PLACES = ("out", "grid_dir", "shard", "data_dir")


def publish(
    folder: Path,
    request: Request,
    experiment: Experiment,
    rows: pd.DataFrame,
    findings: Findings,
    failures: list[str],
) -> None:
    protocol = experiment.protocol(request)
    if protocol.startswith(NOT_THE_PAPERS):  # A figure gets copied without its page.
        stamp = f"--scale={request.config.scale}. {NOT_THE_PAPERS}"
        findings.figure.suptitle(stamp, x=0.99, ha="right", fontsize="small", color="0.35")
    record = {
        "experiment": request.config.experiment,
        "title": experiment.title,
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
    """It needs the booktabs package."""
    columns = "l" + "r" * (len(table.columns) - 1)
    body = table.to_latex(index=False, escape=True, column_format=columns)
    return f"% {caption}\n" + body.replace("±", r"$\pm$")


def _command(request: Request) -> str:
    own = {
        name: [method.rpartition("/")[2] for method in value] if name == "methods" else value
        for name, value in dataclasses.asdict(request.config).items()
        if value != getattr(ReproduceConfig, name) or name == "scale"
    }
    flags = {n: v for n, v in portable(own | request.given).items() if n not in _PLACES}
    return shlex.join(["python", "reproduce.py", *as_words(flags)])
