"""The student's stage: from a plan and a teacher's lesson to a finished run folder."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from core.errors import RunStopped
from core.formats import read_fields, write_json
from core.progress import log
from data.dataset import digest_of
from data.tables.columns import input_names
from evaluation.report.figures import as_png
from evaluation.report.history_plot import plot_history
from flags.data import is_on_hub
from models.base.input_checks import check_network
from models.networks.backbones import hub
from models.networks.lipschitz.layers import as_stock
from storage.checkpoints import Checkpoint, load_checkpoint
from storage.exporting import export_model, save_model
from storage.model_card import ModelCard
from storage.run_folder import RunFolder
from training.operating_point import check_has_a_threshold, set_operating_point
from training.plan import Plan
from training.result_record import result_of
from training.student.assembly import make_network, make_sampler, make_stream
from training.student.callbacks import History, KeepWarm, Progress, Publish, Validate, write_history
from training.student.cluster import Cluster, cluster_for
from training.student.hooks import make_method, run_first_phase
from training.student.loop import run_steps
from training.student.safety import Checkpoints, StopIfNotFinite
from training.student.state import RunState
from training.summary import describe_result
from training.teachers.lesson import Lesson

_FULL = re.compile("File too large|No space left|Disk quota")


def new_state(plan: Plan) -> RunState:
    cluster = cluster_for(plan.settings.distribute)
    with cluster.strategy.scope():
        method = make_method(plan)
    cluster.check(plan.settings, make_sampler(plan, method).sizes)
    state, sample = RunState(method, make_network(plan)), plan.inputs(plan.split.labeled[:64])
    check_network(state.published, method.box, method.training_threat(), sample.shape[1:], sample)
    if plan.settings.false_positive_rate:
        check_has_a_threshold(plan, state.published)
    return state


def with_revisions(plan: Plan, folder: RunFolder) -> Plan:
    """A resumed run reads the commits on the hub that it began with."""
    if not folder.revisions_file.exists():
        return plan
    return dataclasses.replace(plan, revisions=read_fields(folder.revisions_file))


@contextlib.contextmanager
def begun(plan: Plan, folder: RunFolder) -> Iterator[bool]:
    """Holds the folder and stores the settings. Says whether there is training left to do.

    Only the chief touches any file.
    """
    cluster = cluster_for(plan.settings.distribute)
    if cluster.is_chief:
        with folder.claim(plan.identity(), plan.defaults), _explaining_shortages(folder):
            if folder.is_finished:
                log.info("This run has finished already, and is not trained again.")
            else:
                _store_settings(plan, folder)
            yield bool(cluster.from_chief(b"" if folder.is_finished else b"go"))
    else:
        yield bool(cluster.from_chief(b""))
    cluster.from_chief(b"")  # A worker that left early would look lost to the chief.


def train_student(plan: Plan, state: RunState, folder: RunFolder, lesson: Lesson | None) -> None:
    cluster = cluster_for(plan.settings.distribute)
    if plan.settings.fits_only_a_head:
        if cluster.is_chief:
            state.probe = run_first_phase(plan, state.method)
            state.published.set_weights(state.method.network.get_weights())
    elif cluster.is_chief:
        advance(plan, state, folder, lesson, plan.settings.steps)
    else:
        _follow(plan, state, cluster)
    if cluster.is_chief:
        _finish(plan, state, folder, lesson)


def train_without_teacher(plan: Plan, folder: RunFolder) -> None:
    """For the runs that serve another: its control, and its teacher."""
    state = new_state(plan)
    with begun(plan, folder) as is_unfinished:
        if is_unfinished:
            train_student(plan, state, folder, None)
    if cluster_for(plan.settings.distribute).is_chief:
        log.info(describe_result(folder.result(), folder.path).splitlines()[0])


def advance(
    plan: Plan, state: RunState, folder: RunFolder, lesson: Lesson | None, last_step: int
) -> None:
    """Trains up to `last_step`, from the folder's newest checkpoint if it has one."""
    settings, cluster = plan.settings, cluster_for(plan.settings.distribute)
    checkpoint = load_checkpoint(folder.checkpoints)
    if checkpoint:
        state.restore(checkpoint)
        log.info("Resuming from step %d.", state.step)
    else:
        run_first_phase(plan, state.method)
    taught = lesson.probabilities if lesson else None
    if cluster.has_peers:
        cluster.from_chief(state.checkpoint().to_bytes())
        cluster.from_chief(b"" if taught is None else taught.tobytes())
    callbacks = [
        Publish(state, settings.weight_average),
        Validate(state, plan),
        KeepWarm(state, settings.warmup_steps),
        History(state, folder.path),
        Progress(range(state.step, last_step)),
        Checkpoints(state, folder.checkpoints, settings.checkpoint_seconds, last_step),
    ]
    _run(plan, state, taught, last_step, callbacks)


def _store_settings(plan: Plan, folder: RunFolder) -> None:
    folder.write_flags(plan.settings.values())
    names = list(filter(is_on_hub, (plan.settings.network, plan.teacher or "")))
    if names and not folder.revisions_file.exists():
        write_json(folder.revisions_file, {name: hub.download(name).revision for name in names})


def _follow(plan: Plan, state: RunState, cluster: Cluster) -> None:
    """Any other worker gets its start from the chief."""
    state.restore(Checkpoint.from_bytes(cluster.from_chief(b""), "The chief's checkpoint"))
    taught = np.frombuffer(cluster.from_chief(b""), np.float32).reshape(-1, plan.facts.classes)
    log.info("Following the chief from step %d.", state.step)
    _run(plan, state, taught if len(taught) else None, plan.settings.steps, [])


def _run(
    plan: Plan,
    state: RunState,
    taught: np.ndarray | None,
    last_step: int,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    settings, method = plan.settings, state.method
    streams = functools.partial(make_stream, plan, make_sampler(plan, method), taught)
    steps = range(state.step, last_step)
    run_steps(method, streams, steps, settings.validate_every, [StopIfNotFinite(), *callbacks])
    if settings.distribute == "multi_worker":
        log.info("This worker's weights have the hash %s.", digest_of(*method.get_weights()))


def _finish(plan: Plan, state: RunState, folder: RunFolder, lesson: Lesson | None) -> None:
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
        target=None if plan.target is None else plan.dataset.class_names[plan.target],
        false_positive_rate=settings.false_positive_rate,
    )
    network = state.final_network()
    shifts = set_operating_point(plan, network)
    if not plan.request.is_tested:
        save_model(folder, space.in_front_of(as_stock(network)), card)
        return
    export_model(folder, network, space, plan.threat, card)
    folder.write_trained_on(plan.trained_on)
    if state.history:
        write_history(folder.path, state.history)
        (folder.path / "history.png").write_bytes(as_png(plot_history(state.history)))
    write_json(folder.result_file, result_of(plan, state, lesson, shifts))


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
