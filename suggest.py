"""Says which rows to label. `python suggest.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.suggestion import parse_suggest


def main(argv: Sequence[str]) -> None:
    request = parse_suggest(argv)
    with quiet_start():
        from models.devices import prepare_devices
        from training.suggesting.command import suggest_command

        prepare_devices()
    suggest_command(*request)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
