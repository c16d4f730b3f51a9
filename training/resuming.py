"""Finds a command's folder, and the settings that a stored run goes on with."""

import dataclasses
from pathlib import Path
from typing import Any

from core.facts import NETWORKS
from core.progress import log
from data.dataset import digest_of
from flags.methods import is_own_method
from flags.parsing import as_words, parse_words
from flags.resolving import resolve
from flags.settings import Settings
from flags.training import RUN_FLAGS
from storage.ownership import Owner, refuse
from storage.run_folder import RunFolder
from training.plan import PLACES, RUNNING, Plan, by_content, make_plan
from training.request import RunRequest


def located(request: RunRequest) -> tuple[Plan, RunFolder]:
    """The same settings on the same data come back to the same folder."""
    if request.out:
        folder = RunFolder(Path(request.out).absolute())
        return make_plan(going_on(request, folder)), folder
    plan, usual = make_plan(request), Path("runs", request.method_name).absolute()
    folder = RunFolder(folder_for(usual, "run.json", plan.identity(), is_plain(plan)))
    if folder.is_run and any(Owner.of(folder.identity_file).remainder):
        plan = make_plan(going_on(request, folder))
    return plan, folder


def folder_for(usual: Path, identity_file: str, identity: dict[str, Any], is_usual: bool) -> Path:
    """`usual` for the usual work, unless other work has it; else with a hash of the identity."""
    own, claim = with_suffix(usual, identity), usual / identity_file
    if claim.exists():
        return own if Owner.of(claim).differences(identity) else usual
    return usual if is_usual and not own.exists() else own


def is_plain(plan: Plan) -> bool:
    """Whether a built-in method's name alone gives these settings."""
    request, settings = plan.request, plan.settings
    if settings.dataset != Settings.dataset or is_own_method(request.method):
        return False
    if settings.network not in NETWORKS or plan.facts.is_lipschitz:  # The facts are its own.
        return False
    bare, _ = resolve({"method": request.method}, plan.facts, request.signature)
    return by_content(bare.values()) == by_content(settings.values())


def going_on(request: RunRequest, folder: RunFolder) -> RunRequest:
    """An unfinished run keeps all its settings, unless a given one contradicts them."""
    if not folder.is_run:
        return request
    resumed = keeping_defaults(request, Owner.of(folder.identity_file), folder.path, "run")
    if folder.is_finished or not folder.flags_file.exists():
        return resumed
    left_out = {*RUNNING, *PLACES} if "dataset" in request.given else {*RUNNING}
    stored = {name: value for name, value in folder.flags().items() if name not in left_out}
    return dataclasses.replace(resumed, stored=stored)


def keeping_defaults(request: RunRequest, owner: Owner, folder: Path, kind: str) -> RunRequest:
    """With the values that were the defaults when the folder was begun."""
    given = by_content({"method": request.method, **request.given})
    # More validation labels may be asked for than the data has.
    stated = {f"--{name}" for name in request.given} - {"--validation_labels"}
    refuse(folder, kind, [text for key, text in owner.differences(given).items() if key in stated])
    texts = {name: owner.identity.get(f"--{name}") for name in owner.defaults}
    words = as_words({name: text for name, text in texts.items() if text and name in RUN_FLAGS})
    remainder = owner.remainder if any(owner.remainder) else request.remainder
    stored = {**request.stored, **parse_words(words, RUN_FLAGS)}
    return dataclasses.replace(request, stored=stored, remainder=remainder)


def with_suffix(usual: Path, identity: dict[str, Any], digits: int = 6) -> Path:
    return usual.with_name(f"{usual.name}-{digest_of(*sorted(as_words(identity)))[:digits]}")


def say_what_is_stored(request: RunRequest) -> None:
    if request.stored:
        log.info("This folder keeps the settings that it began with.")
    if request.remainder.note:
        log.warning(request.remainder.note)
