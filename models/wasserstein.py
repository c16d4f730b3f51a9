"""What DRL and both SSDRLs share: their adversary, and the gamma that it adapts."""

import math
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from attacks.ascent import Probe, WassersteinAdversary
from core.errors import InputError
from core.ranges import ABOVE_ONE, COUNT, NOT_NEGATIVE, POSITIVE
from graph.reading import read_graph
from graph.tensors import interval_margins_by_label
from losses.classification import is_attacked, label_entry
from losses.phi_bound import phi_bound
from losses.transport import transport_cost
from models.base.method import Method
from models.base.run import Run
from models.base.step import Step
from models.networks.lipschitz.network import is_lipschitz, margin_constants
from models.networks.ramps.bounds import RampBounds
from models.networks.ramps.network import ramps_of
from threat.norms import L2, LINF
from threat.threat import Threat

KAPPA = 1.0

_ADAPTATION_RATE = 0.05
_GAMMA_RANGE = 1e4  # How far an adapted gamma may drift from its start, either way.


class Wasserstein(Method):
    """A method whose adversary moves inputs at a penalty of `gamma/2 ||z - x||^2`.

    Args:
        gamma: the penalty on moving an input. A smaller gamma makes a stronger adversary. If you
            give gamma without `target_radius`, it stays fixed, as in the paper.
        kappa: scales the ascent's step, which is `kappa / (gamma (t + 1))`.
        ascent_steps: how many gradient steps look for the worst input.
        target_radius: gamma is adapted until inputs move by this mean l2 distance.
        leash: the largest radius, as a multiple of `target_radius`. Without this limit, a few
            rows would move so far that the softmin preferred their wrong labels.
        proved_phi: minimises a certified bound on the adversarial loss, with no ascent. It is
            the default for the networks "lipschitz" and "ramps". Others need a `linf_radius`.
        linf_radius: the certified bound comes from interval arithmetic within this l-inf radius.
        ramp_steps: `linf_radius` grows from 0 over this many steps.
    """

    search_space: ClassVar = {"gamma": "1/8:4:times", "target_radius": "1/3:3:times"}
    set_by_the_run = "linf_radius", "ramp_steps"
    names: ClassVar = "DRL", "ERM"
    """Of its objective with an adversary, and without."""

    def __init__(
        self,
        network: keras.Model,
        gamma: float | None,
        kappa: float,
        ascent_steps: int | None,
        *,
        target_radius: float | None = None,
        leash: float | None = None,
        proved_phi: bool | None = None,
        linf_radius: float | None = None,
        ramp_steps: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        self.gamma = POSITIVE.check_given("gamma", gamma)
        self.kappa = POSITIVE.check("kappa", kappa)
        self.ascent_steps = COUNT.check_given("ascent_steps", ascent_steps)
        self.target_radius = POSITIVE.check_given("target_radius", target_radius)
        self.leash = ABOVE_ONE.check_given("leash", leash)
        self.proved_phi = proved_phi
        self.linf_radius = NOT_NEGATIVE.check_given("linf_radius", linf_radius)
        self.ramp_steps = COUNT.check("ramp_steps", ramp_steps)
        if proved_phi and linf_radius is None and not _has_its_own_bound(network):
            raise InputError("In l2, proved_phi needs the network lipschitz or ramps.")
        if proved_phi and (ascent_steps or kappa != KAPPA):
            raise InputError("With proved_phi there is no ascent. Drop ascent_steps and kappa.")
        # 0 until it has been adapted.
        self._adapted_gamma = self.add_weight(
            (), "zeros", trainable=False, aggregation="only_first_replica", name="gamma"
        )

    @classmethod
    def for_run(cls, run: Run, network: keras.Model, **arguments: Any) -> Self:
        settings = run.settings
        needs_intervals = settings.proved_phi and not _has_its_own_bound(network)
        if needs_intervals and settings.eval_norm == LINF.name:
            arguments |= {"linf_radius": settings.eval_epsilon, "ramp_steps": settings.steps // 2}
        return cls(network, **arguments)

    def make_adversary(self) -> WassersteinAdversary:
        """This step's."""
        leash = None if self.target_radius is None else self.leash * self.target_radius
        return WassersteinAdversary(
            self._gamma(), self.kappa, self.ascent_steps, self.box, leash, self.target
        )

    def phi_from_above(self, step: Step, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The bound for every row and label; and the cost of the move behind that of `labels`."""
        if not self._has_a_gamma:
            margins = self._lowest_margins(step, labels)
            return tf.reduce_logsumexp(-margins, -1), tf.zeros_like(labels, tf.float32)
        adversary = self.make_adversary()
        constants = margin_constants(self.network, self.box.fixed, tuple(step.x.shape[1:]))
        if self.target is not None:
            constants *= np.float32(is_attacked(constants.shape[0], self.target))
        phi, distances = phi_bound(step.clean_logits, constants, adversary.gamma, adversary.leash)
        return phi, label_entry(distances, labels) ** 2 / 2

    def phi_of(
        self, step: Step, labels: tf.Tensor, first: Probe | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's phi under one label, and the cost of the move behind it."""
        if self.proved_phi:
            phi, cost = self.phi_from_above(step, labels)
            return label_entry(phi, labels), cost
        adversary = self.make_adversary()
        z = adversary.ascend(step.forward, step.x, labels, first)
        return adversary.phi(step.forward, z, step.x, labels), transport_cost(z, step.x)

    def adapt_gamma(self, step: Step, cost: tf.Tensor, rows: str = "all") -> None:
        """Logs how far the adversary went, and moves gamma toward the target radius."""
        if not self._has_a_gamma:
            return
        gamma = self._gamma()
        step.log("transport_cost", cost, rows)
        step.log("radius", tf.sqrt(2 * cost), rows)
        if self.target_radius is None:
            return
        step.log("gamma", gamma)
        distance = step.mean(tf.sqrt(2 * cost), rows)
        if self.target is not None:  # The target's own rows stay where they are.
            distance /= tf.maximum(step.mean(tf.cast(cost > 0, tf.float32), rows), 1e-6)
        overshoot = distance / self.target_radius - 1
        gamma *= tf.exp(_ADAPTATION_RATE * tf.minimum(overshoot, 1.0))
        limits = self.gamma / _GAMMA_RANGE, self.gamma * _GAMMA_RANGE
        step.assign_after(self._adapted_gamma, tf.clip_by_value(gamma, *limits))

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        guesses = has_unlabeled_rows and cls.uses_unlabeled
        robust, plain = cls.names if guesses else Wasserstein.names
        name = robust if settings.ascent_steps or settings.proved_phi else plain
        steered = "steered " if guesses and settings.steer else ""
        return steered + name + (" with a certified bound" if settings.proved_phi else "")

    def training_threat(self) -> Threat | None:
        return Threat(L2, math.inf, self.box) if self.ascent_steps else None

    def threat_to_judge_by(self, eval_epsilon: float) -> Threat | None:
        if self.linf_radius is not None:
            return Threat(LINF, self.linf_radius, self.box)
        if not self._has_a_gamma:
            return self.threat
        has_adversary = self.ascent_steps or self.proved_phi
        return Threat(L2, eval_epsilon, self.box) if has_adversary else None

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        return {"final_gamma": self._gamma().numpy().item()}

    @property
    def _has_a_gamma(self) -> bool:
        """Else phi is the worst loss within a radius, for no penalty."""
        return self.linf_radius is None and not (self.proved_phi and ramps_of(self.network))

    def _lowest_margins(self, step: Step, labels: tf.Tensor) -> tf.Tensor:
        """`f_y - f_k` by row, label y and rival k: from below where it is attacked, else clean."""
        clean = step.clean_logits[:, :, None] - step.clean_logits[:, None]
        ramps, classes = ramps_of(self.network), clean.shape[-1]
        if ramps and self.linf_radius is None:
            bounds = RampBounds(ramps, self.threat, step.x.shape[1])
            return bounds.margins_by_label(step.x, clean, labels)
        # The first bounds would kill most units.
        radius = self.linf_radius * step.ramp(self.ramp_steps) ** 2
        ball = Threat(LINF, radius, self.box).around(step.x)
        low, high = (ball.project(step.x + side * radius) for side in (-1, 1))
        graph = read_graph(self.network, step.x.shape[1:], moments=step.moments)
        bound = interval_margins_by_label(graph, low, high)
        if self.target is None:
            return bound
        return tf.where(is_attacked(classes, self.target), bound, clean)

    def _gamma(self) -> tf.Tensor:
        adapted = tf.convert_to_tensor(self._adapted_gamma)
        return tf.where(adapted > 0, adapted, self.gamma)


def _has_its_own_bound(network: keras.Model) -> bool:
    return is_lipschitz(network) or ramps_of(network) is not None
