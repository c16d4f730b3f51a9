import numpy as np
import pytest

from core.errors import InputError
from data.npz import read_npz
from data.sources import load_dataset
from flags.data import DataConfig

X = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 1), np.uint8)
Y = np.array([0, 1, 2, 0, 1, 2])


@pytest.fixture
def read(tmp_path):
    def read(**arrays):
        np.savez(tmp_path / "data.npz", **{"x_train": X, "y_train": Y} | arrays)
        return read_npz(tmp_path / "data.npz")

    return read


@pytest.mark.parametrize("x", [X, X[..., 0], X / 255, X.astype(float), X.astype(int)])
def test_images_read_alike(read, x):
    np.testing.assert_allclose(read(x_train=x).inputs(np.arange(6)), X / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (Y[:, None], "0 1 2"),
        (Y.astype(float), "0 1 2"),
        (np.eye(3)[Y], "0 1 2"),
        (np.array([2, 9, 10])[Y], "2 9 10"),
        (np.array(["ant", "bee ", "cow"])[Y], "ant bee cow"),
        (np.array([b"ant", b"bee", b"cow"])[Y], "ant bee cow"),
    ],
)
def test_labels_read_alike(read, y, names):
    dataset = read(y_train=y)
    assert (list(dataset.y), dataset.class_names) == (list(Y), tuple(names.split()))


def test_unlabelled_rows(read):
    assert list(read(y_train=[0, 1, -1, 0, 1, np.nan], x_unlabeled=X[:2]).y) == [
        0,
        1,
        -1,
        0,
        1,
        -1,
        -1,
        -1,
    ]


def test_minus_one_and_one_are_two_classes(read):
    dataset = read(y_train=[-1, 1, -1, 1, 1, 1])
    assert (list(dataset.y), dataset.class_names) == ([0, 1, 0, 1, 1, 1], ("-1", "1"))
    assert "two classes" in dataset.notes[0]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"y_train": Y[:5]}, "x_train has 6 rows"),
        ({"y_train": Y / 4}, "fractions"),
        ({"y_train": Y.astype(object)}, "never unpickled"),
        ({"y_train": (Y - 1).astype(np.uint8)}, "what -1 becomes in uint8"),
        ({"y_train": np.full((6, 3), 1 / 3)}, "not one-hot"),
        ({"x_test": X}, "no y_test"),
        ({"x_test": X[:, :3], "y_test": Y}, "differ in shape"),
        ({"x_train": X * np.nan}, "NaN"),
        ({"x_train": np.zeros((6, 3, 8, 8))}, "channels first"),
    ],
)
def test_bad_files_name_the_cause(read, arrays, cause):
    with pytest.raises(InputError, match=cause):
        read(**arrays)


def test_minus_one_among_the_test_rows_may_be_a_class(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y - 1, x_test=X, y_test=Y - 1)
    with pytest.raises(InputError, match="--keep_labels=-1"):
        load_dataset(DataConfig(dataset=str(tmp_path / "a.npz")))


def test_damaged_and_foreign_files(read, tmp_path):
    read()
    path = tmp_path / "data.npz"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        read_npz(path)
    np.savez(path, images=X)
    with pytest.raises(InputError, match=r"holds images\. It needs x_train"):
        read_npz(path)


def test_missing_labels_that_became_words_are_unlabelled(read):
    dataset = read(
        y_train=np.array(["ant", None, "bee", np.nan, "none", "ant"], object).astype(str)
    )
    assert (list(dataset.y), dataset.class_names) == ([0, -1, 1, -1, 2, 0], ("ant", "bee", "none"))
