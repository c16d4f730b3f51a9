"""A backbone as --teacher: whether it suits the data, and how it compares with its student."""

import dataclasses
from typing import Any

import keras
import numpy as np

from attacks.attacker import Attacker, Rows
from attacks.classifier import Classifier
from core.formats import read_fields, write_json
from core.progress import log, progress_bar
from core.words import NO_TEACHER
from data.splits import folds_of
from evaluation.intervals import paired_difference
from evaluation.report.choice import words_on_trial
from models.networks.backbones import hub
from storage.opening import load_keras
from storage.run_folder import RunFolder
from training.frozen import fit_head
from training.plan import Plan, make_plan
from training.result_record import predict, seconds_per_image
from training.student.assembly import make_network
from training.student.hooks import PlannedRun
from training.teachers.lesson import Lesson
from training.teachers.runs import by_ssdrl, probabilities_by, train_teacher

_TRIAL_STEPS, _LEAST_TRIAL_LABELS, _MOST_TRIAL_LABELS = 300, 20, 100
_PLAINLY_GOOD = 0.05
_LEAD = 0.8  # SSDRL gains more from unlabelled rows than a head does, so a draw goes to it.
_ATTACKED_ROWS, _ATTACK_STEPS, _BATCH = 32, (2, 20), 8


def by_backbone(plan: Plan, folder: RunFolder) -> Lesson:
    """It teaches if its head beats a small, new network on labels that neither was shown."""
    log.info("\nThe teacher: a head on %s, on the same labels.", plan.teacher)
    own, teacher = _head_plan(plan), RunFolder(folder.teacher)
    if not folder.teachers_trial.exists():
        write_json(folder.teachers_trial, _trial(plan, own))
    trial = read_fields(folder.teachers_trial)
    log.info("%s", words_on_trial(trial))
    if not trial["is_used"]:
        return by_ssdrl(plan, folder)._replace(record={"teacher": trial})
    train_teacher(own, teacher)
    record = {"teacher": trial | _figures(plan, own, teacher)}
    return Lesson(plan.settings.teacher, probabilities_by(teacher, plan, own.dataset), record)


def _head_plan(plan: Plan) -> Plan:
    """The same rows, and the revision that the run began with. Files are read at its own size."""
    name = plan.pinned(plan.settings.teacher)
    network = hub.at_revision(name, hub.download(name).revision)
    request = plan.on_the_same_data(network=network, teacher=NO_TEACHER, steps=0)
    if plan.dataset.files:
        return make_plan(request.but(image_size=None))
    return make_plan(request, plan.dataset)


def _figures(plan: Plan, own: Plan, run: RunFolder) -> dict[str, Any]:
    """The teacher is attacked at as many levels of a pixel as its student."""
    network, result = load_keras(run.model_file), run.result()
    kept = "clean_error", "cross_validated_error", "cross_validated_examples"
    record = {name: result[name] for name in kept if name in result}
    record["seconds_per_image"] = seconds_per_image(own, network)
    if plan.space.name in ("pixel", "signed"):
        norm = plan.threat.norm
        stretch = norm.diagonal(own.facts.size) / norm.diagonal(plan.facts.size)
        radius = stretch * plan.threat.radius / (2 if plan.space.name == "signed" else 1)
        broken = _broken(own.but(eval_norm=norm.name, eval_epsilon=radius), network)
        record |= {"robust_error": broken.mean().item(), "attacked_examples": len(broken)}
    return record


def _trial(plan: Plan, backbone: Plan) -> dict[str, Any]:
    labeled, y = plan.split.labeled, plan.dataset.y[plan.split.labeled]
    is_wrong = fit_head(backbone, uses_unlabeled=False).held_out.argmax(axis=1) != y
    folds, small = folds_of(y, backbone.dataset.identities[labeled]), np.zeros(len(y), bool)
    record = {"name": plan.teacher, "small_network_error": None, "is_used": True}
    is_tried = np.ones(len(y), bool)
    if is_wrong.mean() > _PLAINLY_GOOD and len(y) >= _LEAST_TRIAL_LABELS:
        for fold in np.unique(folds):
            small[folds == fold] = _small_networks_mistakes(plan, folds == fold)
            is_tried = folds <= fold
            _, low, high = paired_difference(is_wrong[is_tried], small[is_tried])
            if low * high > 0 or is_tried.sum() >= _MOST_TRIAL_LABELS:
                break
        ours, theirs = is_wrong[is_tried].mean().item(), small[is_tried].mean().item()
        # With a label or two for each class, both miss most, and only their hits tell them apart.
        leads = ours <= _LEAD * theirs or 1 - ours >= 2 * (1 - theirs)
        record |= {"small_network_error": theirs, "is_used": leads}
    error = is_wrong[is_tried].mean().item()
    return record | {"trial_labels": int(is_tried.sum()), "backbone_error": error}


def _small_networks_mistakes(plan: Plan, is_held_out: np.ndarray) -> np.ndarray:
    rows = plan.split.labeled[is_held_out]
    split = dataclasses.replace(plan.split, labeled=plan.split.labeled[~is_held_out])
    request = plan.on_the_same_data(method="erm", network="cnn")
    plain = make_plan(dataclasses.replace(request, split=split), plan.dataset)
    network = make_network(plain)
    PlannedRun(plain).train_plainly(network, _TRIAL_STEPS, "Trying a small network")
    return predict(plain, network, rows) != plain.dataset.y[rows]


def _broken(plan: Plan, network: keras.Model) -> np.ndarray:
    """A lower bound, by a short attack on a few rows. The strong one would take hours."""
    test = np.random.default_rng(0).permutation(plan.split.test)[:_ATTACKED_ROWS]
    rows, radius = Rows.untargeted(plan.inputs(test), plan.dataset.y[test]), plan.threat.radius
    attacker = Attacker(Classifier.of(network, rows.x[:2]), plan.threat, _BATCH)
    broken = predict(plan, network, test) != rows.labels
    with progress_bar("Attacking the teacher", len(_ATTACK_STEPS), "round") as bar:
        for steps in _ATTACK_STEPS:
            left = np.flatnonzero(~broken)
            if len(left):
                found = attacker.pgd(rows[left], radius, steps, (0.5, 0.1), start=rows.x[left])
                broken[left] = found.score < 0
            bar.update()
    return broken
