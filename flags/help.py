"""--help, which fits on a screen, and --helpfull. Defaults are read from where they stand."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from core.choices import RULES
from core.presets import Preset
from flags.options import Flag, as_text

_WIDTH = 100

Groups = Mapping[str, Mapping[str, str]]
"""Under each title, each flag's description."""


class HelpWanted(Exception):
    """The command line holds --help. The message is the text to show."""

    def __init__(self, message: str, summary: str = "", groups: Groups | None = None) -> None:
        """The manual's reference is written from the `summary` and the `groups`."""
        super().__init__(message)
        self.summary, self.groups = summary, groups or {}


def wants_full_help(argv: Sequence[str]) -> bool:
    return "--helpfull" in argv


def show_help_if_asked(argv: Sequence[str], summary: str, common: Mapping[str, str]) -> None:
    if {"-h", "--help", "--helpshort"} & set(argv):
        end = "--helpfull lists every flag. --flagfile=FILE reads flags, one to a line."
        raise HelpWanted("\n".join([summary.strip(), "", *_lines(common), "", end]))


def full_help(summary: str, groups: Groups) -> HelpWanted:
    lines = [summary.strip()]
    for title, described in groups.items():
        lines += ["", f"{title}:", *_lines(described)]
    lines += ["", "--flagfile=FILE reads flags from a file, one to a line. Typed flags win."]
    return HelpWanted("\n".join(lines), summary, groups)


def describe(flags: Mapping[str, Flag], *names: str) -> dict[str, str]:
    """These flags, or all, with the defaults of their fields."""
    return {name: _with_default(flags[name], flags[name].default) for name in names or flags}


def describe_setting(flag: Flag, by_method: Mapping[str, Any] | None = None) -> str:
    """Its default stands in a preset, in a rule, in the methods' signatures or in its field."""
    if flag.name in (field.name for field in dataclasses.fields(Preset)):
        return _with_default(flag, "the preset's")
    if flag.name in RULES:
        return _with_default(flag, RULES[flag.name])
    stated = {name: value for name, value in (by_method or {}).items() if value is not None}
    commonest = max(stated.values(), key=list(stated.values()).count, default=flag.default)
    exceptions = [
        f"With {name}: {as_text(value)}." for name, value in stated.items() if value != commonest
    ]
    return " ".join([_with_default(flag, commonest), *exceptions])


def _with_default(flag: Flag, default: Any) -> str:
    if default in (None, "", (), dataclasses.MISSING):
        return flag.option.help
    return f"{flag.option.help} Default: {as_text(default)}."


def _lines(described: Mapping[str, str]) -> list[str]:
    column = max(map(len, described)) + 1
    indent = " " * (column + 5)
    return [
        textwrap.fill(
            f"--{name:<{column}} {text}",
            _WIDTH,
            initial_indent="  ",
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
        for name, text in described.items()
    ]
