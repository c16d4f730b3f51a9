"""Searches for good settings with Keras Tuner. `python tune.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.tuning import parse_tune


def main(argv: Sequence[str]) -> None:
    search = parse_tune(argv)
    with quiet_start():
        from models.devices import prepare_devices
        from training.tuning.search import tune_with

        prepare_devices()
    tune_with(search)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
