"""Attacks any Keras model and writes a report. `python eval.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.evaluation import parse_eval


def main(argv: Sequence[str]) -> None:
    request = parse_eval(argv)
    with quiet_start():
        from evaluation.evaluate import evaluate_command
        from models.devices import prepare_devices

        prepare_devices()
    evaluate_command(request)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
