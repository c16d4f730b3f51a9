"""What every command does around its work: one message for a mistake, and a quiet start."""

import contextlib
import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from core.errors import InputError, RunStopped
from core.onednn import prefer_onednn
from core.progress import log
from flags.help import HelpWanted


def run_command(command: Callable[[Sequence[str]], None], argv: Sequence[str]) -> int:
    """Runs `command` and returns the process's exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit the terminal.
    screen = logging.StreamHandler(sys.stdout)
    log.addHandler(screen)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        command(argv)
    except HelpWanted as wanted:
        sys.stdout.write(f"{wanted}\n")  # In one piece, so that `| head` breaks no pipe.
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except RunStopped as stopped:
        print(stopped, file=sys.stderr)
        return stopped.status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(screen)
    return 0


@contextlib.contextmanager
def quiet_start() -> Iterator[None]:
    """Hides what TensorFlow prints as it loads. Set TF_CPP_MIN_LOG_LEVEL=0 to see it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    prefer_onednn()
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    gc.disable()  # Looking for garbage among its modules takes a third of the loading time.
    try:
        with _without_stderr() if is_quiet else contextlib.nullcontext():
            yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """The first lines come from C++, before it has read any log level."""
    screen = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(screen, 2)
            os.close(screen)
