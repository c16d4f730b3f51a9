"""A gradient-free attack on a table's rows. It needs only scores, so it suits trees too.

Each round tries some values for every column, one column at a time. It then takes the best value
of each at once, as far as the budget allows. Every point that it tries is a valid row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from attacks.worst_case import Found
from threat.moves import Moves
from threat.norms import LINF
from threat.threat import Threat

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From points, and the number of the row that each came from, to the margins to be lowered."""

STARTS, ROUNDS = 3, 3
_RANDOM_VALUES, _MOST_OPTIONS = 3, 32
_FARTHEST, _FAR_IN_THE_DATA = 1e4, 8.0  # For a number that may be anything.
_VALUES_AT_ONCE, _ROUNDING = 2**22, 5e-7


class _Candidates(NamedTuple):
    """For one column, by row and candidate: its features, and its distance from the clean cell."""

    features: slice
    values: np.ndarray
    distances: np.ndarray


def search_columns(
    score: Score,
    x: np.ndarray,
    threat: Threat,
    random: np.random.Generator,
    starts: int = STARTS,
    rounds: int = ROUNDS,
) -> Found:
    """The first start is the clean row, and the others are random."""
    rows = np.arange(len(x))
    best = Found(x.copy(), score(x, rows))
    if not threat.radius or not len(x):
        return best
    search = _Search(score, x, threat, random)
    for start in range(starts):
        search.start(at_random=start > 0)
        # A shared budget takes longer to spend well.
        for _ in range(rounds if threat.norm is LINF else 2 * rounds):
            search.advance()
        is_better = search.scores < best.score
        best.z[is_better], best.score[is_better] = search.z[is_better], search.scores[is_better]
    return best


class _Search:
    def __init__(
        self, score: Score, x: np.ndarray, threat: Threat, random: np.random.Generator
    ) -> None:
        self._score, self._x, self._threat, self._random = score, x, threat, random
        self._moves = moves = threat.box.moves or Moves.plain(x.shape[1])
        self._rows, self._most = np.arange(len(x)), threat.radius * (1 + _ROUNDING)
        self._base = base = moves.filled(x)
        # A step that overshoots the radius by rounding alone is still a step.
        self._fall, self._rise = (
            moves.whole(room, np.minimum(moves.slack(base, room), moves.steps / 100))
            for room in np.minimum(threat.room(base.astype(float), np.where), _FARTHEST)
        )
        self._switches = {switch.start: switch for switch in moves.switches}
        has_room = np.any(self._fall + self._rise > 0, axis=0) | np.roll(moves.is_flag, -1)
        self._numbers = set(np.flatnonzero(has_room).tolist())
        self._columns = sorted(self._numbers | self._switches.keys())

    def start(self, at_random: bool) -> None:
        self.z, self._spent = self._x.copy(), np.zeros((len(self._x), len(self._columns)))
        if at_random and self._columns:
            found = self._candidates()
            gains = [self._random.normal(size=one.distances.shape) for one in found]
            self.z, self._spent = self._applied(found, self._best_together(found, gains))
        self.scores = self._score(self.z, self._rows)

    def advance(self) -> None:
        """Changes can undo each other, so it also tries half of them, and the best one alone."""
        if not self._columns:
            return
        found = self._candidates()
        changes = [self._changes(one) for one in found]
        together = self._best_together(found, changes)
        half = together * (self._random.random(together.shape) < 0.5)
        if self._threat.norm is not LINF:  # One price misses some ways to fill the budget.
            noisy = [one * self._random.lognormal(0, 0.5, one.shape) for one in changes]
            half = np.where(
                self._random.random((len(half), 1)) < 0.3, half, self._best_together(found, noisy)
            )
        proposals = [self._applied(found, picks) for picks in (together, half)]
        proposals.append(self._applied(found, self._best_alone(found, changes)))
        for z, spent in proposals:
            scores = self._score(z, self._rows)
            is_better = (scores < self.scores) & (self._length(spent) <= self._most)
            self.z[is_better], self._spent[is_better] = z[is_better], spent[is_better]
            self.scores[is_better] = scores[is_better]

    def _candidates(self) -> list[_Candidates]:
        """The first of each column is its present value, and the second its clean one."""
        found, x = [], self._x
        for place, start in enumerate(self._columns):
            switch = self._switches.get(start)
            cells = switch.features if switch else slice(start, start + 1)
            values = [self.z[:, None, cells], x[:, None, cells]]
            distances = [self._spent[:, [place]], np.zeros((len(x), 1))]
            if start in self._numbers:
                offsets = self._offsets(start, place)
                moved = np.repeat(self._base[:, None, cells], offsets.shape[1], axis=1)
                moved[..., 0] += offsets
                values.append(moved)
                distances.append(np.abs(offsets) * ~self._moves.is_free[start] * (1 - _ROUNDING))
            if switch:
                options = self._random.permutation(switch.options)[:_MOST_OPTIONS]
                values.append(np.broadcast_to(options, (len(x), *options.shape)))
                distances.append(np.repeat(switch.distances(x)[:, None], len(options), axis=1))
            found.append(_Candidates(cells, np.hstack(values), np.hstack(distances)))
        return found

    def _offsets(self, feature: int, place: int) -> np.ndarray:
        """Both ends, random values, and values near the present one."""
        fall, rise = self._fall[:, [feature]], self._rise[:, [feature]]
        now = self.z[:, [feature]].astype(float) - self._base[:, [feature]]
        step, shape = self._moves.steps[feature], (len(now), _RANDOM_VALUES)
        down, up = np.minimum(fall, _FAR_IN_THE_DATA), np.minimum(rise, _FAR_IN_THE_DATA)
        offsets = [-fall, rise, (down + up) * self._random.random(shape) - down]
        if self._threat.norm is not LINF:
            others = np.delete(self._spent, place, axis=1)
            spare = np.sqrt(np.maximum(self._threat.radius**2 - self._length(others) ** 2, 0))
            spare = np.floor(spare / step) * step if step else spare
            nudges = (down + up) * 10 ** self._random.uniform(-3, -0.5, (len(now), 2)) + step
            offsets += [spare[:, None] * [-1, 1], now + nudges * [-1, 1]]
        stacked = np.hstack(offsets)
        return np.clip(np.round(stacked / step) * step if step else stacked, -fall, rise)

    def _changes(self, column: _Candidates) -> np.ndarray:
        """Of the score, if this column alone takes each candidate. Repeats are not tried."""
        values, changes = column.values, np.full(column.distances.shape, np.inf)
        is_new = column.distances <= self._most
        for later in range(1, min(values.shape[1], 12)):
            is_new[:, later] &= np.any(values[:, :later] != values[:, [later]], axis=2).all(axis=1)
        is_new[:, 0], changes[:, 0] = False, 0
        rows, picks = np.nonzero(is_new)
        size = max(_VALUES_AT_ONCE // self._x.shape[1], 1)
        for start in range(0, len(rows), size):
            some, own = rows[start : start + size], picks[start : start + size]
            z = self.z[some]
            z[:, column.features] = values[some, own]
            changes[some, own] = self._score(z, some) - self.scores[some]
        return np.nan_to_num(changes, nan=-1.0, posinf=np.inf)

    def _best_together(self, found: list[_Candidates], changes: list[np.ndarray]) -> np.ndarray:
        """Each column's pick, if changes added up. A shared budget is spent at one price."""
        width, radius = max(one.shape[1] for one in changes), self._threat.radius
        table, distances = np.full((2, len(self._x), len(found), width), np.inf, np.float32)
        for place, (one, change) in enumerate(zip(found, changes, strict=True)):
            table[:, place, : change.shape[1]] = change
            distances[:, place, : change.shape[1]] = one.distances
        table[distances > self._most] = np.inf
        if self._threat.norm is LINF:
            return table.argmin(axis=2)
        costs = np.minimum(distances / radius, 2) ** 2
        low, high = np.full(len(table), -10.0), np.full(len(table), 12.0)
        for _ in range(12):
            middle = (low + high) / 2
            picks = np.argmin(table + np.exp(middle, dtype="f")[:, None, None] * costs, axis=2)
            fits = np.take_along_axis(costs, picks[..., None], 2).sum(axis=(1, 2)) <= 1
            low, high = np.where(fits, low, middle), np.where(fits, middle, high)
        return np.argmin(table + np.exp(high, dtype="f")[:, None, None] * costs, axis=2)

    def _best_alone(self, found: list[_Candidates], changes: list[np.ndarray]) -> np.ndarray:
        gains, picks = np.zeros(self._spent.shape), np.zeros(self._spent.shape, int)
        for place, (one, change) in enumerate(zip(found, changes, strict=True)):
            others = self._length(np.delete(self._spent, place, axis=1))[:, None]
            total = self._length(np.stack(np.broadcast_arrays(others, one.distances), -1))
            allowed = np.where(total <= self._most, change, np.inf)
            gains[:, place], picks[:, place] = allowed.min(axis=1), allowed.argmin(axis=1)
        return picks * (np.arange(len(found)) == gains.argmin(axis=1)[:, None])

    def _applied(
        self, found: list[_Candidates], picks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        z, spent = self.z.copy(), self._spent.copy()
        for place, one in enumerate(found):
            z[:, one.features] = one.values[self._rows, picks[:, place]]
            spent[:, place] = one.distances[self._rows, picks[:, place]]
        return z, spent

    def _length(self, distances: np.ndarray) -> np.ndarray:
        if not distances.shape[-1]:
            return np.zeros(distances.shape[:-1])
        return np.linalg.norm(distances, self._threat.norm.order, axis=-1)
