"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-"})
"""Cells, in lower case, that say a value is missing."""


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '\u00a0\u202f]\d{{3}})+)"
    return re.compile(
        rf"[-+\u2212]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?", re.ASCII
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(f"{other} '\u00a0\u202f"))
    for mark, other in (".,", ",.")
}
_STARTS_LIKE_A_NUMBER = re.compile(
    r"(\W{0,3}|[A-Za-z]{1,3}([^\w\s-]\s?|\s)-?|USD|EUR|GBP)\d(?!\d*(st|nd|rd|th)\b)|[-+]?inf(inity)?$",
    re.IGNORECASE,
)


def says_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def read_number(cell: str, decimal: str) -> float | None:
    """None if the cell is no number with this decimal mark."""
    return float(cell.translate(_TO_PLAIN[decimal])) if _PATTERNS[decimal].fullmatch(cell) else None


def possible_marks(cell: str) -> str:
    """The decimal marks under which the cell is a number: both for 12, and for 1,234."""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell))


def starts_like_a_number(cell: str) -> bool:
    """True of "12 kg", "$5", "USD 5" and dates, which must not pass for categories."""
    return bool(_STARTS_LIKE_A_NUMBER.match(cell))
