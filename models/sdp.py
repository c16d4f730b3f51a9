"""Training against the SDP bound (Raghunathan, Steinhardt and Liang, ICLR 2018)."""

import contextlib
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.ranges import COUNT, NOT_NEGATIVE, POSITIVE, POSITIVE_COUNT, one_of
from graph.builder import NotCertifiable
from graph.maps import Mix, Scale
from graph.reading import read_graph
from graph.stack import is_stack
from losses.classification import cross_entropy, is_label, label_entry
from losses.penalties import L1_CHOICES, l1_norm
from losses.sdp import sdp_estimate
from models.base.method import Method
from models.base.noise import derive_key, uniform_noise
from models.export import input_shape_of
from threat.box import Bounds
from threat.norms import LINF
from threat.threat import Threat

_MOST_FACTOR_ENTRIES = 2**27
_JITTER = 0.01


@keras.saving.register_keras_serializable("robustlab")
class SDP(Method):
    """Certified training by a semidefinite bound (Raghunathan et al., 2018).

    Trains a ReLU network with one hidden layer on worst-case logits, over the labelled rows:

        mean loss(f_k(x) + w * epsilon/4 * SDP_yk, y)  +  l1 * ||W1||_1.

    `SDP_yk` bounds how far class k can gain on y within l-inf distance epsilon (losses/sdp.py).
    It is estimated by one round for each step, on factors that carry over. Theorem 8 of Yin
    et al. suggests the penalty on the first layer.

    Args:
        sdp_weight: the `w` that the ramp ends at. At 1 the loss is that of the certificate.
        ramp_steps: `w` grows from 0 over this many steps.
        sdp_loss: "cross_entropy" or "hinge".
        sdp_rank: the rank of the factors. Too low a rank underestimates the bound.
        epsilon: the l-inf radius to be proved.
        l1: weighs the l1 norm of the first layer.

    Example:
        robustlab.SDP(network, epsilon=0.1).fit(x, y, epochs=1)
    """

    search_space: ClassVar = {"sdp_weight": "0.3:1.2", "l1": L1_CHOICES}
    uses_unlabeled = False
    norm = "linf"

    def __init__(
        self,
        network: keras.Model,
        epsilon: float | None = None,
        l1: float = 0.0,
        bounds: Bounds = (0.0, 1.0),
        *,
        sdp_weight: float = 1.0,
        ramp_steps: int | None = None,
        sdp_loss: str = "cross_entropy",
        sdp_rank: int = 8,
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self.epsilon = NOT_NEGATIVE.check_given("epsilon", epsilon)
        self.l1 = NOT_NEGATIVE.check("l1", l1)
        self.sdp_weight = POSITIVE.check("sdp_weight", sdp_weight)
        self.ramp_steps = COUNT.check_given("ramp_steps", ramp_steps)
        self.sdp_loss = one_of("cross_entropy", "hinge").check("sdp_loss", sdp_loss)
        hidden, classes = _kernels(network)[1].shape
        shape = 1 + hidden, classes * (classes - 1) // 2, POSITIVE_COUNT.check("sdp_rank", sdp_rank)
        if np.prod(shape) > _MOST_FACTOR_ENTRIES:
            raise InputError(
                f"SDP training keeps factors for every pair of classes: {classes} are too many."
            )
        self._factors = self.add_weight(
            shape=shape,
            initializer=keras.initializers.RandomNormal(seed=0),
            trainable=False,
            aggregation="only_first_replica",
            name="factors",
        )

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            bounds, factors = self._pair_bounds(step.number)
            gains = self.epsilon / 4 * tf.gather(bounds, step.labels)
            worst = step.clean_logits + self.sdp_weight * step.ramp(self.ramp_steps) * gains
            step.add_loss("labeled_loss", self._loss(worst, step.labels), "labeled")
            step.add_loss("l1_penalty", self.l1 * l1_norm(_kernels(self.network)[:1]))
        step.assign_after(self._factors, factors)
        return self.finish_step(step)

    def training_threat(self) -> Threat | None:
        return Threat(LINF, self.epsilon, self.box)

    def _pair_bounds(self, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The symmetric table of SDP_yk, and the factors for the next step."""
        first, second = _kernels(self.network)
        first *= ~np.broadcast_to(self.box.fixed, self.network.input_shape[1:]).reshape(-1, 1)
        classes = np.eye(second.shape[1], dtype=np.float32)
        one, other = (classes[side] for side in np.triu_indices(len(classes), 1))
        # The alternation loses rank as it converges, and noise lets it regain it as weights move.
        jitter = _JITTER * uniform_noise(self._factors.shape, derive_key((1, self.seed), number))
        values, factors = sdp_estimate(
            tf.transpose(first), second @ (one - other).T, self._factors + jitter
        )
        upper = tf.einsum("p,pi,pj->ij", values, one, other)
        return upper + tf.transpose(upper), factors

    def _loss(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        if self.sdp_loss == "cross_entropy":
            return cross_entropy(logits, labels)
        padded = tf.where(is_label(labels, logits), logits, logits + 1)
        return tf.reduce_max(padded, axis=-1) - label_entry(logits, labels)


def _kernels(network: keras.Model) -> list[tf.Tensor]:
    """The two kernels, with any scaling before either folded into it."""
    kernels, scale = [], None
    with contextlib.suppress(NotCertifiable):
        graph = read_graph(network, tuple(size or 1 for size in input_shape_of(network)))
        for node in graph.nodes[1:] if is_stack(graph) else ():
            match getattr(node, "map", "relu"):
                case Scale(weights):
                    scale = weights if scale is None else scale * weights
                case Mix(weights, before=1, after=1):
                    kernels.append(weights if scale is None else scale[:, None] * weights)
                    scale = None
                case "relu" if len(kernels) == 1 == len(graph.activations) and scale is None:
                    pass
                case _:
                    break
        else:
            if len(kernels) == 2 and graph.activations and scale is None:
                return kernels
    raise InputError(
        "SDP training needs a network of Dense, ReLU and Dense, such as "
        "--network=one_hidden_layer. "
        f"This has {', '.join(type(layer).__name__ for layer in network.layers)}."
    )
