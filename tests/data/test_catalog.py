"""The real tensorflow-datasets path, without a network."""

import shutil
import socket

import numpy as np
import pytest

from core.errors import InputError
from data.catalog import read_catalog
from data.dataset import TEST


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Sends every request to a port of our own that refuses it."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield


def test_mnist_from_its_files_has_the_true_test_part_and_is_cached(
    real_data, tmp_path, monkeypatch
):
    # Preparing all 60,000 would take half a minute.
    monkeypatch.setattr("tensorflow_datasets.image_classification.mnist._TRAIN_EXAMPLES", 1500)
    shutil.copytree(
        real_data / "mnist_idx", tmp_path / "downloads/manual", copy_function=shutil.copyfile
    )
    dataset = read_catalog("mnist", tmp_path, None)
    rows = dataset.labeled_rows(TEST)
    with np.load(real_data / "mnist.npz") as full:
        expected = sorted(zip(map(bytes, full["x_test"]), full["y_test"], strict=True))
    assert dataset.x.shape == (11_500, 28, 28, 1)
    assert sorted(zip(map(bytes, dataset.x[rows]), dataset.y[rows], strict=True)) == expected
    shutil.rmtree(tmp_path / "mnist")
    assert read_catalog("mnist", tmp_path, None).digest == dataset.digest


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cifar10", "network cannot be reached. Use --dataset=mnist_sample"),
        ("svhn_cropped", "network cannot be reached"),
        ("mnsit", "Did you mean mnist"),
        ("imdb_reviews", "not a set of images"),
    ],
)
def test_refusals(name, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_catalog(name, tmp_path, None)
