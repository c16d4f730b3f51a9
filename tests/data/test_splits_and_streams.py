import numpy as np
import pytest

from core.errors import InputError
from data.npz import read_npz
from data.spaces import fit_space
from data.splits import split_rows
from data.streams import Sampler, stream
from tests.helpers import ROOT, tiny_network


@pytest.fixture(scope="module")
def dataset():
    return read_npz(ROOT / "data/mnist_sample/mnist_sample.npz")


def test_the_sample_is_real_mnist(sample, real_data):
    with np.load(real_data / "mnist.npz") as full:
        for part, count in (("train", 12_000), ("test", 2_000)):
            known = dict(zip(map(bytes, full[f"x_{part}"]), full[f"y_{part}"], strict=True))
            assert [known[bytes(x)] for x in sample[f"x_{part}"]] == list(sample[f"y_{part}"])
            assert len(set(map(bytes, sample[f"x_{part}"]))) == count


@pytest.mark.parametrize("stratify", [False, True])
def test_splits_are_disjoint_and_the_seed_alone_picks_the_labels(dataset, stratify):
    split = split_rows(dataset, 100, 1000, 1, stratify)
    parts = [split.labeled, split.unlabeled, split.validation, split.test]
    assert [len(part) for part in parts] == [100, 10_900, 1_000, 2_000]
    assert len(np.unique(np.concatenate(parts))) == 14_000
    np.testing.assert_array_equal(
        split_rows(dataset, 500, 7, 1, stratify).labeled[:100], split.labeled
    )
    assert set(split_rows(dataset, 100, 1000, 2, stratify).labeled) != set(split.labeled)
    assert (np.ptp(np.bincount(dataset.y[split.labeled])) <= 3) == stratify


def test_too_many_labels(dataset):
    with pytest.raises(InputError, match="--labels=11500 is more than the 11,000"):
        split_rows(dataset, 11_500, 1000, 0, True)


def test_an_epoch_shows_each_row_once_and_replicas_get_equal_shares():
    sampler = Sampler(np.arange(30), np.arange(30, 100), 6, 10, seed=0)
    draws = [sampler.draw(step) for step in range(7)]
    labeled = np.concatenate([rows[shown] for rows, shown in draws])
    unlabeled = np.concatenate([rows[~shown] for rows, shown in draws])
    assert sorted(labeled[:30]) == list(range(30))
    assert list(labeled[30:]) != list(labeled[:12])
    assert sorted(unlabeled) == list(range(30, 100))
    assert list(draws[0][1].reshape(2, 8).sum(axis=1)) == [3, 3]


def test_a_batch_depends_on_the_step_alone_and_hides_unlabelled_rows_labels():
    x, y = np.arange(100.0)[:, None], np.arange(100) % 5
    sampler = Sampler(np.arange(30), np.arange(30, 100), 6, 10, seed=0)
    *_, (inputs, labels) = stream(x, y, sampler).take(9).as_numpy_iterator()
    halves = [
        next(iter(stream(x, y, sampler, first_step=8, replica=i, replicas=2)))[0] for i in (0, 1)
    ]
    np.testing.assert_array_equal(np.concatenate(halves), inputs)
    np.testing.assert_array_equal(labels, np.where(inputs[:, 0] < 30, inputs[:, 0] % 5, -1))


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return tmp_path / "data.npz"


@pytest.mark.parametrize("name", ["signed", "zca", "standard"])
def test_a_space_is_the_same_in_the_stream_and_in_the_exported_model(name, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (400, 6, 6, 1), np.uint8)
    x[:, 1] = x[:, 1] // 2 + x[:, 0] // 2
    x[300:] //= 4  # Rows that the fit must not see.
    dataset, rows = read_npz(saved(tmp_path, x_train=x, y_train=np.arange(400) % 2)), np.arange(300)
    space, network = fit_space(name, dataset, rows), tiny_network()
    moved = np.asarray(space.apply(dataset.inputs(rows)))
    np.testing.assert_allclose(
        space.in_front_of(network)(dataset.inputs(rows)), network(moved), atol=1e-4
    )
    if name == "signed":
        np.testing.assert_allclose(moved, x[:300] / 128 - 1, atol=1e-6)
    elif name == "zca":
        np.testing.assert_allclose(
            np.cov(moved.reshape(300, -1).T, bias=True), np.eye(36), atol=1e-3
        )
        np.testing.assert_allclose(space.whitening, space.whitening.T, atol=1e-5)
    else:
        np.testing.assert_allclose([moved.mean(), moved.std()], [0, 1], atol=1e-4)
