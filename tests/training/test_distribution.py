"""Several devices and several workers. Each needs a process that has not used TensorFlow yet."""

import json
import re
import signal
import time

import pytest

from models.registry import METHODS
from tests.helpers import free_ports
from tests.processes import Process, command

IN_CI = "ssdrl", "lipschitz"


def findings(digits_file, folder, names):
    done = command("tests/training/two_devices.py", digits_file, folder, *names)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def on_two_devices(digits_file, tmp_path_factory):
    return findings(digits_file, tmp_path_factory.mktemp("mirrored"), IN_CI)


@pytest.mark.parametrize("name", IN_CI)
def test_sgd_on_two_devices_gives_the_weights_of_one(on_two_devices, name):
    moved, difference = on_two_devices[name]
    assert difference < 1e-5
    assert moved > 1e-2


@pytest.mark.slow
def test_so_does_every_other_method(digits_file, tmp_path):
    others = [name for name in METHODS if name not in IN_CI]
    found = findings(digits_file, tmp_path, others)
    assert all(found[name][1] < 1e-5 and found[name][0] > 1e-2 for name in others)


def test_with_batch_norm_replicas_agree_and_stay_finite(on_two_devices):
    assert on_two_devices["batch norm"] == {"finite": True, "agree": True, "moved": True}


def test_each_replica_has_its_own_dropout_masks(on_two_devices):
    assert on_two_devices["masks differ"]


def test_a_mirrored_run_is_the_run_of_one_device(on_two_devices):
    assert on_two_devices["run"]["weights"] < 1e-4
    assert on_two_devices["run"]["history"] < 1e-4


def test_float16_on_two_devices_gives_the_weights_of_one(on_two_devices):
    moved, difference = on_two_devices["float16"]
    assert difference < 0.02 * moved
    assert on_two_devices["an overflow on the second"] == {"skipped": True, "scale": 2**14}


def test_a_batch_that_cannot_be_divided_is_refused(on_two_devices):
    assert "--batch_size=33 cannot be divided among 2 replicas" in on_two_devices["refusal"]


def test_multi_worker_needs_its_variable(tmp_path):
    done = command("train.py", "--distribute=multi_worker", cwd=tmp_path, env={"TF_CONFIG": "{}"})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "TF_CONFIG" in done.stderr


@pytest.mark.slow
def test_two_workers_outlive_a_kill_and_export_one_model(digits_file, tmp_path):
    """Each worker has a folder of its own, as on two machines without a shared disk."""
    flags = (
        f"--method=ssdrl --distribute=multi_worker --dataset={digits_file} --labels=300 "
        "--shift=0 --network=mlp --out=run "
        "--steps=80 --warmup_steps=5 --checkpoint_seconds=0 --validate_every=40 --noreport"
    )
    homes = [tmp_path / "chief", tmp_path / "other"]

    def start():
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        for index, home in enumerate(homes):
            home.mkdir(exist_ok=True)
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            yield Process("train.py", *flags.split(), cwd=home, env={"TF_CONFIG": config})

    chief, other = start()
    while chief.poll() is None and not list(homes[0].glob("run/checkpoints/*0000002?.npz")):
        time.sleep(0.005)
    other.send_signal(signal.SIGKILL)
    stopped = chief.finished()
    assert "Another worker has stopped" in stopped.stderr
    assert stopped.returncode == 1

    workers = [worker.finished() for worker in list(start())]
    assert [worker.returncode for worker in workers] == [0, 0], workers
    outputs = [worker.stdout for worker in workers]
    assert len({re.search(r"from step (\d\d+)", output)[1] for output in outputs}) == 1
    assert len({re.search(r"hash (\w+)", output)[1] for output in outputs}) == 1
    assert list(tmp_path.glob("**/saved_model.pb")) == [homes[0] / "run/saved_model/saved_model.pb"]
    assert not list(homes[1].iterdir())
    assert json.loads((homes[0] / "run/result.json").read_text())["clean_error"] < 0.3
