"""The runs behind Figures 1 and 2."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from core.errors import InputError
from data.streams import Sampler
from evaluation.report.figures import panels
from experiments.drawing import draw_means, table_of_means
from experiments.experiment import Findings, Job, Row, dataset_of, departures, seeds_of
from experiments.request import Request
from experiments.runs import START_SECONDS, quickest
from experiments.verdicts import Claim
from experiments.yin.linear_models import LinearModels, train_together
from flags.data import DataConfig
from flags.options import flags_of
from training.plan import make_plan
from training.request import RunRequest, loosely, read_recipe

EPSILONS = (0.0, 0.006, 0.012, 0.018, 0.024, 0.03)
L1S = (0.0, 0.001, 0.002)

_RECIPE = read_recipe("paper_l1_linear")
_STEPS = {"smoke": {"steps": 20}, "cpu": {}, "paper": {}}
_CHANGEABLE = ("labels", "steps", "batch_size", "learning_rate")
_TIMED_STEPS = 20


def linear_jobs(request: Request, zoom: float) -> list[Job]:
    """`zoom` scales each side of the images. Only the plain images get the l1 penalties."""
    refuse_other_flags(request, _CHANGEABLE)
    run = loosely(_RECIPE | _changes(request))
    options: dict[str, Any] = {"zoom": zoom, "l1s": L1S if zoom == 1 else (0.0,)}
    seconds = functools.partial(_seconds, run.given["steps"], **options)
    return [
        Job({"seed": seed}, yin_linear_gaps, run.but(seed=seed), options, seconds)
        for seed in _seeds(request)
    ]


def describe(request: Request) -> str:
    return (
        f"{departures(request, _RECIPE, _changes(request))} Runs for each point: "
        f"{len(_seeds(request))}, each from zero weights on its own training images. Errors are "
        "exact, on all test images."
    )


def refuse_other_flags(request: Request, changeable: tuple[str, ...]) -> None:
    others = [name for name in request.given if name not in (*changeable, *flags_of(DataConfig))]
    for name in others + ["examples"] * bool(request.config.examples):
        raise InputError(
            f"--{name} does nothing for --experiment={request.config.experiment}. It takes the "
            f"data's flags, and --{', --'.join(changeable)}."
        )


def gap_findings(rows: pd.DataFrame, lines: str, claims: list[Claim]) -> Findings:
    """The gap against epsilon, with a line for each value in the column `lines`."""
    figure, (panel,) = panels(1, width=6.5, height=3.8)
    for value, runs in rows.groupby(lines):
        draw_means(panel, runs, "epsilon", "robust_gap", label=f"{lines} {value:g}")
    panel.set(xlabel="l-inf radius epsilon", ylabel="robust gap (points)", ylim=(0, None))
    panel.legend(frameon=False)
    captions = {
        "robust_gap": "Robust test error less robust training error, in points",
        "robust_train_error": "Robust training error (%)",
        "robust_test_error": "Robust test error (%)",
    }
    tables = {text: table_of_means(rows, "epsilon", lines, y) for y, text in captions.items()}
    return Findings(figure, tables, claims)


def zoomed(images: np.ndarray, zoom: float) -> np.ndarray:
    """Flat images of the same l2 norm: a patch becomes its norm, or a pixel a patch."""
    if images.ndim != 4 or (zoom < 1 and any(side * zoom % 1 for side in images.shape[1:3])):
        raise InputError(f"Inputs of the shape {images.shape[1:]} cannot be scaled by {zoom:g}.")
    if zoom < 1:
        side = round(1 / zoom)
        images = np.sqrt(tf.nn.avg_pool2d(images**2, side, side, "VALID").numpy()) * side
    else:
        images = images.repeat(int(zoom), axis=1).repeat(int(zoom), axis=2) / np.float32(zoom)
    return images.reshape(len(images), -1)


def yin_linear_gaps(grid: Path, run: RunRequest, zoom: float, l1s: tuple[float, ...]) -> list[Row]:
    plan, settings = make_plan(run), [(epsilon, l1) for l1 in l1s for epsilon in EPSILONS]
    config, labeled = plan.settings, plan.split.labeled
    train, test = (
        (zoomed(plan.inputs(rows), zoom), plan.dataset.y[rows])
        for rows in (labeled, plan.split.test)
    )
    sampler = Sampler(np.arange(len(labeled)), labeled[:0], config.batch_size, 0, config.seed)
    batches = np.array([sampler.draw(step)[0] for step in range(config.steps)], np.int32)
    models = LinearModels.zeros(settings, len(plan.dataset.class_names), train[0].shape[1])
    models = train_together(models, *train, batches, config.learning_rate)
    errors = zip(settings, models.robust_errors(*train), models.robust_errors(*test), strict=True)
    return [
        {
            "dimension": train[0].shape[1],
            "l1": l1,
            "epsilon": epsilon,
            "robust_train_error": on_train.item(),
            "robust_test_error": on_test.item(),
            "robust_gap": (on_test - on_train).item(),
        }
        for (epsilon, l1), on_train, on_test in errors
    ]


def _changes(request: Request) -> dict[str, Any]:
    return _STEPS[request.config.scale] | request.given | {"dataset": dataset_of(request)}


def _seeds(request: Request) -> range:
    return seeds_of(request, 10 if request.config.scale == "paper" else 3)


@functools.cache
def _seconds(steps: int, zoom: float, l1s: tuple[float, ...]) -> float:
    inputs = round(784 * zoom**2)
    models = LinearModels.zeros([(0.0, 0.0)] * (len(l1s) * len(EPSILONS)), 10, inputs)
    rows = tf.zeros([1, inputs]), tf.zeros(1, tf.int32), tf.zeros([_TIMED_STEPS, 100], tf.int32)
    timed = quickest(lambda: train_together(models, *rows, 0.5).kernels.numpy())
    return START_SECONDS / 2 + steps * timed / _TIMED_STEPS
