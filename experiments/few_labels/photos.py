"""Photos from a hundred labels: a head on DINOv2, the rows to label, and the students."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data.dataset import TRAIN
from data.labels import UNLABELED
from experiments.contestant import own_errors
from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, Row, seeds_of
from experiments.few_labels.cases import examples_of, find_data, findings_of
from experiments.request import Request
from experiments.runs import training_seconds
from experiments.verdicts import judge
from flags.data import BEST_BACKBONE, SAMPLE
from training.frozen import features_of, fit_head
from training.plan import Plan, make_plan
from training.request import RunRequest, loosely
from training.suggesting.selection import suggested_rows

_RANDOM, _SUGGESTED = "head, random labels", "head, suggested labels"
_BALANCED = "head, random within classes"  # Nobody can draw so from a pool without labels.
_PROVED = "Lipschitz student, at its smaller radius"
_SMOKE = {"steps": 5, "network": "linear", "labels": 30}
_HEADS = {"cifar10_part.npz": 100, "solar_cells.npz": 250, "svhn_part.npz": 100, "sign_digits": 40}
# The data, the student's name, whether its labels are suggested, and its flags.
_STUDENTS: list[tuple[str, str, bool, dict[str, Any]]] = [
    ("cifar10_part.npz", "student", True, {"labels": 100}),
    ("cifar10_part.npz", _PROVED, True, {"labels": 100, "network": "lipschitz"}),
    ("cifar10_part.npz", "all labels", False, {"labels": "all", "validation_labels": 0}),
    ("svhn_part.npz", "student", False, {"labels": 1000, "eval_epsilon": 0.5}),
    ("sign_digits", "student", False, {"labels": 100, "eval_epsilon": 0.85}),
]


def _sets(request: Request) -> dict[str, str]:
    """Their paths by name: --dataset alone, or else those under --data_dir, or the sample."""
    if "dataset" in request.given:
        return {Path(request.given["dataset"]).name: request.given["dataset"]}
    found = {name: path for name in _HEADS if (path := find_data(request, name))}
    return found or {SAMPLE: SAMPLE}


def _jobs(request: Request) -> list[Job]:
    is_smoke, sets = request.config.scale == "smoke", _sets(request)
    given = (_SMOKE if is_smoke else {}) | request.given
    teacher = given.pop("teacher", BEST_BACKBONE)
    examples = examples_of(request, 1000)
    students = [one for one in _STUDENTS if one[0] in sets]
    if not sets.keys() & _HEADS.keys():
        students = [(*sets, *_STUDENTS[0][1:])]  # type: ignore[list-item]

    def job(name: str, method: str, work: Any, flags: dict[str, Any], **options: Any) -> Job:
        run = loosely({"dataset": sets[name]} | flags)
        tags = {"data": Path(name).stem, "method": method, "seed": flags["seed"]}
        steps = 5000 if work is student_errors else 0
        seconds = functools.partial(training_seconds, run.but(network="cnn", steps=steps))
        return Job(tags, work, run, options, seconds)

    jobs = []
    for seed in seeds_of(request):
        for name in sets:
            flags = {"labels": _HEADS.get(name, 100)} | given | {"seed": seed}
            flags |= {"network": teacher, "steps": 0}
            jobs += [
                job(name, _RANDOM, head_errors, flags | {"stratify": False}, suggests=False),
                job(name, _BALANCED, head_errors, flags, suggests=False),
                job(name, _SUGGESTED, head_errors, flags, suggests=True),
            ]
        for name, method, suggests, own in students:
            taught = {} if own["labels"] == "all" else {"teacher": teacher}
            flags = own | taught | given | {"seed": seed}
            options = {"suggests": suggests, "examples": examples}
            jobs.append(job(name, method, student_errors, flags, **options))
    return jobs


def head_errors(grid: Path, request: RunRequest, suggests: bool) -> list[Row]:
    plan = make_plan(request)
    plan = _with_suggested_labels(plan) if suggests else plan
    fit, test = fit_head(plan, uses_unlabeled=True), plan.split.test
    is_wrong = fit.head.logits(features_of(plan).of(test)).argmax(axis=1) != plan.dataset.y[test]
    row = {"labels": len(plan.split.labeled), "self_trained": fit.self_trains}
    return [row | {"clean_error": is_wrong.mean().item()}]


def student_errors(
    grid: Path, request: RunRequest, suggests: bool, examples: int | None
) -> list[Row]:
    if suggests:
        plan = make_plan(request)
        head = make_plan(plan.on_the_same_data(network=plan.teacher, steps=0))
        request = dataclasses.replace(request, split=_with_suggested_labels(head).split)
    return own_errors(grid, request, examples)


def _with_suggested_labels(plan: Plan) -> Plan:
    """What suggest.py picks among the training rows, with no label to see."""
    split, dataset = plan.split, plan.dataset
    parts = np.where(np.isin(np.arange(len(dataset.y)), split.training), TRAIN, TRAIN + 1)
    blind = dataclasses.replace(dataset, y=np.full_like(dataset.y, UNLABELED), parts=parts)
    found = suggested_rows(blind, features_of(plan), len(split.labeled), plan.settings.split_seed)
    labeled = np.intersect1d(np.concatenate(found), dataset.labeled_rows(TRAIN))
    rest = np.setdiff1d(split.training, labeled)
    return dataclasses.replace(
        plan, split=dataclasses.replace(split, labeled=labeled, unlabeled=rest)
    )


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    rows = rows.reindex(columns=rows.columns.union(["teachers_is_used"], sort=False))
    gains = [
        by_seed(rows, "clean_error", data=data, method=_RANDOM)
        - by_seed(rows, "clean_error", data=data, method=_SUGGESTED)
        for data in rows.data.unique()
    ]
    claim = judge(
        "On average, suggested labels give a better head than random ones.",
        "The error from random labels less that from suggested ones, in points",
        sum(gains) / len(gains),
        above=0,
    )
    notes = [
        f"On {data} the backbone lost to a small network on the labels, so SSDRL taught."
        for data in rows.data[rows.teachers_is_used.eq(False)].unique()
    ]
    return findings_of(rows, [claim], *notes)


def _describe(request: Request) -> str:
    return (
        f"The heads and the teachers are on {request.given.get('teacher', BEST_BACKBONE)}. Clean "
        "and certified errors are on all test examples, and the strong attack in l2 meets "
        f"{_jobs(request)[-1].options.get('examples') or 'all'} of them at most. A student's "
        "seconds include its teacher's, and any features that were not in the cache."
    )


EXPERIMENT = Experiment("Photos from a hundred labels", _jobs, _conclude, _describe)
