"""How the machines of a search tell that one of them is lost. Keras Tuner would wait for ever."""

import contextlib
import threading
import time
import urllib.parse
import uuid
from collections.abc import Iterator
from pathlib import Path

CHIEF = "chief"
_BEATS_IN_A_TIMEOUT = 10


class Heartbeats:
    """Each process keeps rewriting a file in the shared folder. No two clocks need agree."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder, self._timeout = folder / "heartbeats", timeout
        self._last: dict[str, tuple[str, float]] = {}

    @contextlib.contextmanager
    def beating(self, name: str) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        done = threading.Event()

        def beat() -> None:
            while not done.wait(self._timeout / _BEATS_IN_A_TIMEOUT):
                self._file(name).write_text(uuid.uuid4().hex)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def is_lost(self, name: str) -> bool:
        """Whether its file has stayed the same for the timeout, since the first time of asking."""
        beat = self._file(name).read_text() if self._file(name).exists() else ""
        if name not in self._last or self._last[name][0] != beat:
            self._last[name] = beat, time.monotonic()
        return time.monotonic() - self._last[name][1] > self._timeout

    def _file(self, name: str) -> Path:
        return self._folder / f"{urllib.parse.quote(name, safe='')}.txt"
