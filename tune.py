"""Searches for good settings with Keras Tuner. `python tune.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.help import wants_full_help
from flags.tuning import parse_tune, tune_help


def main(argv: Sequence[str]) -> None:
    arguments = parse_tune(argv)
    with quiet_start():
        from models.devices import prepare_devices
        from models.registry import SIGNATURES
        from training.tuning.search import tune_with
        from training.tuning.space import Search

        if wants_full_help(argv):
            raise tune_help(SIGNATURES)
        prepare_devices()
    tune_with(Search.of(arguments))


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
