"""From what was given, and facts about the data, to the settings of a run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from core.facts import Facts, Resolver, Signature
from flags.methods import METHOD_FLAGS, flags_taken
from flags.options import flags_of
from flags.settings import Settings

GENERAL_FLAGS = {n: flag for n, flag in flags_of(Settings).items() if n not in METHOD_FLAGS}
CONSTANTS = {n: f.default for n, f in GENERAL_FLAGS.items() if f.default is not dataclasses.MISSING}


def resolver_for(given: Mapping[str, Any], facts: Facts, signature: Signature) -> Resolver:
    return Resolver(given, facts, signature._replace(defaults={**signature.defaults, **CONSTANTS}))


def resolve(
    given: Mapping[str, Any], facts: Facts, signature: Signature
) -> tuple[Settings, dict[str, str]]:
    """The settings, and the reason for each default among them. It reads and changes nothing."""
    run, taken = resolver_for(given, facts, signature), flags_taken(signature)
    values = {name: getattr(run, name) for name in (*GENERAL_FLAGS, *taken)}
    if facts.validation_part:
        values["validation_labels"] = min(run.validation_labels, facts.validation_part)
    return Settings(method_flags=tuple(taken), **values), run.reasons
