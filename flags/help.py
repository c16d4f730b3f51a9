"""--help, which fits on a screen, and --helpfull. Defaults are read from where they stand."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from core.defaults import DEFAULTS, ELSE, Formula
from flags.options import Flag, as_text

_WIDTH = 100

Groups = Mapping[str, Mapping[str, str]]
"""Under each title, each flag's description."""


class HelpWanted(Exception):
    """The command line holds --help. The message is the text to show."""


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
    return HelpWanted("\n".join(lines))


def describe(flags: Mapping[str, Flag], *names: str) -> dict[str, str]:
    """These flags, or all, with the defaults of their fields."""
    return {n: with_default(flags[n].option.help, {ELSE: flags[n].default}) for n in names or flags}


def describe_setting(flag: Flag, by_method: Mapping[str, Any] | None = None) -> str:
    """With its cases in the table, then those in the methods' signatures, then its field's."""
    cases = dict(DEFAULTS.get(flag.name, {}))
    stated = {name: value for name, value in (by_method or {}).items() if value is not None}
    commonest = max(stated.values(), key=list(stated.values()).count, default=flag.default)
    if ELSE not in cases:
        cases |= {name: v for name, v in stated.items() if v != commonest} | {ELSE: commonest}
    return with_default(flag.option.help, cases)


def with_default(help: str, cases: Mapping[str, Any]) -> str:
    exceptions: dict[str, list[str]] = {}
    for case in filter(None, cases):
        exceptions.setdefault(_words(cases[case]), []).append(case)
    has_default = cases[ELSE] not in (None, "", (), dataclasses.MISSING)
    sentences = [f"Default: {_words(cases[ELSE])}."] * has_default
    sentences += [f"With {' or '.join(some)}: {words}." for words, some in exceptions.items()]
    return " ".join([help, *sentences])


def _words(value: Any) -> str:
    return value.words if isinstance(value, Formula) else as_text(value)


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
