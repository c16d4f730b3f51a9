"""--teacher: a backbone, a run or label spreading labels the unlabelled rows, before training."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from attacks.classifier import Classifier
from core.atomic import replacing
from core.errors import InputError
from core.formats import read_fields
from core.progress import log
from core.words import OWN_TEACHER, SPREADING
from data.dataset import Dataset
from data.labels import UNLABELED
from data.sources import cache_of
from flags.data import is_on_hub
from models.networks.backbones.hub import at_revision
from storage.features import Features
from storage.opening import open_model
from storage.run_folder import RunFolder
from training.frozen import answers
from training.plan import Plan, make_plan
from training.request import RunRequest
from training.teachers.backbone import backbone_request, suits_the_data
from training.teachers.spreading import MOST_ROWS, Spreading

Train = Callable[[RunRequest], RunFolder]

_BATCH, _MOST_SPREADING_ERROR = 256, 0.15


def teachers_labels(plan: Plan, folder: RunFolder, train: Train) -> np.ndarray | None:
    """One for each unlabelled row. They are kept, so that a resumed run has the same."""
    if not (teacher := plan.teacher):
        return None
    if not folder.teachers_labels.exists():
        labels = None
        if teacher == SPREADING:
            labels = _by_spreading(plan)
        elif is_on_hub(teacher):
            labels = _by_backbone(plan, folder, train)
        elif teacher != OWN_TEACHER:
            labels = _by_run(plan, Path(teacher), plan.teachers_view)
        if labels is None:
            log.info("\nThe teacher: SSDRL with its own defaults, on the same labels.")
            labels = _by_run(
                plan, train(_own_teacher(plan).into(folder.teacher)).path, plan.dataset
            )
        with replacing(folder.teachers_labels) as stream:
            np.save(stream, labels.astype(np.int32))
        log.info("The teacher has labelled %s rows.\n", f"{len(labels):,}")
    return np.load(folder.teachers_labels)


def _by_spreading(plan: Plan) -> np.ndarray | None:
    """None unless it is right on held-out labels, which shows that the classes are clusters."""
    labeled, rows = plan.split.labeled, np.concatenate([plan.split.labeled, plan.split.unlabeled])
    if len(rows) > MOST_ROWS:
        return None
    spreading = Spreading((plan.inputs(rows) / plan.space.spread).reshape(len(rows), -1))
    y = np.concatenate([plan.dataset.y[labeled], np.full(len(rows) - len(labeled), UNLABELED)])
    error = spreading.cross_validated_error(y)
    commonest = np.bincount(plan.dataset.y[labeled]).max() / len(labeled)
    log.info(
        "\nLabel spreading is wrong on %.0f%% of the labels that it is not shown.", 100 * error
    )
    is_trusted = error <= min(_MOST_SPREADING_ERROR, (1 - commonest) / 2)
    return spreading.labels(y)[len(labeled) :] if is_trusted else None


def _own_teacher(plan: Plan) -> RunRequest:
    """It sees no more rows than its student."""
    request = plan.on_the_same_data(method=OWN_TEACHER, proved_phi=False)
    if plan.settings.proved_phi or is_on_hub(str(plan.teacher)):
        # It need only be right, and on photos an adversary costs that.
        request = request.but(
            threat=None, **{"ascent_steps": 0} if plan.facts.kind == "colour" else {}
        )
    if Path(plan.settings.dataset).is_dir() and not plan.settings.image_size:
        height, width, _ = plan.dataset.input_shape
        request = request.but(image_size=height if height == width else None)
    if (own := make_plan(request)).dataset.digest != plan.dataset.digest:
        raise InputError(
            "This network reads the data in another form than SSDRL's would. Pass a finished run "
            "as --teacher, or --teacher=none."
        )
    rows = own.settings.batch_size + own.settings.unlabeled_batch_size
    pace = max((plan.settings.batch_size + plan.settings.unlabeled_batch_size) // rows, 1)
    return request.but(steps=min(own.settings.steps, pace * plan.settings.steps))


def _by_backbone(plan: Plan, folder: RunFolder, train: Train) -> np.ndarray | None:
    """None if it is poor at these images."""
    log.info("\nThe teacher: a head on %s, on the same labels.", plan.teacher)
    own = make_plan(request := backbone_request(plan))
    if not suits_the_data(plan, own, folder):
        return None
    return _by_run(plan, train(request.into(folder.teacher)).path, own.dataset)


def _by_run(plan: Plan, path: Path, view: Dataset) -> np.ndarray:
    rows, run, model = plan.split.unlabeled, RunFolder(path), open_model(path).model
    if not (flags := run.flags())["steps"]:
        name = at_revision(flags["network"], read_fields(run.revisions_file)[flags["network"]])
        return answers(model, Features(name, view, cache_of(plan.settings)), rows)
    teacher = Classifier.of(model, view.inputs(rows[:2]))
    pieces = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
    return np.concatenate([teacher.predict(view.inputs(piece)) for piece in pieces])
