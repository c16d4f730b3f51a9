"""From what was given, and facts about the data, to the settings of a run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from core.choices import Choices, choose
from core.facts import Facts, Signature
from flags.methods import METHOD_FLAGS, flags_taken
from flags.options import flags_of
from flags.settings import Settings

GENERAL_FLAGS = {n: flag for n, flag in flags_of(Settings).items() if n not in METHOD_FLAGS}
CONSTANTS = {n: f.default for n, f in GENERAL_FLAGS.items() if f.default is not dataclasses.MISSING}


def resolve(
    given: Mapping[str, Any], facts: Facts, signature: Signature
) -> tuple[Settings, Choices]:
    """The settings, and how they were chosen. It reads and changes nothing."""
    choices, taken = choose(given, facts, signature), flags_taken(signature)
    known = {**signature.defaults, **CONSTANTS, **given, **choices.values}
    values = {name: known[name] for name in (*GENERAL_FLAGS, *taken)}
    return Settings(method_flags=tuple(taken), **values), choices
