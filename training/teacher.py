"""--teacher: a backbone or a finished run labels the unlabelled rows before training starts."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from attacks.classifier import Classifier
from core.atomic import replacing
from core.defaults import OWN_TEACHER
from core.errors import InputError
from core.progress import log
from flags.data import DataConfig, is_on_hub
from flags.options import flags_of
from models.backbones import backbone_network
from storage.opening import open_model
from storage.run_folder import RunFolder
from training.plan import Plan, make_plan
from training.probe import fit_head
from training.request import RunRequest

Train = Callable[[RunRequest], RunFolder]

_BATCH = 256
_OF_THE_SPLIT = "labels", "validation_labels", "stratify", "split_seed", "seed", "class_weights"


def teachers_labels(plan: Plan, folder: RunFolder, train: Train) -> np.ndarray | None:
    """One for each unlabelled row. They are kept, so that a resumed run has the same."""
    if not (teacher := plan.teacher):
        return None
    if not folder.teachers_labels.exists():
        if teacher == OWN_TEACHER:
            log.info("\nThe teacher: SSDRL with its own defaults, on the same labels.")
            teacher = str(train(_own_teacher(plan).into(folder.teacher)).path)
        labels = _from_backbone(plan) if is_on_hub(teacher) else _from_model(plan, teacher)
        with replacing(folder.teachers_labels) as stream:
            np.save(stream, labels.astype(np.int32))
        log.info("The teacher has labelled %s rows.\n", f"{len(labels):,}")
    return np.load(folder.teachers_labels)


def _own_teacher(plan: Plan) -> RunRequest:
    """It trains no longer than its student."""
    flags = plan.settings.values()
    shared = {name: flags[name] for name in (*flags_of(DataConfig), *_OF_THE_SPLIT)}
    request = RunRequest({"method": OWN_TEACHER, **shared})
    if Path(plan.settings.dataset).is_dir() and not plan.settings.image_size:
        height, width, _ = plan.dataset.input_shape
        request = request.but(image_size=height if height == width else None)
    if (own := make_plan(request)).dataset.digest != plan.dataset.digest:
        raise InputError(
            "This network reads the data in another form than SSDRL's would. Pass a finished run "
            "as --teacher, or --teacher=none."
        )
    return request.but(steps=min(own.settings.steps, plan.settings.steps))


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
