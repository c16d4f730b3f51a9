"""A fair comparison: methods differ in nothing but the method."""

import dataclasses
import functools
import itertools
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from core.errors import InputError
from evaluation.figures import literal, panels
from experiments.contestant import compared_errors
from experiments.drawing import by_seed, spread
from experiments.experiment import Experiment, Findings, Job, dataset_of, portable, seeds_of
from experiments.runs import pass_seconds, training_seconds
from experiments.verdicts import Estimate, judge
from flags.data import DataConfig
from flags.methods import settings_class
from flags.options import flags_of
from flags.reproduction import Request
from flags.run_request import METHOD_FLAGS, RunRequest, merged
from training.plan import make_plan
from training.run import new_state

_SHARED = (
    *("labels", "validation_labels", "network", "shift", "flip", "augment", "steps"),
    *("batch_size", "optimizer", "schedule", "weight_average", "eval_norm", "eval_epsilon"),
)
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
    plain = merged({}, given | {"method": "erm"})
    plan = make_plan(dataclasses.replace(plain, validates=bool(request.config.trials)))
    config = plan.config
    radii = {norm: plan.radii[norm] for norm in ("l2", "linf")}
    radii[config.eval_norm] = config.eval_epsilon
    return given | {name: getattr(config, name) for name in _SHARED}, radii


def _jobs(request: Request) -> list[Job]:
    config, (common, radii) = request.config, _common(request)
    used = flags_of(*map(settings_class, config.methods))
    for name in sorted(request.given.keys() & METHOD_FLAGS.keys() - used.keys()):
        raise InputError(f"--{name} does nothing for any of these methods. Drop it.")
    if config.experiment:
        _check_methods(config.methods, common)
    options = {
        "radii": sorted(radii.items()),
        "examples": config.examples or _EXAMPLES[config.scale],
        "trials": config.trials,
        "fixed": sorted(request.given.keys() - flags_of(DataConfig).keys()) * bool(config.trials),
    }
    jobs = []
    for seed, method in itertools.product(seeds_of(request), config.methods):
        run = merged({}, common | {"method": method, "seed": seed})
        seconds = functools.partial(_seconds, run, options, len(seeds_of(request)))
        tags = {"method": _name(method), "seed": seed}
        jobs.append(Job(tags, compared_errors, run, options, seconds))
    return jobs


def _name(method: str) -> str:
    return method.rpartition("/")[2]


def _check_methods(methods: tuple[str, ...], common: dict[str, Any]) -> None:
    """Before the grid starts, so that the last method's mistake does not come hours late."""
    if len(set(map(_name, methods))) < len(methods):
        raise InputError("Two of --methods have the same file and class name. Rename one.")
    runs = [merged({}, common | {"method": method}) for method in methods]
    if len({run.asked.get("warp", 0) for run in runs}) > 1:
        raise InputError("Only some of these methods can warp their images. Pass --warp=0.")
    for run in runs:
        new_state(make_plan(run))


def _seconds(run: RunRequest, options: dict[str, Any], seeds: int) -> float:
    passes = _ATTACK_PASSES * (options["examples"] or 10_000)
    attack = passes * pass_seconds(run.config().network)
    return (1 + options["trials"] / seeds) * training_seconds(run) + attack


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    first, *others = methods = list(map(_name, request.config.methods))
    unsound = set(rows.method[rows.doubts.str.contains("fail on|collapsed")])
    # A figure or table is copied without the notes, and a collapsed model looks robust in it.
    captions = {method: method + " (doubtful)" * (method in unsound) for method in methods}

    def lead(method: str, y: str) -> pd.Series:
        return by_seed(rows, y, method=method) - by_seed(rows, y, method=first)

    errors = pd.DataFrame(
        {"method": captions[method]}
        | {words: spread(by_seed(rows, y, method=method)) for y, words in _ERRORS.items()}
        | {"seconds": f"{by_seed(rows, 'seconds', method=method).mean():.0f}"}
        for method in methods
    )
    differences = pd.DataFrame(
        {"method": captions[method]}
        | {words: str(Estimate.of(lead(method, y))) for y, words in _ERRORS.items()}
        for method in others
    )
    claims = [
        judge(
            f"{first} has less {words} error than {method}.",
            f"{method}'s less {first}'s, in points",
            lead(method, y),
            above=0,
        ).doubted_if(bool(unsound & {first, method}))
        for method in others
        for y, words in list(_ERRORS.items())[:2]
    ]
    tables = {"Test error (%), clean and under the strong attack; seconds of training": errors}
    if others:
        title = f"Error less that of {captions[first]}, paired by seed: points, and 95% interval"
        tables[title] = differences
    doubted = rows[rows.doubts != ""]
    notes = [
        f"Doubtful: {row.method}, seed {row.seed}: {row.doubts.removesuffix('.')}."
        for row in doubted.itertuples()
    ]
    if not rows.unlabeled.any():
        notes.append(
            "No row was unlabelled, so this says nothing of learning from few labels. "
            "--labels=N hides all but N."
        )
    return Findings(_plot(rows, captions), tables, claims, notes)


def _plot(rows: pd.DataFrame, captions: dict[str, str]) -> Figure:
    methods = list(rows.method.unique())
    figure, axes = panels(4, width=2.9, height=1.3 + 0.3 * len(methods))
    titles = {y: f"{words} error (%)" for y, words in _ERRORS.items()} | {"seconds": "training (s)"}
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
    flags = merged({}, common | {"method": config.methods[0]}).asked
    shared = portable({name: flags.get(name) for name in ("dataset", *_SHARED[:-2], "warp")})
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
