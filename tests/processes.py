"""Commands in real processes, forked from one that has loaded TensorFlow but never used it.

Signals, ports and exit statuses work as for a user, without the seconds of imports.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from core.workers import Pool

ROOT = Path(__file__).parent.parent

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])


class Process:
    """Like `subprocess.Popen`. A search runs its trials in this process unless `isolates`."""

    def __init__(self, script, *flags, cwd=None, env=None, isolates=False):
        self._folder = tempfile.TemporaryDirectory()
        words = [str(ROOT / script), *map(str, flags)]
        arguments = words, cwd or os.getcwd(), os.environ | (env or {}), isolates
        self._process = _FORKS.Process(target=_run, args=(*arguments, self._folder.name))
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def wait(self):
        self._process.join(600)
        self._process.kill()
        return self.poll()

    def finished(self):
        status = self.wait()
        out, errors = (Path(self._folder.name, name).read_text() for name in "12")
        return subprocess.CompletedProcess((), status, out, errors)


def command(script, *flags, **options):
    return Process(script, *flags, **options).finished()


def fresh_command(script, *flags, cwd=None):
    """In a new interpreter, exactly as a user runs it."""
    words = [sys.executable, str(ROOT / script), *map(str, flags)]
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True)


class InThisProcess(Pool):
    def run(self, work, *arguments):
        return work(*arguments)


def _run(words, cwd, environment, isolates, folder):
    for number in (1, 2):
        os.dup2(os.open(Path(folder, str(number)), os.O_WRONLY | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.update(environment)
    gc.freeze()
    if not isolates:
        sys.modules["training.workers"].Pool = InThisProcess
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")
