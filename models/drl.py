"""Distributionally robust learning (Sinha, Namkoong and Duchi, ICLR 2018)."""

import math
from typing import Any

import keras
import tensorflow as tf

from attacks.ascent import WassersteinAdversary
from core.ranges import ABOVE_ONE, COUNT, POSITIVE
from flags.najafi_methods import FULL_SSDRL
from losses.transport import transport_cost
from models.method import Method
from models.run import Run
from models.step import Step
from threat.box import Bounds
from threat.norms import L2
from threat.threat import Threat

_ADAPTATION_RATE = 0.05
_GAMMA_RANGE = 1e4  # How far an adapted gamma may drift from its start, either way.


@keras.saving.register_keras_serializable("robustlab")
class DRL(Method):
    """Minimises the mean over labelled rows of the adversarial loss

        phi(x, y) = sup_z  l(z, y) - gamma/2 ||z - x||^2.

    Args:
        gamma: the price of moving an input. A smaller one makes a stronger adversary.
        kappa: scales the ascent's step, `kappa / (gamma (t + 1))`.
        ascent_steps: how many steps look for the supremum.
        target_radius: adapts gamma, from the value given, until the adversary moves inputs
            by this mean l2 distance. The papers keep gamma fixed, as None does.
        leash: no input moves by more target radii. Else a few rows meet the mean by
            overshooting, at such a cost that the softmin takes their wrong labels for the best.
        **options: those of `Method`.
    """

    uses_unlabeled = False

    def __init__(
        self,
        network: keras.Model,
        gamma: float = FULL_SSDRL.gamma,
        kappa: float = FULL_SSDRL.kappa,
        ascent_steps: int = FULL_SSDRL.ascent_steps,
        bounds: Bounds = (0.0, 1.0),
        *,
        target_radius: float | None = None,
        leash: float = FULL_SSDRL.leash,
        **options: Any,
    ) -> None:
        super().__init__(network, bounds=bounds, **options)
        self._first_gamma = float(POSITIVE.check("gamma", gamma))
        self.gamma = self.add_weight(
            shape=(),
            initializer=keras.initializers.Constant(gamma),
            trainable=False,
            aggregation="only_first_replica",
            name="gamma",
        )
        self.kappa = float(POSITIVE.check("kappa", kappa))
        self.ascent_steps = int(COUNT.check("ascent_steps", ascent_steps))
        self.target_radius, self.leash = target_radius, float(ABOVE_ONE.check("leash", leash))
        if target_radius is not None:
            POSITIVE.check("target_radius", target_radius)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        adversary = self._wasserstein()
        with self.begin_step(data) as step:
            z = adversary.ascend(step.forward, step.x, step.labels)
            phi = adversary.phi(step.forward, z, step.x, step.labels)
            step.add_loss("labeled_loss", phi, "labeled")
        self._track_transport(step, z, "labeled")
        return self.finish_step(step)

    def training_threat(self) -> Threat | None:
        return Threat(L2, math.inf, self.box) if self.ascent_steps else None

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        return {"final_gamma": self.gamma.numpy().item()}

    def _wasserstein(self) -> WassersteinAdversary:
        gamma = tf.convert_to_tensor(self.gamma)
        leash = None if self.target_radius is None else self.leash * self.target_radius
        return WassersteinAdversary(gamma, self.kappa, self.ascent_steps, self.box, leash)

    def _track_transport(self, step: Step, z: tf.Tensor, rows: str) -> None:
        """Logs how far the adversary went, and steers gamma toward the target radius."""
        cost = transport_cost(z, step.x)
        step.log("transport_cost", cost, rows)
        step.log("radius", tf.sqrt(2 * cost), rows)
        if self.target_radius is None:
            return
        gamma = tf.convert_to_tensor(self.gamma)
        step.log("gamma", gamma)
        overshoot = step.mean(tf.sqrt(2 * cost), rows) / self.target_radius - 1
        gamma *= tf.exp(_ADAPTATION_RATE * tf.minimum(overshoot, 1.0))
        limits = self._first_gamma / _GAMMA_RANGE, self._first_gamma * _GAMMA_RANGE
        step.assign_after(self.gamma, tf.clip_by_value(gamma, *limits))
