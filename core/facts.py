"""What the defaults may know: of the data, of the network, and of the method's class."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

DENSE_NETWORKS = "one_hidden_layer", "mlp", "linear"
_SMOOTH_NETWORKS = "cnn", "photo_cnn", "small_cnn", "medium_cnn", "mnist_cnn", "mnist_cnn_wide"
NETWORKS = (
    *_SMOOTH_NETWORKS,
    *(
        "lipschitz",
        "ramps",
        "relu_cnn",
        "svhn_cnn",
        "cifar_cnn",
        "narrow_svhn_cnn",
        "narrow_cifar_cnn",
    ),
    *("four_layer_cnn", "narrow_four_layer_cnn", *DENSE_NETWORKS),
)


class Facts(NamedTuple):
    """What defaults may know of the data and the network. Unless told, they assume MNIST.

    Attributes:
        fixed: how many features no adversary may move.
        available_labels: the labelled rows that training and validation may share.
        validation_part: the labelled rows that the data itself sets aside for validation.
        labeled, unlabeled: the training rows, after the split.
        radii: the data's usual radius in the input space, by norm.
        network: "new", "trained" or "backbone".
        known_classes: those of a network that robustlab trained.
        is_single_step: the caller makes the batches and runs the loop.
    """

    shape: tuple[int, ...] = (28, 28, 1)
    classes: int = 10
    fixed: int = 0
    is_pixels: bool = True
    is_own_data: bool = False
    has_threat_file: bool = False
    available_labels: int = 60_000
    validation_part: int = 0
    labeled: int = 1000
    unlabeled: int = 59_000
    radii: Mapping[str, float] = {"l2": 1.0, "linf": 0.1}
    mirrors_look_alike: bool = False
    network: str = "new"
    has_convolutions: bool = True
    has_relus: bool = False
    is_lipschitz: bool = False
    has_ramps: bool = False
    looks_inputs_up: bool = False
    fits_classes: bool = True
    known_classes: tuple[str, ...] = ()
    is_searched: bool = False
    is_single_step: bool = False

    @property
    def kind(self) -> str:
        if len(self.shape) < 3:
            return "series" if len(self.shape) == 2 else "table"
        return "grey" if self.shape[-1] == 1 else "colour"

    @property
    def size(self) -> int:
        """The values in one input. A side that varies counts as 1."""
        return math.prod(side or 1 for side in self.shape)

    def with_network(self, name: str | None) -> "Facts":
        """A built-in network is known by its name. Any other has been looked at already."""
        if name not in NETWORKS:
            return self
        return self._replace(
            has_convolutions=name not in (*DENSE_NETWORKS, "ramps"),
            has_relus=name not in (*_SMOOTH_NETWORKS, "linear"),
            is_lipschitz=name == "lipschitz",
            has_ramps=name == "ramps",
        )


class Signature(NamedTuple):
    """What a method's class says of itself.

    Attributes:
        family: its name and those of its base classes, as in ("rst", "trades", "method").
        defaults: of its constructor's arguments. None leaves one to the data.
        ball_norm: if it trains against a norm ball, that norm unless it is given another.
    """

    family: tuple[str, ...]
    defaults: Mapping[str, Any]
    uses_unlabeled: bool = True
    ball_norm: str | None = None
