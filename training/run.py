"""From a request to a finished run folder. Every command and the Python API come through here."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError, RunStopped
from core.formats import read_fields, write_json
from core.progress import log, short_path
from core.words import OWN_TEACHER, SPREADING
from data.dataset import digest_of
from data.tables.columns import input_names
from evaluation.evaluate import evaluate
from evaluation.report.figures import as_png
from evaluation.report.history_plot import plot_history
from flags.data import is_on_hub
from flags.parsing import parse_keywords
from flags.settings import Settings
from flags.training import RUN_FLAGS
from models.base.input_checks import check_network
from models.networks.backbones import hub
from storage.checkpoints import Checkpoint, load_checkpoint
from storage.exporting import export_model
from storage.model_card import ModelCard
from storage.run_folder import RunFolder
from training.assembly import make_network, make_sampler, make_stream
from training.callbacks import History, KeepWarm, Progress, Publish, Validate, write_history
from training.cluster import Cluster, cluster_for
from training.control import check_control, record_control, twin_of
from training.hooks import make_method, run_first_phase
from training.loop import run_steps
from training.plan import Plan, make_plan
from training.request import RunRequest
from training.result_record import result_of
from training.resuming import located, say_what_is_kept
from training.safety import Checkpoints, StopIfNotFinite
from training.state import RunState
from training.summary import describe_plan, describe_result, teacher_hint
from training.teachers.backbone import teachers_record
from training.teachers.teaching import teachers_labels

_REPORT_EXAMPLES = 1000
_FULL = re.compile("File too large|No space left|Disk quota")
_FINISHED = b"finished"


def train_with(request: RunRequest) -> RunFolder:
    """Trains, resumes, or finds the run already finished."""
    cluster = cluster_of(request)
    with cluster.explaining_losses():
        plan, folder = _agreed(request, cluster)
    if cluster.is_chief and folder.revisions_file.exists():
        plan = dataclasses.replace(plan, revisions=read_fields(folder.revisions_file))
    say_what_is_kept(plan)
    state = new_state(plan)  # Before the folder is touched, so that a mistake leaves nothing.
    if plan.settings.control:
        check_control(plan, state.method)
    with cluster.explaining_losses():
        signature = digest_of(plan.identity()).encode()
        if cluster.from_chief(signature) != signature:
            raise InputError("This worker's flags or data differ from the chief's.")
        if cluster.is_chief:
            _lead(plan, state, folder, cluster)
        else:
            _follow(plan, state, cluster)
        cluster.from_chief(_FINISHED)  # A worker that left early would look lost to the chief.
    if plan.settings.control:
        log.info("\nThe control: the same run on the labels alone.")
        twin = train_with(twin_of(plan).into(folder.control))
        if cluster.is_chief:
            log.info("\n%s", record_control(plan, folder, twin))
    return folder


def new_state(plan: Plan) -> RunState:
    cluster = cluster_for(plan.settings.distribute)
    with cluster.strategy.scope():
        method = make_method(plan)
    cluster.check(plan.settings, make_sampler(plan, method).sizes)
    state, sample = RunState(method, make_network(plan)), plan.inputs(plan.split.labeled[:64])
    check_network(state.published, method.box, method.training_threat(), sample.shape[1:], sample)
    return state


def advance(plan: Plan, state: RunState, folder: RunFolder, last_step: int) -> None:
    """Trains up to `last_step`, from the folder's newest checkpoint if it has one."""
    settings, cluster = plan.settings, cluster_for(plan.settings.distribute)
    folder.write_flags(settings.values())
    names = list(filter(is_on_hub, (settings.network, plan.teacher or "")))
    if names and not folder.revisions_file.exists():
        write_json(folder.revisions_file, {name: hub.download(name).revision for name in names})
    if checkpoint := load_checkpoint(folder.checkpoints):
        state.restore(checkpoint)
        log.info("Resuming from step %d.", state.step)
    else:
        state.probe = run_first_phase(plan, state.method)
    if not settings.steps:
        state.published.set_weights(state.method.network.get_weights())
    plan = dataclasses.replace(plan, taught=teachers_labels(plan, folder, train_with))
    if cluster.has_peers:
        cluster.from_chief(state.checkpoint().to_bytes())
        cluster.from_chief(b"" if plan.taught is None else plan.taught.tobytes())
    callbacks = [
        Publish(state, settings.weight_average),
        Validate(state, plan),
        KeepWarm(state, settings.warmup_steps),
        History(state, folder.path),
        Progress(range(state.step, last_step)),
        Checkpoints(state, folder.checkpoints, settings.checkpoint_seconds, last_step),
    ]
    _run(plan, state, last_step, callbacks)


def _lead(plan: Plan, state: RunState, folder: RunFolder, cluster: Cluster) -> None:
    is_teacher = bool(plan.request.split)  # Its student has described the data.
    with folder.claim(plan.identity(), plan.defaults):
        if folder.is_finished:
            cluster.from_chief(_FINISHED)
            log.info("This run has finished already, and is not trained again.")
        else:
            if not is_teacher:
                log.info(describe_plan(plan, state.method))
            with _explaining_shortages(folder):
                advance(plan, state, folder, plan.settings.steps)
                _finish(plan, state, folder)
        said = describe_result(folder.result(), folder.path).splitlines()
        log.info("\n".join(said[:1] if is_teacher else [*said, *teacher_hint(plan)]))
        if plan.settings.report and not (folder.report / "report.html").exists():
            # Beside a teacher it comes unasked, so it keeps to the radius of the choice.
            radii = [plan.settings.eval_epsilon] * folder.teachers_trial.exists()
            report = evaluate(folder.path, examples=_REPORT_EXAMPLES, epsilon=radii or None)
            report.save(folder.report)
            page = short_path(folder.report / "report.html")
            log.info("\n%s\nThe full report is %s", report, page)


def _follow(plan: Plan, state: RunState, cluster: Cluster) -> None:
    """Any other worker gets its start from the chief, and touches no file of the run."""
    start = cluster.from_chief(b"")
    if start != _FINISHED:
        state.restore(Checkpoint.from_bytes(start, "The chief's checkpoint"))
        if taught := cluster.from_chief(b""):
            plan = dataclasses.replace(plan, taught=np.frombuffer(taught, np.int32))
        log.info("Following the chief from step %d.", state.step)
        _run(plan, state, plan.settings.steps, [])


def _run(
    plan: Plan, state: RunState, last_step: int, callbacks: Sequence[keras.callbacks.Callback]
) -> None:
    if not last_step:
        return
    settings, method = plan.settings, state.method
    streams = functools.partial(make_stream, plan, make_sampler(plan, method))
    steps = range(state.step, last_step)
    run_steps(method, streams, steps, settings.validate_every, [StopIfNotFinite(), *callbacks])
    if settings.distribute == "multi_worker":
        log.info("This worker's weights have the hash %s.", digest_of(*method.get_weights()))


def _finish(plan: Plan, state: RunState, folder: RunFolder) -> None:
    settings, space, columns = plan.settings, plan.space, plan.dataset.columns or ()
    inputs = dict(zip((c.name for c in columns), input_names(columns), strict=True))
    card = ModelCard(
        class_names=list(plan.dataset.class_names),
        input_space=space.name,
        bounds=list(space.bounds) if space.bounds else None,
        eval_norm=settings.eval_norm,
        eval_epsilon=settings.eval_epsilon,
        data_hash=plan.dataset.digest,
        label_column=settings.label_column,
        serving_inputs=inputs or None,
        columns=list(columns) or None,
        mean=np.ravel(space.mean).tolist() if space.name == "standard" else None,
        deviation=np.ravel(space.deviation).tolist() if space.name == "standard" else None,
    )
    export_model(folder, state.final_network(), space, plan.box, card)
    folder.write_trained_on(plan.trained_on)
    if state.history:
        write_history(folder.path, state.history)
        (folder.path / "history.png").write_bytes(as_png(plot_history(state.history)))
    beside = teachers_record(plan, folder, state.published)
    is_replaced = plan.teacher == SPREADING or (beside and not beside["teacher"]["is_used"])
    if is_replaced and folder.teacher.exists():  # It gave way to SSDRL.
        plan = plan.but(teacher=OWN_TEACHER)
    write_json(folder.result_file, result_of(plan, state) | beside)


@contextlib.contextmanager
def _explaining_shortages(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, tf.errors.OpError) as error:
        # h5py and TensorFlow wrap the system's error in kinds of their own.
        is_shortage = isinstance(error, OSError | tf.errors.ResourceExhaustedError)
        if isinstance(error, RunStopped) or not (is_shortage or _FULL.search(str(error))):
            raise
        cause = getattr(error, "message", str(error)).partition("\n")[0]
        raise RunStopped(
            f"The run in {folder.path} had to stop: {cause}. Its last good checkpoint is kept. "
            "Free some disk or memory, and the same command goes on from there."
        ) from None


def cluster_of(request: RunRequest) -> Cluster:
    return cluster_for(request.given.get("distribute", Settings.distribute))


def _agreed(request: RunRequest, cluster: Cluster) -> tuple[Plan, RunFolder]:
    """Only the chief reads the folder, and it tells the others what is stored there."""
    if cluster.is_chief:
        plan, folder = located(request)
        cluster.from_chief(json.dumps(plan.request.stored).encode())
        return plan, folder
    stored = parse_keywords(json.loads(cluster.from_chief(b"")), RUN_FLAGS).typed
    return make_plan(dataclasses.replace(request, stored=stored)), RunFolder(Path())
