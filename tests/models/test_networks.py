import pytest

import robustlab
from flags.settings import NETWORKS


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("mnist_cnn", (28, 28, 1), 17 * 64 + 2 * (16 * 64 + 1) * 64 + 650),
        (
            "mnist_cnn_wide",
            (28, 28, 1),
            17 * 64 + (16 * 64 + 1) * 128 + (16 * 128 + 1) * 256 + 2570,
        ),
        ("linear", (28, 28, 1), 7850),
    ],
)
def test_network_sizes(name, shape, parameters):
    assert robustlab.build_network(name, shape, 10).count_params() == parameters


def test_every_named_network_builds():
    for name in set(NETWORKS) - {"ramps"}:
        assert robustlab.build_network(name, (32, 32, 3), 7).output_shape == (None, 7)
    with pytest.raises(robustlab.InputError, match="needs images"):
        robustlab.build_network("small_cnn", (30,), 2)
