"""What DRL and both SSDRLs share: their adversary, and the gamma that it adapts."""

import math
from typing import Any, ClassVar

import keras
import tensorflow as tf

from attacks.ascent import WassersteinAdversary
from core.ranges import ABOVE_ONE, COUNT, POSITIVE
from losses.transport import transport_cost
from models.method import Method
from models.run import Run
from models.step import Step
from threat.norms import L2
from threat.threat import Threat

KAPPA = 1.0

_ADAPTATION_RATE = 0.05
_GAMMA_RANGE = 1e4  # How far an adapted gamma may drift from its start, either way.


class Wasserstein(Method):
    """A method whose adversary moves inputs at a penalty of `gamma/2 ||z - x||^2`.

    Args:
        gamma: a smaller one makes a stronger adversary. Given alone it stays fixed, as in the
            papers.
        kappa: scales the ascent's step, `kappa / (gamma (t + 1))`.
        ascent_steps: how many steps look for the worst input.
        target_radius: adapts gamma until inputs move by this mean l2 distance. With neither it
            nor gamma, it follows the data's usual radius.
        leash: no input moves by more target radii. Else a few rows meet the mean by
            overshooting, at such a cost that the softmin takes their wrong labels for the best.
        **options: those of `Method`.
    """

    search_space: ClassVar = {"gamma": "1/8:4:times", "target_radius": "1/3:3:times"}

    def __init__(
        self,
        network: keras.Model,
        gamma: float | None,
        kappa: float,
        ascent_steps: int | None,
        *,
        target_radius: float | None = None,
        leash: float = 1.6,
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        self.gamma = POSITIVE.check_given("gamma", gamma)
        self.kappa = POSITIVE.check("kappa", kappa)
        self.ascent_steps = COUNT.check_given("ascent_steps", ascent_steps)
        self.target_radius = POSITIVE.check_given("target_radius", target_radius)
        self.leash = ABOVE_ONE.check("leash", leash)
        # 0 until it has been adapted.
        self._adapted_gamma = self.add_weight(
            (), "zeros", trainable=False, aggregation="only_first_replica", name="gamma"
        )

    def make_adversary(self) -> WassersteinAdversary:
        """This step's."""
        leash = None if self.target_radius is None else self.leash * self.target_radius
        return WassersteinAdversary(self._gamma(), self.kappa, self.ascent_steps, self.box, leash)

    def adapt_gamma(self, step: Step, z: tf.Tensor, rows: str = "all") -> None:
        """Logs how far the adversary went, and moves gamma toward the target radius."""
        cost, gamma = transport_cost(z, step.x), self._gamma()
        step.log("transport_cost", cost, rows)
        step.log("radius", tf.sqrt(2 * cost), rows)
        if self.target_radius is None:
            return
        step.log("gamma", gamma)
        overshoot = step.mean(tf.sqrt(2 * cost), rows) / self.target_radius - 1
        gamma *= tf.exp(_ADAPTATION_RATE * tf.minimum(overshoot, 1.0))
        limits = self.gamma / _GAMMA_RANGE, self.gamma * _GAMMA_RANGE
        step.assign_after(self._adapted_gamma, tf.clip_by_value(gamma, *limits))

    def training_threat(self) -> Threat | None:
        return Threat(L2, math.inf, self.box) if self.ascent_steps else None

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        return {"final_gamma": self._gamma().numpy().item()}

    def _gamma(self) -> tf.Tensor:
        adapted = tf.convert_to_tensor(self._adapted_gamma)
        return tf.where(adapted > 0, adapted, self.gamma)
