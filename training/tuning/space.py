"""What a search varies, and how its values become the flags of a run."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
from typing import Any, NamedTuple, Self

import keras_tuner
import numpy as np

from core.errors import InputError
from evaluation.report.tables import is_unbalanced
from flags.data import DataConfig
from flags.methods import METHOD_FLAGS, is_own_method, read_keywords
from flags.options import Flag, as_text, flags_of, read_number, values_for
from flags.parsing import Arguments
from flags.ranges import Between, OneOf, Range, read_range, read_ranges
from flags.training import RUN_FLAGS
from flags.tuning import TUNE_FLAGS, TuneConfig
from models.registry import METHODS, method_class
from training.plan import Plan, make_plan
from training.request import RunRequest, file_layers, merged

_SHARED = {"learning_rate": "1/4:4:times"}
# These decide what a score means, or nothing about it.
_NEVER_SEARCHED = {
    *flags_of(DataConfig),
    *("method", "method_args", "labels", "validation_labels", "stratify", "seed", "split_seed"),
    *("input_space", "clip", "eval_norm", "eval_epsilon", "steps", "report", "distribute"),
    *("target", "false_positive_rate"),
}


class NothingToSearch(InputError):
    """The given flags leave no setting free."""


class Search(NamedTuple):
    """The flags of `run` that are in `fixed` came from the user, not from a recipe."""

    config: TuneConfig
    run: RunRequest
    fixed: frozenset[str]

    @classmethod
    def of(cls, arguments: Arguments) -> "Search":
        layers = file_layers(arguments, TUNE_FLAGS)
        named = {
            n: v for part in (*dict(layers).values(), arguments.typed) for n, v in part.items()
        }
        run = dataclasses.replace(merged(arguments.typed, *layers), out=None, is_searched=True)
        if run.given.get("distribute") == "multi_worker":
            raise InputError("A trial runs on one machine. Drop --distribute=multi_worker.")
        return cls(TuneConfig(**values_for(TuneConfig, named)), run, frozenset(named))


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
        settings = plan.settings
        if not settings.validation_labels:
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
            eval_norm=settings.eval_norm,
            eval_epsilon=settings.eval_epsilon,
            validation_labels=settings.validation_labels,
        )
        is_certified = method_class(settings.method).is_certified or settings.proved_phi
        usual = "certified" if is_certified else "robust"
        kind = search.config.objective or usual
        kind = f"balanced_{kind}" if is_balanced else kind
        return cls(plan, request, ranges, f"validation_{kind}_error")

    def draw(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Declares the ranges to `hp`, and returns its values for them."""
        defaults = self._own_defaults | self.plan.settings.values()
        return {
            name: self.value(name, _declare(hp, name, span, defaults.get(name)))
            for name, span in self.ranges.items()
        }

    @functools.cached_property
    def _own_defaults(self) -> dict[str, Any]:
        arguments = inspect.signature(method_class(self.plan.settings.method).__init__).parameters
        return {name: a.default for name, a in arguments.items() if a.default is not a.empty}

    def value(self, name: str, drawn: str | float) -> Any:
        """Three digits are plenty, and keep flags.cfg readable."""
        if isinstance(drawn, float) and isinstance(span := self.ranges[name], Between):
            drawn = min(max(float(f"{drawn:.3g}"), span.low), span.high)
        text = str(drawn)
        if name in RUN_FLAGS and name in self.plan.settings.values():
            return RUN_FLAGS[name].checked(text)
        try:
            return read_keywords(f"value={text}")["value"]
        except InputError:
            return text

    def run_with(self, settings: dict[str, Any]) -> RunRequest:
        known = self.plan.settings.values()
        flags = {name: settings[name] for name in settings if name in known}
        if own := {name: settings[name] for name in settings if name not in known}:
            own = read_keywords(known["method_args"]) | own
            flags["method_args"] = ", ".join(f"{name}={value!r}" for name, value in own.items())
        request = self.request.but(**flags)
        is_adapted = "gamma" not in settings or "target_radius" in settings
        return request if is_adapted else request.but(target_radius=None)


def _declared(plan: Plan, fixed: frozenset[str]) -> dict[str, Range]:
    """The method's own space, less what the user holds fixed."""
    settings, defaults = plan.settings, plan.settings.values()
    kind = method_class(settings.method)
    declared = {**kind.search_space, **_SHARED}
    if is_own_method(settings.method):
        is_inherited = any(kind.search_space is base.search_space for base in METHODS.values())
        declared = {**_SHARED, **({} if is_inherited else kind.search_space)}
        fixed |= read_keywords(settings.method_args).keys()
    fixed |= plan.choices.idle.keys()
    if settings.target_radius:
        fixed |= {"gamma"}
    ranges = {
        n: _around(n, text, defaults.get(n)) for n, text in declared.items() if n not in fixed
    }
    return {name: span for name, span in ranges.items() if span}


def _around(name: str, text: str, default: float | None) -> Range | None:
    """`low:high:times` means multiples of the run's own value, which suit data of any scale."""
    if not text.endswith(":times"):
        return read_range(name, text)
    if not default:
        return None
    low, high = (float(f"{read_number(times) * default:.3g}") for times in text.split(":")[:2])
    return Between(low, high, is_log=True)


def _asked(plan: Plan, search: Search) -> dict[str, Range]:
    ranges, flags = read_ranges(search.config.range), plan.settings.values()
    takes_any = is_own_method(plan.settings.method)
    for name, span in ranges.items():
        if name in search.fixed:
            raise InputError(f"--{name} is given, and has a --range too. Drop one of them.")
        if name in plan.choices.idle:
            raise InputError(f"--range={name} {plan.choices.idle[name]}")
        if name in _NEVER_SEARCHED:
            raise InputError(f"--range={name}: trials that differ in it cannot be compared.")
        if name in flags:
            _check_ends(RUN_FLAGS[name], span)
        elif not takes_any or not name.isidentifier():
            close = [] if name in METHOD_FLAGS else difflib.get_close_matches(name, flags, n=1)
            fix = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"--range={name}: {plan.settings.method} has no such setting.{fix}")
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
    return name in RUN_FLAGS and RUN_FLAGS[name].kind is int


def _is_same(text: str, value: Any) -> bool:
    with contextlib.suppress(ValueError):
        return float(text) == value
    return text == as_text(value)
