"""The values that a search may give to a setting."""

import dataclasses
import math
from collections.abc import Sequence

from core.errors import InputError
from flags.options import read_number


@dataclasses.dataclass(frozen=True)
class Between:
    low: float
    high: float
    is_log: bool = False

    def __str__(self) -> str:
        return f"{self.low:g}:{self.high:g}{':log' * self.is_log}"


@dataclasses.dataclass(frozen=True)
class OneOf:
    """Each choice is written as it would be in a flag."""

    choices: tuple[str, ...]

    def __str__(self) -> str:
        return ",".join(self.choices)


Range = Between | OneOf


def read_range(name: str, text: str) -> Range:
    """Reads `low:high`, `low:high:log`, or choices between commas."""
    parts = [part.strip() for part in text.split(":")]
    if len(parts) == 1:
        choices = tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
        if len(choices) > 1:
            return OneOf(choices)
    elif parts[2:] in ([], ["log"]):
        try:
            found = Between(read_number(parts[0]), read_number(parts[1]), is_log=len(parts) == 3)
        except (ValueError, ZeroDivisionError):
            found = Between(0, 0)
        if (0 if found.is_log else -math.inf) < found.low < found.high < math.inf:
            return found
    raise InputError(
        f"--range={name}={text} must be low:high with low below high, low:high:log with low above "
        "0, or two or more choices, such as a,b,c."
    )


def read_ranges(pieces: Sequence[str]) -> dict[str, Range]:
    """The flag arrives cut at its commas: a piece without a name is one more choice."""
    texts: list[list[str]] = []
    for piece in pieces:
        name, equals, text = piece.partition("=")
        if equals:
            texts.append([name.strip().removeprefix("--"), text])
        elif texts:
            texts[-1][1] += f",{piece}"
        else:
            raise InputError(f"--range={piece} needs a name, as in --range=gamma=0.1:10:log.")
    return {name: read_range(name, text) for name, text in texts}
