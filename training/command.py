"""What train.py and `robustlab.train` do with a request: train it, or only show it."""

from pathlib import Path
from typing import Any

from core.errors import InputError
from core.progress import short_path
from data.images.cache import without_new_caches
from flags.data import is_on_hub
from flags.parsing import Arguments, parse_keywords
from flags.training import TRAIN_FLAGS
from models.devices import prepare_devices
from storage.ownership import check_folder
from training.in_memory import as_files
from training.pipeline import cluster_of, train_with
from training.request import RunRequest, request_for
from training.resuming import located
from training.student.run import new_state
from training.summary import describe_plan, describe_settings


def train(network: Any = None, x: Any = None, y: Any = None, **flags: Any) -> Path:
    """Does what train.py does with these flags, and returns the run folder.

    Args:
        network: the flag of that name, or a Keras model, which is left as it is.
        x, y: arrays in place of a `dataset`, with -1 where the label is unknown. With them,
            `test_dataset` and `validation_dataset` are pairs (x, y), and `unlabeled_dataset` an x.
        **flags: those of train.py. A DataFrame may stand for any table's file.

    Example:
        run = robustlab.train(network, x, y, method="drl", steps=20, out="runs/mine")
    """
    if x is not None:
        if "dataset" in flags:
            raise InputError("Pass x and y, or a dataset, and not both.")
        flags["dataset"] = x, y
    with as_files(flags | {"network": network}) as flags:
        arguments = parse_keywords(flags, TRAIN_FLAGS)
        return carry_out(begin(arguments), arguments)


def begin(arguments: Arguments) -> RunRequest:
    """Also opens the devices, so call it before TensorFlow has made any tensor."""
    request = request_for(arguments)
    prepare_devices(lambda: arguments.typed.get("dry_run") or cluster_of(request))
    return request


def carry_out(request: RunRequest, arguments: Arguments) -> Path:
    return _dry_run(request) if arguments.typed.get("dry_run") else train_with(request).path


def _dry_run(request: RunRequest) -> Path:
    """It refuses what the run would refuse, but joins no cluster and fetches no backbone."""
    with without_new_caches():
        plan, folder = located(request)
    check_folder(folder.identity_file, plan.identity(), "run")
    if not is_on_hub(plan.settings.network):
        new_state(plan.but(distribute="none"))
    state = "finished" if folder.is_finished else "unfinished" if folder.is_run else "new"
    where = f"Folder:   {short_path(folder.path)} ({state}). Nothing was written there."
    print(describe_settings(plan), "", describe_plan(plan), where, sep="\n")
    return folder.path
