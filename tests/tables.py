"""Small tables with every kind of move, and all that can become of a row, by enumeration."""

import itertools

import numpy as np

from data.tables.columns import Column
from models.networks.ramps.network import ramps_network
from threat.norms import NORMS
from threat.tables import box_of
from threat.threat import Threat

COLUMNS = [
    Column("count", change=2.0, step=1.0, lowest=0.0, highest=9.0),
    Column("debt", change=3.0, step=0.5, direction=-1, fill=4.2, flags_missing=True),
    Column("age", is_fixed=True, fill=5.0, flags_missing=True, may_be_blank=True),
    Column("town", ["a", "b", "c"], is_fixed=True, values=["a", "c"], change=1.25),
    Column("score", step=2.0, lowest=0.0, highest=8.0, may_be_anything=True),
    Column("held", is_fixed=True),
]
MEAN = np.array([4.5, 4, 0, 5, 0, 0, 0, 0, 4, 1])
UNIT = np.array([2, 3, 1, 2.5, 1, 1, 1, 1, 2.7, 1])


def random_cells(random, count):
    """None is a blank."""

    def maybe(value):
        return None if random.random() < 0.2 else value

    return [
        (
            random.integers(10),
            maybe(random.integers(16) / 2),
            maybe(random.integers(10)),
            random.choice(list("abc")),
            random.integers(9),
            random.normal(),
        )
        for _ in range(count)
    ]


def encoded(rows):
    def features(count, debt, age, town, score, held):
        numbers = (4.2, 1) if debt is None else (debt, 0), (5, 1) if age is None else (age, 0)
        return [count, *numbers[0], *numbers[1], *(town == t for t in "abc"), score, held]

    return ((np.array([features(*row) for row in rows], float) - MEAN) / UNIT).astype(np.float32)


def reachable(row, norm, radius):
    """Written from the manual's words, in the columns' own units."""
    count, debt, age, town, score, held = row
    start = 4 if debt is None else debt  # The median, rounded to a whole step.
    choices = [
        [(v, abs(v - count) / 2) for v in range(10)],
        [(debt, 0), *((start - k / 2, k / 6) for k in range(14))],
        [(age, 0), (None, 0)],
        [(town, 0), ("a", 0.8), ("c", 0.8)],
        [(v, 0) for v in range(score % 2, 9, 2)],
    ]
    near = [[pair for pair in column if pair[1] <= radius + 1e-9] for column in choices]
    return [
        (*(value for value, _ in picks), held)
        for picks in itertools.product(*near)
        if np.linalg.norm([d for _, d in picks], NORMS[norm].order) <= radius + 1e-9
    ]


def threat_of(norm, radius, target=None):
    return Threat(NORMS[norm], radius, box_of(COLUMNS, MEAN, UNIT), target)


def random_network(random, x, classes, is_additive=False):
    network = ramps_network(x, classes)
    for weight in network.trainable_weights:
        is_off = is_additive and "head" in weight.path
        weight.assign(random.normal(0, 0.0 if is_off else 0.4, weight.shape))
    return network


def least_margins(logits_of, rows, labels, norm, radius, target=None):
    found = []
    for row, label in zip(rows, labels, strict=True):
        logits = np.asarray(logits_of(encoded(reachable(row, norm, radius))))
        rivals = np.delete(logits, label, axis=1) if target is None else logits[:, [target]]
        found.append(np.min(logits[:, [label]] - rivals))
    return np.array(found)
