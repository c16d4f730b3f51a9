"""Declares a flag as an annotated dataclass field, so that its type, rule and help stand once."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from core.errors import InputError
from core.ranges import Rule


class Option(NamedTuple):
    """Marks a field as a flag: `steps: Annotated[int, Option("Updates.", COUNT)] = 100`."""

    help: str
    rule: Rule | None = None
    read: Callable[[str], Any] | None = None  # Only where the field's type does not say how.
    split: Callable[[str], Iterable[str]] = lambda text: text.split(",")


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    kind: Any
    default: Any  # dataclasses.MISSING where it stands elsewhere.
    option: Option

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.kind) is tuple

    def checked(self, value: Any) -> Any:
        """The typed value, from a Python one or from a flag's text."""
        if not self.is_list:
            return self._checked_one(value, self.kind)
        if isinstance(value, str):
            value = filter(str.strip, self.option.split(value))
        parts = value if isinstance(value, Iterable) else [value]
        return tuple(self._checked_one(part, typing.get_args(self.kind)[0]) for part in parts)

    def _checked_one(self, given: Any, kind: type) -> Any:
        read, expected = _READERS[kind]
        try:
            # By its digits, np.float32(0.1) is the 0.1 that was meant.
            value = (self.option.read or read)(str(given).strip())
        except InputError:
            raise
        except (ValueError, KeyError, ZeroDivisionError):
            raise InputError(f"--{self.name}={given} is not {expected}.") from None
        return self.option.rule.check_given(f"--{self.name}", value) if self.option.rule else value


@functools.cache
def flags_of(*settings: type) -> dict[str, Flag]:
    """The flags that these dataclasses declare. Of two with one name, the first counts."""
    found: dict[str, Flag] = {}
    for declaring in settings:
        hints = typing.get_type_hints(declaring, include_extras=True)
        for field in dataclasses.fields(declaring):
            if typing.get_origin(hints[field.name]) is not typing.Annotated:
                continue
            kind, option = typing.get_args(hints[field.name])
            if isinstance(kind, types.UnionType):
                kind = typing.get_args(kind)[0]
            found.setdefault(field.name, Flag(field.name, kind, field.default, option))
    return found


def values_for(settings: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that the dataclass has a flag for."""
    return {name: values[name] for name in flags_of(settings) if name in values}


def as_text(value: Any) -> str:
    """The text that `Flag.checked` reads back as `value`."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def read_number(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator) if slash else float(text)


def read_number_or_none(text: str) -> float | None:
    return None if text.lower() == "none" else read_number(text)


_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_READERS: dict[type, tuple[Callable[[str], Any], str]] = {
    str: (str, "text"),
    int: (int, "a whole number"),
    float: (read_number, "a number, such as 0.1 or 8/255"),
    bool: (lambda text: _TRUTH[text.lower()], "true or false"),
}
