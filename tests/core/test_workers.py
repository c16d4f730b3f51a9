import functools
import os
import signal

import pytest

from core.workers import Crashed, Killed, Pool


def test_a_worker_that_dies_is_told_from_one_that_errs_and_the_pool_goes_on():
    with Pool([{}], int, is_fresh=True) as pool:
        with pytest.raises(Killed):
            pool.run(signal.raise_signal, signal.SIGKILL)
        with pytest.raises(Crashed, match="ValueError: invalid literal"):
            pool.run(int, "x")
        assert pool.run(int, "7") == 7


@pytest.mark.parametrize(("is_fresh", "processes"), [(False, 2), (True, 4)])
def test_tasks_are_spread_over_the_workers_and_none_outlives_the_pool(is_fresh, processes):
    with Pool([{"SLOT": "a"}, {"SLOT": "b"}], int, is_fresh) as pool:
        code = "__import__('os').getenv('SLOT'), __import__('os').getpid(), {}"
        found = list(pool.map(functools.partial(pool.run, eval), map(code.format, range(4))))
    slots, ids, tasks = map(set, zip(*found, strict=True))
    assert (slots, len(ids), tasks) == ({"a", "b"}, processes, {0, 1, 2, 3})
    for process in ids:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)
