"""Workers that train: each has its share of the cores, and one GPU."""

import os

from core.workers import Pool, cores
from flags.console import quiet_start

CALLS_PER_PROCESS = 4
"""Starting a process takes ten seconds, but TensorFlow keeps all that it has traced."""

_THREADS = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"


def training_pool(workers: int, calls: int = 1) -> Pool:
    import tensorflow as tf  # A new process loads this file first, and TensorFlow quietly after.

    share = {name: os.environ.get(name, str(max(cores() // workers, 1))) for name in _THREADS}
    environments = [dict(share) if workers > 1 else {} for _ in range(workers)]
    if workers > 1 and (gpus := len(tf.config.list_physical_devices("GPU"))):
        numbers = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        for worker, environment in enumerate(environments):
            environment["CUDA_VISIBLE_DEVICES"] = numbers.split(",")[worker % gpus]
    return Pool(environments, _load_tensorflow, calls)


def _load_tensorflow() -> None:
    with quiet_start():
        from models.devices import prepare_devices

        prepare_devices()
