"""What a search leaves for people: the table of trials, the plots and the page."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from core.atomic import write_text
from core.formats import write_json
from evaluation.intervals import with_interval
from evaluation.report.figures import COLORS, as_png, literal, panels, plain_log_axis
from evaluation.report.page import render
from evaluation.report.tables import setting_text
from flags.ranges import OneOf
from storage.csv_files import write_csv
from training.tuning.space import SearchSpace
from training.tuning.trial import Trial


def ranked(trials: Sequence[Trial], objective: str) -> list[Trial]:
    """The best first. A longer trial beats a shorter one, and any beats one that failed.

    Settings that failed when they were trained for longer have failed.
    """

    def judged(trial: Trial) -> Trial:
        for other in trials:
            if other.failure and other.settings == trial.settings and other.steps > trial.steps:
                return dataclasses.replace(trial, failure=f"So did trial {other.name}, its child.")
        return trial

    def place(trial: Trial) -> tuple[float, ...]:
        if trial.failure:
            return (math.inf,)
        return -trial.steps, trial.errors[objective], sum(trial.errors.values())

    return sorted(map(judged, trials), key=place)


def write_trials(path: Path, trials: Sequence[Trial]) -> None:
    rows = [
        {"trial": t.name, "steps": t.steps, **t.settings, **t.errors}
        | {"seconds": t.seconds, "failure": t.failure}
        for t in trials
    ]
    write_csv(path, rows)


def trial_table(space: SearchSpace, trials: Sequence[Trial]) -> list[list[str]]:
    measures = _measures(space)
    return [["trial", "steps", *space.ranges, *map(_words, measures)]] + [
        [trial.name, str(trial.steps), *map(setting_text, trial.settings.values())]
        + ["failed" if trial.failure else f"{trial.errors[name]:.2%}" for name in measures]
        for trial in trials
    ]


def write_results(
    folder: Path, space: SearchSpace, kind: str, trials: Sequence[Trial], result: dict[str, Any]
) -> None:
    """`trials` are ranked, and `result` is the winner's result.json."""
    settings, figure = space.plan.settings, plot_trials(space, trials)
    record = {
        "method": result["method"],
        "training_objective": result["objective"],
        "search": kind,
        "objective": space.objective,
        "norm": settings.eval_norm,
        "epsilon": settings.eval_epsilon,
        "input_space": settings.input_space,
        "trials": len(trials),
        "labels": result["labels"],
        "validation_labels": result["validation_labels"],
        "best_trial": trials[0].name,
        "best_score": trials[0].errors[space.objective],
        "clean_error": result["clean_error"],
    }
    write_json(folder / "report.json", record)
    (folder / "trials.png").write_bytes(as_png(figure))
    page = render(
        "search.html.j2",
        **record,
        norm_name=space.plan.threat.norm.label,
        ranges=space.ranges,
        figure=figure,
        table=trial_table(space, trials),
        failures=[trial for trial in trials if trial.failure],
        test_error=with_interval(result["clean_error"], result["independent_examples"]),
    )
    write_text(folder / "report.html", page)


def plot_trials(space: SearchSpace, trials: Sequence[Trial]) -> Figure:
    """The score against each setting, and clean against robust error."""
    scored = [trial for trial in trials if not trial.failure]
    figure, axes = panels(len(space.ranges) + 1, width=3.6, height=3, columns=3)
    scores = [100 * trial.errors[space.objective] for trial in scored]
    for panel, (name, span) in zip(axes, space.ranges.items(), strict=False):
        values = [trial.settings[name] for trial in scored]
        if isinstance(span, OneOf):
            choices = [space.value(name, text) for text in span.choices]
            values = list(map(choices.index, values))
            panel.set_xticks(range(len(choices)), [literal(Path(t).name) for t in span.choices])
            panel.set_xlim(-0.5, len(choices) - 0.5)
        elif span.is_log:
            plain_log_axis(panel, span.low, span.high)
        _scatter(panel, values, scores, scored)
        panel.set(xlabel=literal(name), ylabel=f"{_words(space.objective)} (%)")
    robust, clean = _measures(space)
    x, y = ([100 * trial.errors[name] for trial in scored] for name in (clean, robust))
    _scatter(axes[-1], x, y, scored)
    axes[-1].set(xlabel=f"{_words(clean)} (%)", ylabel=f"{_words(robust)} (%)")
    figure.legend(*axes[-1].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _scatter(panel: Axes, x: list[Any], y: list[float], trials: Sequence[Trial]) -> None:
    for color, steps in enumerate(sorted({trial.steps for trial in trials}, reverse=True)):
        kept = [i for i, trial in enumerate(trials) if trial.steps == steps]
        style: dict[str, Any] = {"color": COLORS[2 * color], "label": f"{steps:,} steps"}
        panel.plot([x[i] for i in kept], [y[i] for i in kept], "o", alpha=0.7, **style)
    panel.plot(x[0], y[0], "*", color=COLORS[1], markersize=14, label="the winner")


def _measures(space: SearchSpace) -> list[str]:
    balanced = "balanced_" * ("balanced" in space.objective)
    first = "certified" if "certified" in space.objective else "robust"
    return [f"validation_{balanced}{kind}_error" for kind in (first, "clean")]


def _words(measure: str) -> str:
    return measure.removeprefix("validation_").replace("_", " ")
