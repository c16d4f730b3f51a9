"""What the forking process loads, the way that a command does."""

from flags.console import quiet_start

with quiet_start():
    import robustlab._api  # noqa: F401
