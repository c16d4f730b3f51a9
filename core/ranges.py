"""The ranges that values are held to."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from core.errors import InputError

T = TypeVar("T")


class Rule(NamedTuple):
    words: str
    holds: Callable[[Any], bool]
    kind: Callable[[Any], Any] = lambda value: value

    def check(self, name: str, value: T) -> T:
        """`value` as a plain Python one, or an InputError that says what is allowed."""
        if not self.holds(value):
            raise InputError(f"{name}={value} is not allowed: it must be {self.words}.")
        return self.kind(value)

    def check_given(self, name: str, value: Any) -> Any:
        """For an argument that None leaves to the data."""
        return None if value is None else self.check(name, value)


def one_of(*choices: str) -> Rule:
    return Rule("one of " + ", ".join(choices), lambda value: value in choices)


def _is_whole(value: float) -> bool:
    return math.isfinite(value) and value == int(value)


POSITIVE = Rule("a finite number above 0", lambda value: 0 < value < math.inf, float)
NOT_NEGATIVE = Rule("a finite number, 0 or more", lambda value: 0 <= value < math.inf, float)
FRACTION = Rule("at least 0 and below 1", lambda value: 0 <= value < 1, float)
FRACTION_TO_ONE = Rule("from 0 to 1", lambda value: 0 <= value <= 1, float)
ABOVE_ONE = Rule("above 1", lambda value: 1 < value < math.inf, float)
NUMBER = Rule("a number, inf or -inf", lambda value: not math.isnan(value), float)
AUGMENT = Rule("from 0 to 3", lambda value: 0 <= value <= 3, float)
COUNT = Rule("a whole number, 0 or more", lambda v: v >= 0 and _is_whole(v), int)
POSITIVE_COUNT = Rule("a whole number, 1 or more", lambda v: v >= 1 and _is_whole(v), int)
SEED = Rule("a whole number from 0 to 2147483647", lambda v: 0 <= v < 2**31 and _is_whole(v), int)
PIXEL_SCALE = one_of("unit", "signed", "bytes", "torch", "caffe")
BATCH_NORM = one_of("clean", "standard", "per_pass", "frozen")
