"""Test hosts on this machine: network namespaces that share nothing but a bridge."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.helpers import ROOT


class Hosts:
    def __init__(self, count):
        self._names = [f"robustlab-{os.getpid()}-{number}" for number in range(count)]
        self._started = []
        self.addresses = [f"10.77.0.{number + 1}" for number in range(count)]

    def __enter__(self):
        if os.geteuid() or not shutil.which("ip"):
            pytest.skip("network namespaces need root and iproute2")
        first = self._names[0]
        for name in self._names:
            _ip(f"netns add {name}", f"-n {name} link set lo up")
        _ip(f"-n {first} link add eth0 type bridge")
        for number, name in enumerate(self._names[1:]):
            _ip(
                f"-n {first} link add port{number} type veth peer name eth0 netns {name}",
                f"-n {first} link set port{number} master eth0 up",
            )
        for name, address in zip(self._names, self.addresses, strict=True):
            _ip(f"-n {name} addr add {address}/24 dev eth0", f"-n {name} link set eth0 up")
        return self

    def __exit__(self, *exception):
        for process in self._started:
            self.kill(process)
        _ip(*(f"netns del {name}" for name in self._names))

    def start(self, host, home, *words, hidden=None, **environment):
        """Python on that host. The folder `hidden` is then that host's own, as on another disk."""
        home.mkdir(exist_ok=True)
        command = [sys.executable, *map(str, words)]
        if hidden:
            command = ["sh", "-c", 'mount --bind . "$0" && exec "$@"', hidden, *command]
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self._names[host], *command],
                cwd=home,
                env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    @staticmethod
    def kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
