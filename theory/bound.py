"""A bound as a sum of named terms, with what it rests on."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class Bound:
    """A bound of either paper. `print` shows its terms, and whether it is vacuous.

    Attributes:
        name: the theorem, and what it bounds.
        terms: they add up to `value`.
        quantities: the norms, constants and estimates behind the terms.
        notes: its assumptions, and how they were met.
        vacuous_from: the value from which it says nothing: 1 for an error.
        status: "proved" or "estimate", for a bound that rests on suprema of a loss.

    Example:
        bound = robustlab.linear_margin_bound(linear, x, y)
        print(bound.value, bound.is_vacuous)
    """

    name: str
    terms: dict[str, float]
    quantities: dict[str, float]
    notes: tuple[str, ...] = ()
    vacuous_from: float = 1.0
    status: str = ""

    @property
    def value(self) -> float:
        return math.fsum(self.terms.values())

    @property
    def is_vacuous(self) -> bool:
        return not self.value < self.vacuous_from

    def __str__(self) -> str:
        remarks = ", ".join(filter(None, [self.status, "vacuous" * self.is_vacuous]))
        value = f"{self.value:.4g}{f' ({remarks})' * bool(remarks)}"
        lines = [f"{self.name} is at most {value}." if self.status else f"{self.name}: {value}"]
        lines += [f"  + {value:<10.4g} {name}" for name, value in self.terms.items()]
        lines += [f"  {name} = {value:.4g}" for name, value in self.quantities.items()]
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])
