"""The `robustlab` command."""

import sys

from eval import main as eval_main
from flags.console import run_command
from predict import main as predict_main
from reproduce import main as reproduce_main
from suggest import main as suggest_main
from train import main as train_main
from tune import main as tune_main

_COMMANDS = {
    "suggest": suggest_main,
    "train": train_main,
    "eval": eval_main,
    "predict": predict_main,
    "tune": tune_main,
    "reproduce": reproduce_main,
}
_USAGE = f"Usage: robustlab {'|'.join(_COMMANDS)} [flags]. Each command has its own --help."


def main() -> int:
    name, *argv = sys.argv[1:] or ["--help"]
    if name in _COMMANDS:
        return run_command(_COMMANDS[name], argv)
    is_help = name in ("-h", "--help")
    print(
        _USAGE if is_help else f"Error: there is no command {name!r}. {_USAGE}",
        file=sys.stdout if is_help else sys.stderr,
    )
    return 0 if is_help else 2


if __name__ == "__main__":
    sys.exit(main())
