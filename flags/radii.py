"""Catches a radius that is given in the wrong units."""

import math

from flags.errors import NOT_NEGATIVE, InputError


def check_radius(
    name: str, radius: float, norm: str, bounds: tuple[float, float] | None, shape: tuple[int, ...]
) -> None:
    NOT_NEGATIVE.check(name, radius)
    if bounds is None:
        return
    low, high = bounds
    is_one_grey_level = norm == "linf" and radius == 1 == high - low
    if is_one_grey_level or radius > (high - low) * (
        1 if norm == "linf" else math.prod(shape) ** 0.5
    ):
        size = "covers all of" if is_one_grey_level else "is larger than"
        raise InputError(
            f"{name}={radius:g} {size} the input range [{low:g}, {high:g}]. "
            f"For {radius:g} grey levels, pass {name}={radius * (high - low):g}/255."
        )
