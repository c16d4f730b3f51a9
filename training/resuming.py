"""Brings a command back to the folder that it began, whatever the defaults have since become."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from core.errors import InputError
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

Identity = dict[str, Any]


def located(request: RunRequest) -> tuple[Plan, RunFolder]:
    """The same command comes back to the same folder, and any other gets its own."""
    if request.out:
        folder = RunFolder(Path(request.out).absolute())
        return make_plan(going_on(request, folder)), folder
    plan, usual = make_plan(request), Path("runs", request.method_name).absolute()
    for owner, path in owners(usual, "run.json"):
        if resumed := if_same_command(request, plan.identity(), owner, _identity):
            return plan if resumed is request else make_plan(resumed), RunFolder(path)
    is_usual = is_plain(plan) and not RunFolder(usual).is_run
    return plan, RunFolder(usual if is_usual else with_suffix(usual, plan.identity()))


def is_plain(plan: Plan) -> bool:
    """Whether a built-in method's name alone gives these settings."""
    request, settings = plan.request, plan.settings
    if settings.dataset != Settings.dataset or is_own_method(request.method):
        return False
    bare, _ = resolve({"method": request.method}, plan.facts, request.signature)
    return by_content(bare.values()) == by_content(settings.values())


def going_on(request: RunRequest, folder: RunFolder) -> RunRequest:
    """An unfinished run keeps all its settings, unless a given one contradicts them."""
    if not folder.is_run:
        return request
    owner = Owner.of(folder.identity_file)
    if folder.is_finished or not folder.flags_file.exists():
        return keeping_defaults(request, owner, folder.path, "run")
    left_out = {*RUNNING, *PLACES} if "dataset" in request.given else {*RUNNING}
    stored = {name: value for name, value in folder.flags().items() if name not in left_out}
    return dataclasses.replace(keeping_defaults(request, owner, folder.path, "run"), stored=stored)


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


def if_same_command(
    request: RunRequest,
    identity: Identity,
    owner: Owner,
    identify: Callable[[RunRequest], Identity],
) -> RunRequest | None:
    """The request that goes on with the owner's work, if the two differ only in their defaults."""
    differences = owner.differences(identity).keys()
    if not differences and not any(owner.remainder):
        return request
    if not any(owner.remainder) and request.given.keys() & owner.defaults:
        return None  # To type a default may change other ones, as --gamma does.
    left_open = {f"--{name}" for name in owner.defaults if name not in request.given}
    # Only `identify` decides. It reads the data again, so most folders are ruled out before.
    is_old_work_on_this_data = any(owner.remainder) and "the data's hash" not in differences
    if (
        differences <= {*left_open, "the space"}
        or is_old_work_on_this_data
        or owner.remainder.recode
    ):
        with contextlib.suppress(InputError):
            resumed = keeping_defaults(request, owner, Path(), "")
            if not owner.differences(identify(resumed)):
                typed = owner.remainder.typed and owner.remainder.typed(make_plan(resumed).facts)
                return None if typed and typed - request.given.keys() else resumed
    return None


def owners(usual: Path, file: str, digits: int = 6) -> Iterator[tuple[Owner, Path]]:
    """Those of the folders that robustlab has named after `usual`."""
    for folder in [usual, *sorted(usual.parent.glob(f"{usual.name}-{'[0-9a-f]' * digits}"))]:
        with contextlib.suppress(InputError, OSError):
            owner = Owner.of(folder / file)
            yield owner, folder


def with_suffix(usual: Path, identity: Identity, digits: int = 6) -> Path:
    return usual.with_name(f"{usual.name}-{digest_of(*sorted(as_words(identity)))[:digits]}")


def say_what_is_kept(plan: Plan) -> None:
    request, values = plan.request, plan.settings.values()
    today = resolve({"method": request.method, **request.given}, plan.facts, request.signature)[0]
    if kept := {n: value for n, value in values.items() if today.values()[n] != value}:
        log.info("This folder keeps the settings that it began with: %s", " ".join(as_words(kept)))
    if request.remainder.note:
        log.warning(request.remainder.note)


def _identity(request: RunRequest) -> Identity:
    return make_plan(request).identity()
