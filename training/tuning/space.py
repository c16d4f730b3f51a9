"""What a search varies, and how its values become the flags of a run."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
from typing import Any, Self

import keras_tuner
import numpy as np

from core.errors import InputError
from evaluation.tables import is_unbalanced
from flags.data import DataConfig
from flags.method_base import read_keywords
from flags.methods import OwnMethodSettings
from flags.options import Flag, as_text, flags_of
from flags.ranges import Between, OneOf, Range, Times, read_range, read_ranges
from flags.run_request import METHOD_FLAGS, TRAIN_FLAGS, RunRequest
from flags.tuning import Search
from models.registry import method_class
from training.plan import Plan, make_plan

_SHARED: dict[str, Range | Times] = {"learning_rate": Times(1 / 4, 4)}
# These decide what a score means, or nothing about it.
_NEVER_SEARCHED = {
    *flags_of(DataConfig),
    *("method", "method_args", "labels", "validation_labels", "stratify", "seed", "split_seed"),
    *("input_space", "clip", "eval_norm", "eval_epsilon", "steps", "report", "distribute"),
}


class NothingToSearch(InputError):
    """The given flags leave no setting free."""


@dataclasses.dataclass(frozen=True)
class SearchSpace:
    """Attributes:
    plan: the run that train.py would make of the given flags.
    request: those flags, with the threat pinned so that no trial is scored under another.
    ranges: by flag; for a user's own method, also by argument of its constructor.
    objective: the name of the measure to minimise.
    """

    plan: Plan
    request: RunRequest
    ranges: dict[str, Range]
    objective: str

    @classmethod
    def of(cls, search: Search) -> Self:
        plan = make_plan(search.run)
        config = plan.config
        if not config.validation_labels:
            raise InputError("A search needs validation rows. Pass --validation_labels above 0.")
        asked = _asked(plan, search)
        # A gamma that is searched must not also be adapted.
        ranges = _declared(plan, search.fixed | ({"target_radius"} if "gamma" in asked else set()))
        ranges |= asked
        if not ranges:
            raise NothingToSearch("Every setting is held fixed. Drop a flag, or add a --range.")
        is_balanced = search.config.balanced
        if is_balanced is None:
            counts = np.unique(plan.dataset.y[plan.split.labeled], return_counts=True)[1]
            is_balanced = is_unbalanced(counts.tolist())
        request = search.run.but(
            eval_norm=config.eval_norm,
            eval_epsilon=config.eval_epsilon,
            validation_labels=config.validation_labels,
        )
        usual = "certified" if method_class(config.method).is_certified else "robust"
        kind = search.config.objective or usual
        request = dataclasses.replace(request, proves=kind == "certified")
        return cls(plan, request, ranges, f"validation_{'balanced_' * is_balanced}{kind}_error")

    def draw(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Declares the ranges to `hp`, and returns its values for them."""
        defaults = self._own_defaults | self.plan.config.flag_values()
        return {
            name: self.value(name, _declare(hp, name, span, defaults.get(name)))
            for name, span in self.ranges.items()
        }

    @functools.cached_property
    def _own_defaults(self) -> dict[str, Any]:
        arguments = inspect.signature(method_class(self.plan.config.method).__init__).parameters
        return {name: a.default for name, a in arguments.items() if a.default is not a.empty}

    def value(self, name: str, drawn: str | float) -> Any:
        """Three digits are plenty, and keep flags.cfg readable."""
        if isinstance(drawn, float) and isinstance(span := self.ranges[name], Between):
            drawn = min(max(float(f"{drawn:.3g}"), span.low), span.high)
        text = str(drawn)
        if name in TRAIN_FLAGS and name in self.plan.config.flag_values():
            return TRAIN_FLAGS[name].checked(text)
        try:
            return read_keywords(f"value={text}")["value"]
        except InputError:
            return text

    def run_with(self, settings: dict[str, Any]) -> RunRequest:
        known = self.plan.config.flag_values()
        flags = {name: settings[name] for name in settings if name in known}
        if own := {name: settings[name] for name in settings if name not in known}:
            own = read_keywords(known["method_args"]) | own
            flags["method_args"] = ", ".join(f"{name}={value!r}" for name, value in own.items())
        if "gamma" in settings:
            flags.setdefault("target_radius", None)
        return self.request.but(**flags)


def _declared(plan: Plan, fixed: frozenset[str]) -> dict[str, Range]:
    """The method's own space, less what the user holds fixed."""
    config, defaults = plan.config, plan.config.flag_values()
    declared = config.settings.search_space() | _SHARED
    if isinstance(config.settings, OwnMethodSettings):
        own = method_class(config.method).search_space
        declared |= {name: read_range(name, text) for name, text in own.items()}
        fixed |= read_keywords(config.settings.method_args).keys()
    ranges = {n: span.around(defaults.get(n)) for n, span in declared.items() if n not in fixed}
    return {name: span for name, span in ranges.items() if span}


def _asked(plan: Plan, search: Search) -> dict[str, Range]:
    ranges, flags = read_ranges(search.config.range), plan.config.flag_values()
    takes_any = isinstance(plan.config.settings, OwnMethodSettings)
    for name, span in ranges.items():
        if name in search.fixed:
            raise InputError(f"--{name} is given, and has a --range too. Drop one of them.")
        if name in _NEVER_SEARCHED:
            raise InputError(f"--range={name}: trials that differ in it cannot be compared.")
        if name in flags:
            _check_ends(TRAIN_FLAGS[name], span)
        elif not takes_any or not name.isidentifier():
            close = [] if name in METHOD_FLAGS else difflib.get_close_matches(name, flags, n=1)
            fix = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"--range={name}: {plan.config.method} has no such setting.{fix}")
    return ranges


def _check_ends(flag: Flag, span: Range) -> None:
    for text in (
        span.choices if isinstance(span, OneOf) else (f"{span.low:.9g}", f"{span.high:.9g}")
    ):
        flag.checked(text)


def _declare(hp: keras_tuner.HyperParameters, name: str, span: Range, default: Any) -> Any:
    if isinstance(span, OneOf):
        usual = [text for text in span.choices if _is_same(text, default)]
        return hp.Choice(name, list(span.choices), default=next(iter(usual), None))
    is_inside = default is not None and span.low <= default <= span.high
    options = {
        "sampling": "log" if span.is_log else "linear",
        "default": default if is_inside else None,
    }
    if is_whole(name):
        return hp.Int(name, int(span.low), int(span.high), **options)
    return hp.Float(name, span.low, span.high, **options)


def is_whole(name: str) -> bool:
    return name in TRAIN_FLAGS and TRAIN_FLAGS[name].kind is int


def _is_same(text: str, value: Any) -> bool:
    with contextlib.suppress(ValueError):
        return float(text) == value
    return text == as_text(value)
