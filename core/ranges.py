"""The ranges that values are held to."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from core.errors import InputError

T = TypeVar("T")


class Rule(NamedTuple):
    words: str
    holds: Callable[[Any], bool]

    def check(self, name: str, value: T) -> T:
        """Returns `value`, or raises an InputError that says what is allowed."""
        if not self.holds(value):
            raise InputError(f"{name}={value} is not allowed: it must be {self.words}.")
        return value


def one_of(*choices: str) -> Rule:
    return Rule("one of " + ", ".join(choices), lambda value: value in choices)


def _is_whole(value: float) -> bool:
    return math.isfinite(value) and value == int(value)


POSITIVE = Rule("a finite number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("a finite number, 0 or more", lambda value: 0 <= value < math.inf)
FRACTION = Rule("at least 0 and below 1", lambda value: 0 <= value < 1)
NUMBER = Rule("a number, inf or -inf", lambda value: not math.isnan(value))
COUNT = Rule("a whole number, 0 or more", lambda value: value >= 0 and _is_whole(value))
POSITIVE_COUNT = Rule("a whole number, 1 or more", lambda value: value >= 1 and _is_whole(value))
SEED = Rule("a whole number from 0 to 2147483647", lambda v: 0 <= v < 2**31 and _is_whole(v))
PIXEL_SCALE = one_of("unit", "signed", "bytes", "torch", "caffe")
BATCH_NORM = one_of("clean", "standard", "per_pass", "frozen")
AUGMENT = Rule("from 0 to 3", lambda value: 0 <= value <= 3)
ABOVE_ONE = Rule("above 1", lambda value: 1 < value < math.inf)
FRACTION_TO_ONE = Rule("from 0 to 1", lambda value: 0 <= value <= 1)
