"""--teacher: a backbone or a finished run labels the unlabelled rows before training starts."""

from pathlib import Path

import numpy as np

from attacks.classifier import Classifier
from core.atomic import replacing
from core.progress import log
from flags.data import is_on_hub
from models.backbones import backbone_network
from storage.opening import open_model
from training.plan import Plan
from training.probe import fit_head

_BATCH = 256


def teachers_labels(plan: Plan, file: Path) -> np.ndarray | None:
    """One for each unlabelled row. They are kept in `file`, so that a resumed run has the same."""
    if not plan.teacher:
        return None
    if not file.exists():
        labels = _from_backbone(plan) if is_on_hub(plan.teacher) else _from_model(plan)
        with replacing(file) as stream:
            np.save(stream, labels.astype(np.int32))
        log.info("The teacher has labelled %s rows.", f"{len(labels):,}")
    return np.load(file)


def _from_backbone(plan: Plan) -> np.ndarray:
    shape, classes = plan.dataset.input_shape, len(plan.dataset.class_names)
    network = backbone_network(str(plan.teacher), shape, classes, plan.space.undoing(shape))
    return fit_head(plan, network, plan.split.unlabeled)


def _from_model(plan: Plan) -> np.ndarray:
    rows, dataset = plan.split.unlabeled, plan.dataset
    teacher = Classifier.of(open_model(str(plan.teacher)).model, dataset.inputs(rows[:2]))
    pieces = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
    return np.concatenate([teacher.predict(dataset.inputs(piece)) for piece in pieces])
