"""From a request to a finished run. Every command and the Python API come through here.

settings --> [teacher] --> student --> [control] --> [report]
"""

import dataclasses
import json
from pathlib import Path

from core.errors import InputError
from core.progress import log, short_path
from data.copies import Copies
from data.dataset import digest_of
from evaluation.evaluate import evaluate
from flags.parsing import parse_keywords
from flags.settings import Settings
from flags.training import RUN_FLAGS
from storage.migration import Remainder
from storage.run_folder import RunFolder
from training.control import check_control, record_control
from training.plan import Plan, make_plan
from training.request import RunRequest
from training.resuming import located, say_what_is_stored
from training.student.cluster import Cluster, cluster_for
from training.student.run import (
    begun,
    new_state,
    train_student,
    train_without_teacher,
    with_revisions,
)
from training.summary import describe_plan, describe_result, teacher_hint
from training.teachers.teaching import teach

_REPORT_EXAMPLES = 1000


def train_with(request: RunRequest) -> RunFolder:
    """Trains, resumes, or finds the run already finished."""
    cluster = cluster_of(request)
    with cluster.explaining_losses():
        plan, folder = _agreed(request, cluster)
        state = new_state(plan)  # Before the folder is touched, so that a mistake leaves nothing.
        if plan.settings.control:
            check_control(plan, state.method)

        with begun(plan, folder) as is_unfinished:
            if is_unfinished:
                log.info(describe_plan(plan, state.method))
                lesson = teach(plan, folder) if cluster.is_chief else None
                train_student(plan, state, folder, lesson)
        if cluster.is_chief and request.is_tested:
            said = describe_result(folder.result(), folder.path)
            log.info("\n".join([said, *teacher_hint(plan)]))

        if plan.settings.control:
            _control(plan, folder, cluster)
    if plan.settings.report and cluster.is_chief:
        _report(plan, folder)
    return folder


def cluster_of(request: RunRequest) -> Cluster:
    return cluster_for(request.given.get("distribute", Settings.distribute))


def _control(plan: Plan, folder: RunFolder, cluster: Cluster) -> None:
    log.info("\nThe control: the same run on the labels alone.")
    control = RunFolder(folder.control)
    train_without_teacher(plan.but(labels_only=True, control=False, report=False), control)
    if cluster.is_chief:
        log.info("\n%s", record_control(plan, folder, control))


def _report(plan: Plan, folder: RunFolder) -> None:
    page = folder.report / "report.html"
    if page.exists():
        return
    # Beside a backbone as teacher it comes unasked, so it keeps to the radius of that choice.
    radius = plan.settings.eval_epsilon if "teacher" in folder.result() else None
    report = evaluate(folder.path, examples=_REPORT_EXAMPLES, epsilon=radius)
    report.save(folder.report)
    log.info("\n%s\nThe full report is %s", report, short_path(page))


def _agreed(request: RunRequest, cluster: Cluster) -> tuple[Plan, RunFolder]:
    """Only the chief reads the folder, and it tells the others what is stored there."""
    if cluster.is_chief:
        plan, folder = located(request)
        plan = with_revisions(plan, folder)
        cluster.from_chief(json.dumps([plan.request.stored, plan.dataset.copies.name]).encode())
    else:
        flags, copies = json.loads(cluster.from_chief(b""))
        stored, remainder = parse_keywords(flags, RUN_FLAGS).typed, Remainder(copies=Copies[copies])
        request = dataclasses.replace(request, stored=stored, remainder=remainder)
        plan, folder = make_plan(request), RunFolder(Path())
    signature = digest_of(plan.identity(), plan.split.digest).encode()
    if cluster.from_chief(signature) != signature:
        raise InputError("This worker's flags or data differ from the chief's.")
    say_what_is_stored(plan.request)
    return plan, folder
