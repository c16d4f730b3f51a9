"""Trains a classifier that stays right under attack. `python train.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.run_request import parse_train


def main(argv: Sequence[str]) -> None:
    request = parse_train(argv)
    with quiet_start():
        from models.devices import prepare_devices
        from training.cluster import cluster_for
        from training.run import train_with

        prepare_devices(lambda: cluster_for(request.config().distribute))
    train_with(request)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
