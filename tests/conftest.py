import gc
import os

# Two test processes share the cores; more threads would only fight.
for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["TF_NUM_INTEROP_THREADS"] = "2"  # An attack inside a tf.function needs the second.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Traced graphs pile up in a long test process, and each collection walks them all.
gc.set_threshold(100_000, 20, 100)

from pathlib import Path  # noqa: E402
from types import SimpleNamespace  # noqa: E402

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

from tests import hub  # noqa: E402
from tests.helpers import ROOT  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def hub_cache(tmp_path_factory):
    """No test reaches the hub, or writes into its user's caches."""
    home = tmp_path_factory.mktemp("caches")
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(home / "hub"), TFDS_DATA_DIR=str(home))
    hub.publish(home / "hub", hub.DINOV2, "a" * 40, *hub.tiny_dinov2())
    hub.publish(home / "hub", hub.RESNET, "b" * 40, *hub.tiny_resnet())
    return home / "hub"


@pytest.fixture(autouse=True)
def exports_only_where_read(request, monkeypatch):
    """The SavedModel and the plot are a third of a small run. Shared runs and commands get both."""
    monkeypatch.setattr("training.student.run.plot_history", lambda history: Figure())
    if not request.node.get_closest_marker("serves"):
        monkeypatch.setattr(
            "storage.exporting.export_saved_model",
            lambda network, folder, *card: folder.mkdir(exist_ok=True),
        )


@pytest.fixture
def unchecked(monkeypatch):
    """For a test that reads none of an attack's checks, which trace several attacks more."""
    monkeypatch.setattr("evaluation.attacking.Checks", lambda *_: SimpleNamespace(run=list))
    monkeypatch.setattr("evaluation.stages.baseline_of", lambda *_: None)
    monkeypatch.setattr("attacks.suite.Attack.second_opinions", lambda self, state: None)


@pytest.fixture
def without_theory(monkeypatch):
    """For a test that certifies, and reads none of the generalisation bounds beside the proofs."""
    from evaluation.stages import Evaluation, Outcome

    monkeypatch.setattr(Evaluation, "_with_bounds", lambda self, findings: Outcome(findings))


@pytest.fixture
def one_step_attack(unchecked, monkeypatch):
    """For a test that passes attacked errors on, and does not judge their size."""
    from attacks.suite import _Fgsm

    monkeypatch.setattr("attacks.suite._Strong.run", _Fgsm.run)


@pytest.fixture(scope="session")
def real_data():
    if "ROBUSTLAB_TEST_DATA" not in os.environ:
        pytest.skip("ROBUSTLAB_TEST_DATA does not name a folder of full data sets")
    return Path(os.environ["ROBUSTLAB_TEST_DATA"])


@pytest.fixture(scope="session")
def sample():
    with np.load(ROOT / "data/mnist_sample/mnist_sample.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="session")
def digits(sample):
    """MNIST at 14x14 in [0, 1]: training inputs and labels, then 200 test inputs and labels."""

    def small(x):
        return (x.reshape(-1, 14, 2, 14, 2, 1).mean(axis=(2, 4)) / 255).astype(np.float32)

    x, y = small(sample["x_train"][:3000]), sample["y_train"][:3000].astype(int)
    return x, y, small(sample["x_test"][:200]), sample["y_test"][:200].astype(int)


@pytest.fixture(scope="session")
def digits_file(digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    x, y, x_test, y_test = digits
    np.savez(path, x_train=x[:600], y_train=y[:600], x_test=x_test, y_test=y_test)
    return path


@pytest.fixture(scope="session")
def trained(digits):
    """A small ReLU network that has learnt the digits."""
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Flatten(), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)]
    network = keras.Sequential([keras.Input((14, 14, 1)), *layers], name="plain")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.Adam(0.01), loss)
    network.fit(*digits[:2], batch_size=100, epochs=5, verbose=0)
    return network
