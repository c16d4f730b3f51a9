"""Regenerates the papers' figures and tables. `python reproduce.py` lists them."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.reproduction import parse_reproduce


def main(argv: Sequence[str]) -> None:
    arguments = parse_reproduce(argv)
    with quiet_start():
        from experiments.catalog import listing, reproduce
        from experiments.request import Request
        from models.devices import prepare_devices

        prepare_devices()
    request = Request.of(arguments)
    print(reproduce(request) if request.config.experiment else listing(request))


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
