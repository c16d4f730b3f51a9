"""Reads a command line and flagfiles with absl, each time into FlagValues of their own."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags as absl_flags

from core.errors import InputError
from flags.options import Flag, as_text


class Arguments(NamedTuple):
    """The checked values that were typed, and the flagfiles that were named."""

    typed: dict[str, Any]
    flagfiles: tuple[Path, ...] = ()

    def values(self, flags: Mapping[str, Flag]) -> dict[str, Any]:
        """What was typed, over what the files say."""
        read = (read_flagfile(path, flags) for path in self.flagfiles)
        return {name: value for part in (*read, self.typed) for name, value in part.items()}


def parse(argv: Sequence[str], flags: Mapping[str, Flag]) -> Arguments:
    typed, files, words = [], [], iter(argv)
    for word in words:
        name, _, path = word.partition("=")
        if name in ("--flagfile", "-flagfile"):
            files.append(Path(path or next(words, "")))
        else:
            typed.append(word)
    return Arguments(parse_words(typed, flags), tuple(files))


def parse_keywords(keywords: Mapping[str, Any], flags: Mapping[str, Flag]) -> Arguments:
    """Holds Python keyword arguments to the same rules as the flags of the same names."""
    given = {name: value for name, value in keywords.items() if value is not None}
    files = (Path(given.pop("flagfile")),) if "flagfile" in given else ()
    for name in sorted(given.keys() - flags.keys()):
        close = difflib.get_close_matches(name, flags, n=1, cutoff=0.7)
        fix = f"Did you mean {close[0]}?" if close else f"There are {', '.join(sorted(flags))}."
        raise InputError(f"There is no argument {name}. {fix}")
    return Arguments({name: flags[name].checked(value) for name, value in given.items()}, files)


def read_flagfile(
    path: Path, flags: Mapping[str, Flag], migrate: Callable[[list[str]], list[str]] = list
) -> dict[str, Any]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the flagfile {path} as UTF-8 text: {error}.") from None
    try:
        return parse_words(
            [x for x in migrate(lines) if x and not x.startswith(("#", "//"))], flags
        )
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def as_words(values: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in values.items()]


def parse_words(words: Sequence[str], flags: Mapping[str, Flag]) -> dict[str, Any]:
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
    close = difflib.get_close_matches(name, flags, n=1, cutoff=0.7)
    fix = "--helpfull lists the flags, and CHANGELOG.md those that are gone."
    return InputError(
        f"There is no flag --{name}. {f'Did you mean --{close[0]}?' if close else fix}"
    )
