"""A run as a teacher: one that has finished, or SSDRL that is trained for the purpose."""

from pathlib import Path

import numpy as np
from scipy import special

from attacks.classifier import Classifier
from core.formats import read_fields
from core.progress import log
from core.words import OWN_TEACHER
from data.dataset import Dataset
from data.sources import cache_of
from data.tables.columns import name_key
from data.tables.threat_file import without_threat
from flags.data import is_on_hub
from models.networks.backbones.hub import at_revision
from storage.features import Features
from storage.opening import open_model
from storage.run_folder import RunFolder
from training.frozen import head_logits
from training.plan import Plan, make_plan
from training.resuming import going_on
from training.student.run import train_without_teacher
from training.teachers.lesson import Lesson

_BATCH = 256


def by_finished_run(plan: Plan, folder: RunFolder) -> Lesson:
    teacher = RunFolder(Path(plan.settings.teacher))
    labels = teacher.result()["labels"] + teacher.result()["validation_labels"]
    probabilities = probabilities_by(teacher, plan, plan.teachers_view)
    return Lesson(plan.settings.teacher, probabilities, {"teacher_labels": labels})


def by_ssdrl(plan: Plan, folder: RunFolder) -> Lesson:
    log.info("\nThe teacher: SSDRL with its own defaults, on the same labels.")
    teacher = RunFolder(folder.teacher)
    train_teacher(_ssdrl_plan(plan), teacher)
    return Lesson(OWN_TEACHER, probabilities_by(teacher, plan, plan.dataset), {})


def train_teacher(plan: Plan, folder: RunFolder) -> None:
    """One that was stopped goes on with the settings that it stored."""
    if not folder.is_finished:
        stored = going_on(plan.request, folder).stored
        train_without_teacher(plan.with_flags(**stored), folder)


def probabilities_by(run: RunFolder, plan: Plan, view: Dataset) -> np.ndarray:
    """For the plan's unlabelled rows. `view` holds them as that run takes them."""
    rows, model = plan.split.unlabeled, open_model(run.path).model
    if run.is_a_head:
        name = run.flags()["network"]
        name = at_revision(name, read_fields(run.revisions_file)[name])
        logits = head_logits(model, Features(name, view, cache_of(plan.settings)), rows)
    else:
        teacher = Classifier.of(model, view.inputs(rows[:2]))
        pieces = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
        logits = np.concatenate([teacher.scores(view.inputs(piece)) for piece in pieces])
    return special.softmax(logits, axis=1)


def _ssdrl_plan(plan: Plan) -> Plan:
    settings, dataset = plan.settings, plan.dataset
    request = plan.on_the_same_data(method=OWN_TEACHER, proved_phi=False)
    if settings.proved_phi or is_on_hub(settings.teacher):
        # It need only be right, and on photos an adversary costs that.
        request = request.but(threat=None)
        if plan.facts.kind == "colour":
            request = request.but(ascent_steps=0)
        if dataset.columns:
            held = set(map(name_key, settings.fixed_columns))
            columns = (without_threat(c, name_key(c.name) in held) for c in dataset.columns)
            dataset = dataset.described(columns=tuple(columns))
    if dataset.files and not settings.image_size:
        height, width, _ = dataset.input_shape
        request = request.but(image_size=height if height == width else None)
    teacher = make_plan(request, dataset)
    # It sees no more rows than its student.
    rows = teacher.settings.batch_size + teacher.settings.unlabeled_batch_size
    pace = max((settings.batch_size + settings.unlabeled_batch_size) // rows, 1)
    return teacher.with_flags(steps=min(teacher.settings.steps, pace * settings.steps))
