"""The two ways in which work ends early."""


class InputError(ValueError):
    """A mistake in a user's flags, arguments or files. The message names the cause and the fix."""


class RunStopped(RuntimeError):
    """Work that began and could not finish. The message says why, and what was kept."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
