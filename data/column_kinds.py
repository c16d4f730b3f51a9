"""Works out what each column of a table holds, and refuses by name what it cannot be sure of."""

import dataclasses
from collections.abc import Sequence

from core.errors import InputError
from data.class_names import refuse_lookalikes
from data.columns import Column, name_key
from data.csv_rows import CsvFile
from data.numbers import GAPS, possible_marks, starts_like_a_number
from flags.data import DataConfig

MOST_CATEGORIES = 1_000

Place = tuple[CsvFile, int, str]
"""A file, a line and the cell there."""


@dataclasses.dataclass
class Survey:
    """What one pass has seen in a column. `first` holds the first cell of each kind."""

    name: str
    rows: int = 0
    gaps: int = 0
    distinct: set[str] = dataclasses.field(default_factory=set)
    first: dict[str, Place] = dataclasses.field(default_factory=dict)
    counts_rows: bool = True

    def see(self, cell: str, file: CsvFile, line: int) -> None:
        self.rows += 1
        if cell.lower() in GAPS:
            self.gaps, self.counts_rows = self.gaps + 1, False
            return
        if len(self.distinct) <= MOST_CATEGORIES:
            self.distinct.add(name_key(cell))
        kind = possible_marks(cell) or ("odd" if starts_like_a_number(cell) else "text")
        if kind == ".,":
            kind = "unclear" if "." in cell or "," in cell else "whole"
        self.first.setdefault(kind, (file, line, cell))
        if self.counts_rows:
            self.counts_rows = (
                kind == "whole"
                and cell.isdecimal()
                and int(cell) == int(self.first["whole"][2]) + self.rows - 1
            )


def decimal_mark(surveys: Sequence[Survey], file: CsvFile, given: str | None) -> str:
    """The mark that the file's own numbers prove. 1,234 alone proves nothing."""
    if given:
        return {"point": ".", "comma": ","}[given]
    proofs = {mark: s.first[mark] for s in reversed(surveys) for mark in ".," if mark in s.first}
    if len(proofs) == 2:
        (_, line, cell), (_, other_line, other) = proofs.values()
        raise file.refusal(
            line,
            f"{cell} and, on line {other_line}, {other} use different decimal marks. Make "
            "them the same",
        )
    if proofs:
        return next(iter(proofs))
    for _, line, cell in (
        survey.first["unclear"] for survey in surveys if "unclear" in survey.first
    ):
        if "," in cell or file.delimiter == ";":
            raise file.refusal(
                line,
                f"the mark in {cell} may be decimal or may group thousands. Pass --decimal=point "
                "or --decimal=comma",
            )
    return "."


def column_of(survey: Survey, config: DataConfig) -> Column:
    name, first = survey.name, survey.first
    is_declared = name_key(name) in map(name_key, config.categorical_columns)
    fixes = "Mend the cell, or name the column in --categorical_columns or --drop_columns"
    if not is_declared and "text" not in first and "odd" not in first:
        return Column(name, flags_gaps=survey.gaps > 0)
    if not is_declared and first.keys() != {"text"}:
        file, line, cell = first.get("odd") or first["text"]
        raise file.refusal(
            line, f"column {name!r} holds numbers, and {cell!r} is not a plain one. {fixes}"
        )
    count = len(survey.distinct)
    if count > MOST_CATEGORIES or (not is_declared and count > max(20, survey.rows / 2)):
        raise InputError(
            f"Column {name!r} has a different text in most rows, or over {MOST_CATEGORIES:,} in "
            f"all, like an ID or a remark. Leave it out with --drop_columns={name!r}."
        )
    refuse_lookalikes(survey.distinct, f"Column {name!r}")
    return Column(name, sorted(survey.distinct))
