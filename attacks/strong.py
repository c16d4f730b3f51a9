"""The default attack: the worst case for each example over an ensemble with a budget.

Every (example, target) pair gets a few steps. More restarts go to the pairs that came closest,
fewer pairs in each round, and an example drops out as soon as it is broken. Many short runs
from well-spread starts find more than one long run: what stops an ascent is a local maximum.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from attacks.state import AttackState
from graph.reading import is_linear

LONGEST_STEPS, QUERIES = 50, 300

_TARGETS = 9
_SCREENING_STEPS = 3
_LEAST_PAIRS = 32
# A pair sits a wave out if its margin is over _HOPE times the best gain of the wave before.
# The closest pairs never do, since a rare start may still reach a higher local maximum.
_HOPE, _ALWAYS_TRIED = 3.0, 0.15
_UNTARGETED_SHARE = 0.05
_POLISHED_SHARE, _LEAST_POLISHED, _POLISHING_ROUNDS = 0.01, 8, 12


class _Round(NamedTuple):
    """`waves` times over, the closest pairs each get `starts` runs of `steps`."""

    pairs_per_example: float
    steps: int
    waves: int
    starts: int


_ROUNDS = (
    _Round(0.8, 6, 1, 1),
    _Round(0.2, 12, 2, 2),
    _Round(0.06, 14, 3, 6),
    _Round(0.02, 20, 3, 12),
)


def opening(state: AttackState) -> None:
    """One short run against the likeliest wrong class. It breaks most of what can be broken."""
    attack = functools.partial(
        state.attacker.scouted_pgd, radius=state.radius, steps=_SCREENING_STEPS
    )
    state.run_on_each_rival("opening", attack, most=1)


def strong(state: AttackState, effort: float = 1.0) -> None:
    """The gradient stages. Their cost is about proportional to `effort`."""
    attacker, radius, scale = state.attacker, state.radius, math.sqrt(effort)
    if is_linear(attacker.classifier.network, state.rows.x.shape[1:]):
        exact_linear(state)
        return

    def budget(per_example: float) -> int:
        return math.ceil(scale * max(per_example * len(state.rows), _LEAST_PAIRS))

    screen = functools.partial(
        attacker.scouted_pgd, radius=radius, steps=math.ceil(scale * _SCREENING_STEPS)
    )
    pairs = state.run_on_each_rival("screening", screen, most=math.ceil(max(scale, 1) * _TARGETS))
    gain = np.inf
    for share, steps, waves, starts in _ROUNDS:
        attack = functools.partial(attacker.scouted_pgd, radius=radius, steps=steps)
        for _ in range(math.ceil(scale * waves)):
            pairs = pairs[state.scores[pairs["example"]] >= 0]
            pairs = pairs[np.argsort(pairs["score"], kind="stable")[: budget(share)]]
            within_reach = np.count_nonzero(pairs["score"] <= scale * _HOPE * gain)
            tried = pairs[: max(within_reach, math.ceil(_ALWAYS_TRIED * budget(share)))]
            runs = np.repeat(tried, starts)
            found = state.run("restarts", attack, runs["example"], runs["target"])
            least = np.minimum(tried["score"], found.score.reshape(-1, starts).min(axis=1))
            gain = np.max(tried["score"] - least, initial=0)
            pairs["score"][: len(tried)] = least
    closest = state.standing(budget(_UNTARGETED_SHARE))
    state.run("apgd", lambda rows: attacker.apgd(rows, radius, LONGEST_STEPS), closest)


def polish(state: AttackState, effort: float = 1.0) -> None:
    """Square from the closest examples' worst points, for as long as its pace could break them.

    Adversarial training can leave a surface so rugged that an ascent stops just short.
    """
    examples = state.standing(
        math.ceil(effort * max(_POLISHED_SHARE * len(state.rows), _LEAST_POLISHED))
    )
    square = functools.partial(
        state.attacker.square, radius=state.radius, queries=math.ceil(effort * QUERIES)
    )
    first = state.scores.copy()
    for done in range(1, _POLISHING_ROUNDS + 1):
        attack = functools.partial(square, start=state.z[examples])
        state.run("polishing", attack, examples, state.targets[examples])
        left = state.scores[examples]
        pace = (first[examples] - left) / done
        examples = examples[(left >= 0) & (left < pace * (_POLISHING_ROUNDS - done))]


def exact_linear(state: AttackState) -> None:
    """On a linear model, one full step against each wrong class finds the true worst point."""
    attack = functools.partial(state.attacker.fgsm, radius=state.radius, loss="margin")
    state.run_on_each_rival("exact", attack, most=state.attacker.classifier.classes)
