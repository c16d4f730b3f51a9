"""A fair comparison: methods differ in nothing but the method."""

import dataclasses
import functools
import itertools
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from core.errors import InputError
from evaluation.report.figures import literal, panels
from experiments.contestant import compared_errors, warnings_in
from experiments.drawing import by_seed, spread
from experiments.experiment import Experiment, Findings, Job, dataset_of, portable, seeds_of
from experiments.request import Request
from experiments.runs import pass_seconds, training_seconds
from experiments.verdicts import Estimate, judge
from flags.data import DataConfig
from flags.methods import METHOD_FLAGS, flags_taken
from flags.options import flags_of
from flags.reproduction import OF_ONE_RUN, Variant
from models.registry import signature_for
from training.plan import make_plan
from training.request import TYPED, RunRequest, loosely, merged
from training.student.run import new_state

_SHARED = (
    *("labels", "validation_labels", "network", "shift", "flip", "augment", "steps"),
    *("batch_size", "optimizer", "schedule", "weight_average", "eval_norm", "eval_epsilon"),
)
# These decide what an error means, so no variant may have its own.
_OF_ALL = {
    *(*flags_of(DataConfig), *OF_ONE_RUN, "labels", "validation_labels", "stratify"),
    *("input_space", "clip", "eval_norm", "eval_epsilon", "recipe", "control", "out"),
    *("target", "false_positive_rate"),
}
_SMOKE = {"network": "linear", "steps": 10}
_EXAMPLES = {"smoke": 16, "cpu": 2000, "paper": None}
_ATTACK_PASSES = 200  # For each example, in both norms.
_ERRORS = {"clean_error": "clean", "l2_error": "l2", "linf_error": "l-inf"}


def _common(request: Request) -> tuple[dict[str, Any], dict[str, float]]:
    """The flags of every run, and the radius in each norm. No method's defaults have a say."""
    given = (_SMOKE if request.config.scale == "smoke" else {}) | request.given
    if "recipe" not in given or "dataset" in given:
        given["dataset"] = dataset_of(request)
    if not request.config.experiment:
        return given, {}  # A listing of costs should load no data.
    plain = loosely(given | {"method": "erm"})
    plan = make_plan(dataclasses.replace(plain, is_searched=bool(request.config.trials)))
    settings = plan.settings
    radii = {norm: plan.usual_radius(norm) for norm in ("l2", "linf")}
    radii[settings.eval_norm] = settings.eval_epsilon
    return given | {name: getattr(settings, name) for name in _SHARED}, radii


def _run_of(variant: Variant, common: dict[str, Any], request: Request) -> RunRequest:
    """A variant's own --augment decides its shifts and flips, as it does in train.py."""
    freed = {"shift", "flip"} - request.given.keys() if "augment" in variant.flags else set()
    shared = {name: value for name, value in common.items() if name not in freed}
    return merged(variant.flags | {"method": variant.method}, (TYPED, shared))


def _jobs(request: Request) -> list[Job]:
    config, (common, radii), variants = request.config, _common(request), _variants(request)
    used = {name for variant in variants for name in flags_taken(signature_for(variant.method))}
    for name in sorted(request.given.keys() & METHOD_FLAGS.keys() - used):
        raise InputError(f"--{name} does nothing for any of these methods. Drop it.")
    runs = [_run_of(variant, common, request) for variant in variants]
    if config.experiment:  # Now, so that the last method's mistake does not come hours late.
        for run in runs:
            new_state(make_plan(run))
    jobs = []
    for seed, (variant, run) in itertools.product(
        seeds_of(request), zip(variants, runs, strict=True)
    ):
        fixed = {*request.given, *variant.flags} - flags_of(DataConfig).keys()
        options = {
            "radii": sorted(radii.items()),
            "examples": config.examples or _EXAMPLES[config.scale],
            "trials": config.trials,
            "fixed": sorted(fixed) if config.trials else [],
        }
        seconds = functools.partial(_seconds, run, options, len(seeds_of(request)))
        tags = {"method": variant.name, "seed": seed}
        jobs.append(Job(tags, compared_errors, run.but(seed=seed), options, seconds))
    return jobs


def _variants(request: Request) -> list[Variant]:
    variants = list(map(Variant.of, request.config.methods))
    if not variants or len({variant.name for variant in variants}) < len(variants):
        raise InputError("--methods must name one or more methods, and no two alike.")
    for variant in variants:
        for name in sorted(variant.flags.keys() & _OF_ALL):
            raise InputError(f"--{name} must be the same for all. Take it out of {variant.name}.")
    return variants


def _seconds(run: RunRequest, options: dict[str, Any], seeds: int) -> float:
    passes = _ATTACK_PASSES * (options["examples"] or 10_000)
    attack = passes * pass_seconds(run.on_mnist().network)
    return (1 + options["trials"] / seeds) * training_seconds(run) + attack


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    first, *others = methods = [variant.name for variant in _variants(request)]
    unsound = set(rows.method[rows.warnings != ""])
    # A figure or table is copied without the notes, and a collapsed model looks robust in it.
    captions = {name: f"{name} (see the warnings)" if name in unsound else name for name in methods}

    objectives = rows.groupby("method").objective.unique()
    radii = {f"{norm}_error": f" {rows[f'{norm}_epsilon'].iloc[0]:.4g}" for norm in ("l2", "linf")}
    headings = {y: words + radii.get(y, "") for y, words in _ERRORS.items()}

    def lead(method: str, y: str) -> pd.Series:
        return by_seed(rows, y, method=method) - by_seed(rows, y, method=first)

    errors = pd.DataFrame(
        {"method": captions[method], "objective": " or ".join(objectives.get(method, ()))}
        | {words: spread(by_seed(rows, y, method=method)) for y, words in headings.items()}
        | {"seconds": f"{by_seed(rows, 'seconds', method=method).mean():.0f}"}
        for method in methods
    )
    differences = pd.DataFrame(
        {"method": captions[method]}
        | {words: str(Estimate.of(lead(method, y))) for y, words in headings.items()}
        for method in others
    )
    claims = [
        judge(
            f"{first} has less {words} error than {method}.",
            f"{method}'s less {first}'s, in points",
            lead(method, y),
            above=0,
        ).unclear_if(bool(unsound & {first, method}))
        for method in others
        for y, words in list(_ERRORS.items())[:2]
    ]
    threat = f"under the strong attack at these radii, in the {rows.input_space.iloc[0]} space"
    tables = {f"Test error (%), clean and {threat}; seconds of training": errors}
    if others:
        title = f"Error less that of {captions[first]}, paired by seed: points, and 95% interval"
        tables[title] = differences
    notes = warnings_in(rows)
    if not rows.unlabeled.any():
        notes.append(
            "No row was unlabelled, so this says nothing of learning from few labels. "
            "--labels=N hides all but N."
        )
    return Findings(_plot(rows, captions, headings), tables, claims, notes)


def _plot(rows: pd.DataFrame, captions: dict[str, str], headings: dict[str, str]) -> Figure:
    methods = list(rows.method.unique())
    figure, axes = panels(4, width=2.9, height=1.3 + 0.3 * len(methods))
    titles = {y: f"{words}: error (%)" for y, words in headings.items()} | {
        "seconds": "training (s)"
    }
    for panel, (y, title) in zip(axes, titles.items(), strict=True):
        for place, method in enumerate(methods):
            values = by_seed(rows, y, method=method)
            panel.barh(place, values.mean(), 0.7, alpha=0.75)
            panel.plot(values, [place] * len(values), "k.", markersize=4)
        labels = [literal(captions[method]) * (panel is axes[0]) for method in methods]
        panel.set_yticks(range(len(methods)), labels)
        panel.set(title=title, ylim=(len(methods) - 0.5, -0.5))
    return figure


def _describe(request: Request) -> str:
    config, (common, radii) = request.config, _common(request)
    flags = loosely(common | {"method": "erm"}).given
    own = {name for variant in _variants(request) for name in variant.flags}
    shared = portable({n: flags.get(n) for n in ("dataset", *_SHARED[:-2]) if n not in own})
    examples = config.examples or _EXAMPLES[config.scale]
    tuning = (
        f"Each method is tuned by {config.trials} trials on the first seed's validation labels."
        if config.trials
        else "No method is tuned in this comparison."
    )
    return (
        f"All methods share {', '.join(f'{n} {v}' for n, v in shared.items() if v is not None)}, "
        f"and for each of {len(seeds_of(request))} seeds the labelled rows. {tuning} The strong "
        f"attack has radius {radii['l2']:g} in l2 and {radii['linf']:.4g} in l-inf, on "
        f"{f'up to {examples:,}' if examples else 'all'} test examples; clean errors are on all."
    )


EXPERIMENT = Experiment("A fair comparison of methods", _jobs, _conclude, _describe)
