"""Certified training (Gowal et al., 2018), mixed with an attack as in De Palma et al. (2024)."""

import functools
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from core.ranges import COUNT, FRACTION_TO_ONE, NOT_NEGATIVE, POSITIVE
from graph.reading import read_graph
from graph.tensors import interval_margins
from losses.classification import cross_entropy, is_attacked, label_entry
from losses.penalties import L1_CHOICES, kernels_of, l1_norm
from models.ball_adversary import BallAdversary
from models.base.method import Method
from models.base.run import Run
from models.export import input_shape_of
from threat.box import Bounds


@keras.saving.register_keras_serializable("robustlab")
class IBP(Method):
    """Certified training by interval bound propagation.

    Minimises, over the l-inf ball, with `m_k = f_y - f_k`,

        mean l(-(1 - a) m(attacked x) - a lower_bound(m), y)  +  l1 * ||W||_1.

    The bound comes from interval arithmetic on the verifier's graph. Unlabelled rows take the
    label that a moving average of the network is sure of, as in a steered `SSDRL`.

    Args:
        epsilon: the radius to be proved.
        l1: weighs the l1 norm of the kernels.
        bound_share: `a`. At 0 this is adversarial training, and at 1 pure intervals. A small
            share gives a better network, whose proofs take longer.
        overshoot: it trains at this multiple of `epsilon`.
        ascent_steps: those of the attack.
        ramp_steps: the radius grows from 0 over this many steps.
        steer: False leaves the unlabelled rows out, and saves that average's pass.

    Example:
        robustlab.IBP(network, epsilon=0.1).fit(x, y, epochs=1)
    """

    search_space: ClassVar = {"bound_share": "0.01:0.5", "overshoot": "1:2", "l1": L1_CHOICES}
    is_certified = True
    norm = "linf"
    set_by_the_run = ("steer",)

    def __init__(
        self,
        network: keras.Model,
        epsilon: float | None = None,
        l1: float = 1e-5,
        bounds: Bounds = (0.0, 1.0),
        *,
        bound_share: float | None = None,
        overshoot: float | None = None,
        ascent_steps: int = 1,
        ramp_steps: int | None = None,
        steer: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self.epsilon = NOT_NEGATIVE.check_given("epsilon", epsilon)
        self.l1 = NOT_NEGATIVE.check("l1", l1)
        self.bound_share = FRACTION_TO_ONE.check_given("bound_share", bound_share)
        self.overshoot = POSITIVE.check_given("overshoot", overshoot)
        self.ascent_steps = COUNT.check("ascent_steps", ascent_steps)
        self.ramp_steps = COUNT.check_given("ramp_steps", ramp_steps)
        self.steer = steer
        # This refuses a layer that has no bound.
        read_graph(network, tuple(size or 1 for size in input_shape_of(network)))

    @functools.cached_property
    def adversary(self) -> BallAdversary:
        radius = self.epsilon * self.overshoot
        return BallAdversary(radius, self.norm, self.ascent_steps, ramp_steps=self.ramp_steps)

    @classmethod
    def for_run(cls, run: Run, network: keras.Model, **arguments: Any) -> Self:
        return cls(network, steer=run.has_unlabeled_rows, **arguments)

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        name = "IBP" if settings.bound_share else "adversarial training"
        name = name if settings.epsilon else "ERM"
        return f"steered {name}" if has_unlabeled_rows else name

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with self.begin_step(data) as step:
            noise, labels = step.noise("uniform"), step.labels
            if self.steer:
                prior, noise = self.steering.narrow(step, self.network, self.warmup_steps, noise)
                labels = tf.where(step.is_labeled, step.labels, tf.argmax(prior, -1, tf.int32))
            ball = self.adversary.ball(step)
            # The bound's radius starts more gently: its first values would kill most units.
            reach = ball.radius * step.ramp(self.adversary.ramp_steps)
            low, high = (ball.project(step.x + side * reach) for side in (-1, 1))
            graph = read_graph(self.network, step.x.shape[1:], moments=step.moments)
            bound = interval_margins(graph, low, high, labels)
            if step.target is not None:
                clean = label_entry(step.clean_logits, labels)[:, None] - step.clean_logits
                is_aimed_at = tf.gather(is_attacked(clean.shape[-1], step.target), labels)
                bound = tf.where(is_aimed_at, bound, clean)
            margins = bound
            if self.bound_share < 1:
                z = self.adversary.ascend(
                    step, lambda logits: cross_entropy(logits, labels), noise=noise
                )
                logits = step.forward(z, self.adversary.steps)
                attacked = label_entry(logits, labels)[:, None] - logits
                margins = attacked + self.bound_share * (bound - attacked)
            loss = cross_entropy(-margins, labels)
            step.add_loss("labeled_loss", loss, "labeled")
            step.add_loss("unlabeled_loss", loss if self.steer else 0 * loss, "unlabeled")
            step.add_loss("l1_penalty", self.l1 * l1_norm(kernels_of(self.network)))
        return self.finish_step(step)
