import numpy as np
import pytest

from evaluation.subjects.examples import from_arrays
from evaluation.subjects.sampling import sample_of


def limited(x, y, count, **options):
    examples = from_arrays(x, y, None, None).limited_to(count, **options)
    return examples.fetch(np.arange(count))[:, 0], examples.labels, examples.notes[0]


def test_the_first_examples_are_taken_only_from_a_shuffled_file_or_when_asked_for():
    pairs, places = np.arange(20) // 2, np.arange(20)[:, None]
    _, labels, note = limited(places % 2, pairs, 6)
    assert (len(set(labels)), "a sample of 6 of 20" in note) == (6, True)
    assert list(limited(places, pairs, 6, first=True)[0]) == list(range(6))

    random = np.random.default_rng(0)
    x, y = random.random((2000, 30)), random.integers(10, size=2000)
    taken, _, note = limited(x, y, 100)
    assert (list(taken), "the first 100" in note) == (list(np.float32(x[:100, 0])), True)
    assert limited(np.sort(x, axis=0), y, 100)[0].mean() == pytest.approx(0.5, abs=0.1)
    assert set(limited(x, np.where(np.arange(2000) < 300, y % 5, y), 100)[1]) == set(range(10))


def test_every_example_has_the_same_chance_of_being_sampled():
    labels = np.array([0] * 17 + [1] * 2 + [2])
    drawn = np.bincount(np.concatenate([sample_of(labels, 5, seed) for seed in range(2000)]))
    np.testing.assert_allclose(drawn / 2000, 0.25, atol=0.04)
