"""Reads a command line and flagfiles with absl, each time into FlagValues of their own."""

import difflib
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags as absl_flags

from core.errors import InputError
from flags.options import Flag, as_text


class HelpWanted(Exception):
    """The command line holds --help. The message is the text to show."""


class Arguments(NamedTuple):
    typed: dict[str, Any]
    from_files: dict[str, Any]


def parse(argv: Sequence[str], flags: Mapping[str, Flag]) -> Arguments:
    """The checked values in `argv`, with those that came through --flagfile kept apart."""
    typed: list[str] = []
    from_files: dict[str, Any] = {}
    words = iter(argv)
    for word in words:
        name, _, path = word.partition("=")
        if name in ("--flagfile", "-flagfile"):
            from_files |= read_flagfile(Path(path or next(words, "")), flags)
        else:
            typed.append(word)
    return Arguments(_parse_words(typed, flags), from_files)


def read_flagfile(path: Path, flags: Mapping[str, Flag]) -> dict[str, Any]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the flagfile {path} as UTF-8 text: {error}.") from None
    try:
        return _parse_words([x for x in lines if x and not x.startswith(("#", "//"))], flags)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def checked_keywords(keywords: Mapping[str, Any], flags: Mapping[str, Flag]) -> dict[str, Any]:
    """Holds Python keyword arguments to the same rules as the flags of the same names."""
    given = {name: value for name, value in keywords.items() if value is not None}
    values = read_flagfile(Path(given.pop("flagfile")), flags) if "flagfile" in given else {}
    for name in sorted(given.keys() - flags.keys()):
        raise _unknown(name, flags)
    return values | {name: flags[name].checked(value) for name, value in given.items()}


def as_words(values: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in values.items() if value is not None]


def show_help_if_asked(
    argv: Sequence[str], summary: str, groups: Mapping[str, Mapping[str, Flag]]
) -> None:
    if not {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
        return
    lines = [summary.strip()]
    for title, flags in groups.items():
        lines += ["", f"{title}:", *map(_describe, flags.values())]
    lines += ["", "--flagfile=FILE reads flags from a file, one to a line. Typed flags win."]
    raise HelpWanted("\n".join(lines))


def _describe(flag: Flag) -> str:
    default = "" if flag.default in (None, "", ()) else f" Default: {as_text(flag.default)}."
    return textwrap.fill(
        f"--{flag.name:<21} {flag.option.help}{default}",
        width=100,
        initial_indent="  ",
        subsequent_indent=" " * 26,
        break_on_hyphens=False,
    )


def _parse_words(words: Sequence[str], flags: Mapping[str, Flag]) -> dict[str, Any]:
    values = absl_flags.FlagValues()
    for name, flag in flags.items():
        define: Any = absl_flags.DEFINE_multi_string if flag.is_list else absl_flags.DEFINE_string
        define = absl_flags.DEFINE_bool if flag.kind is bool else define
        define(name, None, flag.option.help, flag_values=values)
    try:
        strays = values(["robustlab", *words])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        raise _unknown(error.flagname, flags) from None
    except absl_flags.Error as error:
        raise InputError(f"{error}.") from None
    if strays:
        raise InputError(f"{strays[0]!r} is not a flag. Write each flag as --name=value.")
    return {
        name: flag.checked(as_text(values[name].value))
        for name, flag in flags.items()
        if values[name].present
    }


def _unknown(name: str, flags: Mapping[str, Flag]) -> InputError:
    close = difflib.get_close_matches(name, flags, n=1)
    fix = f"Did you mean --{close[0]}?" if close else "--help lists the flags."
    return InputError(f"There is no flag --{name}. {fix}")
