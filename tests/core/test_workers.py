import functools
import os
import signal

import pytest

from core.workers import Crashed, Killed, Pool


def test_a_worker_that_dies_is_told_from_one_that_errs_and_the_pool_goes_on():
    with Pool([{}], int) as pool:
        with pytest.raises(Killed):
            pool.run(signal.raise_signal, signal.SIGKILL)
        with pytest.raises(Crashed, match="ValueError: invalid literal"):
            pool.run(int, "x")
        assert pool.run(int, "7") == 7


def test_a_process_that_has_grown_is_kept_with_what_it_started_with():
    grow = "import sys, time; sys.kept = b'x' * 400_000_000; time.sleep(1.1)"
    with Pool([{}], functools.partial(exec, grow)) as pool:
        assert pool.run(eval, "len(__import__('sys').kept)") == 400_000_000


def test_a_process_gives_way_after_its_calls():
    with Pool([{}], int, calls=2) as pool:
        first, second, third, fourth = (pool.run(os.getpid) for _ in range(4))
    assert first == second != third == fourth


@pytest.mark.parametrize(("calls", "processes"), [(9, 2), (1, 4)])
def test_tasks_are_spread_over_the_workers_and_none_outlives_the_pool(calls, processes):
    with Pool([{"SLOT": "a"}, {"SLOT": "b"}], int, calls) as pool:
        code = "__import__('os').getenv('SLOT'), __import__('os').getpid(), {}"
        found = list(pool.map(functools.partial(pool.run, eval), map(code.format, range(4))))
    slots, ids, tasks = map(set, zip(*found, strict=True))
    assert (slots, len(ids), tasks) == ({"a", "b"}, processes, {0, 1, 2, 3})
    for process in ids:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)
