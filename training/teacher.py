"""--teacher: a backbone, a run or label spreading labels the unlabelled rows, before training."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from attacks.classifier import Classifier
from core.atomic import replacing
from core.defaults import OWN_TEACHER, SPREADING
from core.errors import InputError
from core.progress import log
from data.labels import UNLABELED
from flags.data import DataConfig, is_on_hub
from flags.options import flags_of
from models.backbones import backbone_network
from storage.opening import open_model
from storage.run_folder import RunFolder
from training.plan import Plan, make_plan
from training.probe import fit_head
from training.request import RunRequest
from training.spreading import MOST_ROWS, cross_validated_error, neighbour_graph, spread

Train = Callable[[RunRequest], RunFolder]

_BATCH, _MOST_SPREADING_ERROR = 256, 0.15
_OF_THE_SPLIT = "labels", "validation_labels", "stratify", "split_seed", "seed", "class_weights"


def teachers_labels(plan: Plan, folder: RunFolder, train: Train) -> np.ndarray | None:
    """One for each unlabelled row. They are kept, so that a resumed run has the same."""
    if not (teacher := plan.teacher):
        return None
    if not folder.teachers_labels.exists():
        labels = _by_spreading(plan) if teacher == SPREADING else None
        if labels is None and teacher in (OWN_TEACHER, SPREADING):
            log.info("\nThe teacher: SSDRL with its own defaults, on the same labels.")
            teacher = str(train(_own_teacher(plan).into(folder.teacher)).path)
        if labels is None:
            labels = _from_backbone(plan) if is_on_hub(teacher) else _from_model(plan, teacher)
        with replacing(folder.teachers_labels) as stream:
            np.save(stream, labels.astype(np.int32))
        log.info("The teacher has labelled %s rows.\n", f"{len(labels):,}")
    return np.load(folder.teachers_labels)


def _by_spreading(plan: Plan) -> np.ndarray | None:
    """None unless it is right on held-out labels, which shows that the classes are clusters."""
    labeled, rows = plan.split.labeled, np.concatenate([plan.split.labeled, plan.split.unlabeled])
    if len(rows) > MOST_ROWS:
        return None
    graph = neighbour_graph((plan.inputs(rows) / plan.space.spread).reshape(len(rows), -1))
    y = np.concatenate([plan.dataset.y[labeled], np.full(len(rows) - len(labeled), UNLABELED)])
    error = cross_validated_error(graph, y)
    commonest = np.bincount(plan.dataset.y[labeled]).max() / len(labeled)
    log.info(
        "\nLabel spreading is wrong on %.0f%% of the labels that it is not shown.", 100 * error
    )
    is_trusted = error <= min(_MOST_SPREADING_ERROR, (1 - commonest) / 2)
    return spread(graph, y)[len(labeled) :] if is_trusted else None


def _own_teacher(plan: Plan) -> RunRequest:
    """It sees no more rows than its student."""
    flags = plan.settings.values()
    shared = {name: flags[name] for name in (*flags_of(DataConfig), *_OF_THE_SPLIT)}
    request = RunRequest({"method": OWN_TEACHER, "proved_phi": False, **shared})
    if plan.settings.proved_phi:  # It need only be right, and on photos an adversary costs that.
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


def _from_backbone(plan: Plan) -> np.ndarray:
    shape, classes = plan.dataset.input_shape, len(plan.dataset.class_names)
    network = backbone_network(
        plan.pinned(str(plan.teacher)), shape, classes, plan.space.undoing(shape)
    )
    return fit_head(plan, network, plan.split.unlabeled)


def _from_model(plan: Plan, path: str) -> np.ndarray:
    rows, dataset = plan.split.unlabeled, plan.dataset
    teacher = Classifier.of(open_model(path).model, dataset.inputs(rows[:2]))
    pieces = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
    return np.concatenate([teacher.predict(dataset.inputs(piece)) for piece in pieces])
