"""Work that crosses a network, between hosts that share no disk."""

import json
import re
import time

import pandas as pd
import pytest

from tests.helpers import ROOT
from tests.hosts import Hosts
from tests.processes import command

pytestmark = pytest.mark.slow


def test_a_dask_cluster_that_loses_a_worker_gives_the_table_of_a_local_run(digits_file, tmp_path):
    words = "--experiment=compare", "--scale=smoke", "--methods=drl,erm", "--seeds=2"
    words += f"--dataset={digits_file}", "--out=report"
    (grid := tmp_path / "grid").mkdir()
    with Hosts(3) as hosts:
        head = f"tcp://{hosts.addresses[0]}:8786"
        scheduler = "-m", "dask", "scheduler", f"--host={hosts.addresses[0]}", "--no-dashboard"
        hosts.start(0, tmp_path / "scheduler", *scheduler)
        worker = "-m", "dask", "worker", head, "--nthreads=1", "--no-nanny", "--no-dashboard"
        doomed, _ = (hosts.start(i, tmp_path / f"worker{i}", *worker, hidden=grid) for i in (1, 2))
        flags = *words, f"--scheduler={head}", f"--grid_dir={grid}"
        client = hosts.start(0, tmp_path / "client", ROOT / "reproduce.py", *flags)
        while not list(tmp_path.glob("worker1/runs/*/run.json")) and client.poll() is None:
            time.sleep(0.05)
        hosts.kill(doomed)
        assert client.wait(600) == 0, (tmp_path / "client/log").read_text()
    assert not list(tmp_path.glob("worker1/runs/*/result.json")) and not (grid / "runs").exists()
    assert command("reproduce.py", *words, cwd=tmp_path).returncode == 0
    ours, local = (
        pd.read_csv(home / "report/results.csv") for home in (tmp_path / "client", tmp_path)
    )
    pd.testing.assert_frame_equal(ours.drop(columns="seconds"), local.drop(columns="seconds"))


def test_two_hosts_train_one_model(digits_file, tmp_path):
    flags = "--distribute=multi_worker", f"--dataset={digits_file}", "--labels=300", "--shift=0"
    flags += "--network=mlp", "--steps=40", "--out=run"
    with Hosts(2) as hosts:
        cluster = {"worker": [f"{address}:2222" for address in hosts.addresses]}
        workers = [
            hosts.start(
                index,
                tmp_path / str(index),
                ROOT / "train.py",
                *flags,
                TF_CONFIG=json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": index}}
                ),
            )
            for index in (0, 1)
        ]
        assert [worker.wait(600) for worker in workers] == [0, 0]
    logs = [(tmp_path / str(index) / "log").read_text() for index in (0, 1)]
    first, second = (re.search(r"weights have the hash (\w+)", log)[1] for log in logs)
    assert first == second and not (tmp_path / "1/run").exists()
    assert json.loads((tmp_path / "0/run/result.json").read_text())["clean_error"] < 0.4
