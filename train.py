"""Trains a classifier that stays right under attack. `python train.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.help import wants_full_help
from flags.training import parse_train, train_help


def main(argv: Sequence[str]) -> None:
    arguments = parse_train(argv)
    with quiet_start():
        from models.registry import SIGNATURES
        from training.command import begin, carry_out

        if wants_full_help(argv):
            raise train_help(SIGNATURES)
        request = begin(arguments)
    carry_out(request, arguments)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
