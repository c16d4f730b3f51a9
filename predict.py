"""Writes a model's answers for new inputs. `python predict.py --help` lists the flags."""

import sys
from collections.abc import Sequence

from flags.console import quiet_start, run_command
from flags.prediction import parse_predict


def main(argv: Sequence[str]) -> None:
    request = parse_predict(argv)
    with quiet_start():
        from evaluation.prediction import predict_command
        from models.devices import prepare_devices

        prepare_devices()
    predict_command(request)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
