"""The two ways in which work ends early."""


class InputError(ValueError):
    """A mistake in a user's flags, arguments or files. The message names the cause and the fix.

    Example:
        try:
            robustlab.build_network("unknown", (8,), 2)
        except robustlab.InputError as error:
            print(error)
    """


class RunStopped(RuntimeError):
    """Work that began and could not finish. The message says why, and what was kept.

    Args:
        message: why the work stopped.
        status: the exit status that the command would have.

    Example:
        try:
            robustlab.train(network="linear", steps=10, out="runs/short")
        except robustlab.RunStopped as error:
            print(error, error.status)
    """

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
