"""A method's arguments, their defaults, and the bookkeeping of one step."""

import contextlib
import difflib
import random
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from attacks.classifier import logits_in
from core.choices import Choices, choose
from core.errors import InputError
from core.facts import Facts
from core.ranges import AUGMENT, BATCH_NORM, COUNT, FRACTION_TO_ONE, NOT_NEGATIVE, SEED
from core.words import NO_TEACHER
from data.labels import UNLABELED
from losses.classification import cross_entropy
from models.ball_adversary import BallAdversary
from models.base.facts import signature_of
from models.base.fitted_threat import FittedThreat
from models.base.input_checks import batch_labels, checked_inputs
from models.base.run import Run
from models.base.steering import Steering
from models.base.step import Batch, Step
from models.base.term_means import TermMeans
from models.devices import is_under_xla
from models.networks.lipschitz.network import is_lipschitz
from models.networks.ramps.network import ramps_of
from threat.box import Bounds, Box
from threat.norms import norm_named
from threat.threat import Threat


class UnknownArgument(InputError, TypeError):
    """It is what Python itself would raise, too."""


class Stepping(keras.Model):
    """All of `Method` that a step needs. `Method` adds `fit`, saving and export."""

    uses_unlabeled = True
    """Whether batches should hold unlabelled rows. A supervised subclass sets it to False."""

    is_certified = False
    """Whether it trains for proofs. Validation then measures the certified error too."""

    search_space: ClassVar[Mapping[str, str]] = {}
    """The arguments that tune.py varies, such as {"beta": "0.1:10:log"}."""

    set_by_the_run: ClassVar[tuple[str, ...]] = ()
    """The arguments that `for_run` decides, and that are therefore no flags."""

    steer: bool | None = False
    """Whether `teachers_prior` gives one."""

    def __init__(
        self,
        network: keras.Model,
        *,
        bounds: Bounds = (0.0, 1.0),
        fixed_features: ArrayLike | None = None,
        target: int | None = None,
        eval_norm: str | None = None,
        eval_epsilon: float | None = None,
        batch_norm: str = "clean",
        labeled_share: float | None = None,
        warmup_steps: int | None = None,
        augment: float | None = None,
        seed: int | None = None,
        name: str | None = None,
        **unknown: Any,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        if unknown:
            raise _no_such_argument(type(self), min(unknown))
        if not isinstance(network, keras.Model):
            raise InputError(f"network must be a keras.Model, not {type(network).__name__}.")
        self.network = network
        self.box = Box.of(bounds, fixed_features)
        self.target = COUNT.check_given("target", target)
        self.eval_norm = eval_norm and norm_named(eval_norm, "eval_norm").name
        self.eval_epsilon = NOT_NEGATIVE.check_given("eval_epsilon", eval_epsilon)
        self.batch_norm = BATCH_NORM.check("batch_norm", batch_norm)
        self.labeled_share = FRACTION_TO_ONE.check_given("labeled_share", labeled_share)
        self.warmup_steps = COUNT.check_given("warmup_steps", warmup_steps)
        self.augment = AUGMENT.check_given("augment", augment)
        self.seed = SEED.check("seed", random.randrange(2**31) if seed is None else seed)
        self.steering, self._terms = Steering(), TermMeans()
        self._has_defaults = self._has_usual_optimizer = False
        self._has_usual_augment, self._output_size = augment is None, 0
        self._states_its_threat, self._objective = bool(eval_norm or eval_epsilon), ""
        self._scheduled_steps = 0

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define train_step.")

    def training_threat(self) -> Threat | None:
        """What its gradient ascent may do, if it has one. Then the network must give gradients."""
        adversary = getattr(self, "adversary", None)
        return adversary.threat(self.box) if isinstance(adversary, BallAdversary) else None

    def threat_to_judge_by(self, eval_epsilon: float) -> Threat | None:
        """That of a run with these settings, if there is an adversary."""
        threat = self.training_threat()
        has_its_own_radius = hasattr(self, "adversary") and not signature_of(type(self)).ball_norm
        return threat if threat is None or has_its_own_radius else threat.at(eval_epsilon)

    @property
    def threat(self) -> Threat:
        """The one that it is judged by. It is known from the first step on."""
        return Threat(norm_named(self.eval_norm or "l2"), self.eval_epsilon, self.box, self.target)

    def fitted_threat(self) -> FittedThreat | None:
        return FittedThreat(self.threat, self._objective) if self._objective else None

    @classmethod
    def objective(cls, settings: Any, has_unlabeled_rows: bool) -> str:
        """The name of what a run with these settings really minimises."""
        return cls.__name__

    @classmethod
    def for_run(cls, run: Run, network: keras.Model, **arguments: Any) -> Self:
        """How train.py makes the method. Override it to add arguments that need the run."""
        return cls(network, **arguments)

    def before_training(self, run: Run) -> None:
        """Called before train.py's first step. What it leaves in variables is checkpointed."""

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        """More entries for result.json. `network` has the weights that are exported."""
        return {}

    def choices(self, facts: Facts, **given: Any) -> Choices:
        """Its settings on such data, and those of a run around it."""
        settings = self._settings()
        if self._has_usual_augment:  # Only a 0 that the user chose turns shifts off too.
            settings.pop("augment", None)
        is_pixels = str(self.box) == "[0, 1]"
        facts = facts._replace(
            is_lipschitz=is_lipschitz(self.network),
            has_ramps=ramps_of(self.network) is not None,
            is_pixels=is_pixels,
        )
        of_a_run = {"teacher": NO_TEACHER, "network": "your own"}
        return choose(given | settings | of_a_run, facts, signature_of(type(self)))

    def count_classes(self, shape: tuple[int, ...]) -> int:
        # Found once: an eager pass can take a third as long as a whole compiled step.
        rows = None if getattr(self.network, "outputs", None) else 2  # A subclass may ask for it.
        self._output_size = self._output_size or self(keras.Input(shape, rows)).shape[-1]
        return self._output_size

    def choose_defaults(self, choices: Choices) -> None:
        """Gives each argument that is still None its default for this data. Only once."""
        if self._has_defaults:
            return
        if self.steer is None:  # Whatever the data: unlabelled rows may come with a later `fit`.
            self.steer = self.softmin_lambda < 0
        for name in choices.values.keys() & signature_of(type(self)).defaults.keys():
            if getattr(self, name) is None:
                setattr(self, name, choices.values[name])
        classes = self.count_classes(choices.facts.shape)
        if self.target is not None and self.target >= classes:
            raise InputError(f"target={self.target} is no class of a network with {classes}.")
        if self.steer:
            is_in_scope = tf.distribute.has_strategy()
            with contextlib.nullcontext() if is_in_scope else self.distribute_strategy.scope():
                self.steering.follow(self.network, classes)
        self._has_defaults = True

    def remember_threat(self, choices: Choices) -> None:
        threat = self.threat_to_judge_by(self.eval_epsilon)
        if self._objective or not (threat or self._states_its_threat):
            return
        if threat and not self._states_its_threat:
            self.eval_norm, self.eval_epsilon = threat.norm.name, float(threat.radius)
        self._objective = self.objective(self, bool(choices.facts.unlabeled))

    def teachers_prior(self, step: Step) -> tf.Tensor | None:
        """Each row's log prior over labels: the batch's, or with `steer` a moving average's.

        Rows that the moving average is unsure of drop out.
        """
        if step.prior is not None or not self.steer:
            return step.prior
        return self.steering.narrow(step, self.network, self.warmup_steps)[0]

    def begin_step(self, data: Any, tape: tf.GradientTape | None = None) -> Step:
        """Checks and unpacks a batch. Use the result in a `with` block, inside that of a `tape`."""
        batch = self._unpack(data)
        if not self._has_defaults:
            with tf.init_scope():
                facts = Facts(tuple(batch[0].shape[1:]), is_single_step=True)
                self.choose_defaults(self.choices(facts))
        number = tf.cast(self.optimizer.iterations, tf.int64)
        share = self.labeled_share
        labeled, unlabeled = (1.0, 1.0) if share is None else (share, 1 - share)
        weights = {
            "labeled": labeled,
            "unlabeled": tf.where(number < self.warmup_steps, 0.0, float(unlabeled)),
            "all": 1.0,
        }
        options = self.box, self.target, self.seed, self.batch_norm, weights, self.augment
        scale = tf.cast(self.optimizer.scale_loss(1.0), tf.float32)
        return Step(self.network, batch, number, *options, scale, tape)

    def finish_step(self, step: Step) -> dict[str, tf.Tensor]:
        """Updates the weights by the losses' gradient, unless that is done. Returns the logs."""
        if not step.has_updated:
            gradients = step.tape.gradient(step.loss, self.trainable_weights, step.loss_scale)
            step.update_weights(self.optimizer, gradients, self.trainable_weights)
        self._terms.update_state(step._logs)
        # Each replica holds its share of the loss, and Keras averages what replicas log.
        self._loss_tracker.update_state(step.loss * self.distribute_strategy.num_replicas_in_sync)
        return self._compiled_logs(step.x, step.labels, step.clean_logits, step.is_labeled)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        """The clean cross-entropy and the compiled metrics, on the labelled rows."""
        x, y, sample_weight, _ = self._unpack(data)
        logits, labels = logits_in(self(x)), tf.maximum(y, 0)
        weights = tf.cast(y != UNLABELED, tf.float32)
        weights *= 1.0 if sample_weight is None else sample_weight
        self._loss_tracker.update_state(cross_entropy(logits, labels), weights)
        logs = self._compiled_logs(x, labels, logits, weights)
        return {name: value for name, value in logs.items() if name not in self._terms.result()}

    def _settings(self) -> dict[str, Any]:
        values = {name: getattr(self, name, None) for name in signature_of(type(self)).defaults}
        return {n: v for n, v in values.items() if isinstance(v, int | float | str) and n != "name"}

    def _compiled_logs(
        self, x: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return self.compute_metrics(x, labels, logits, tf.cast(weights, tf.float32))

    def _unpack(self, data: Any) -> Batch:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if y is None:
            raise InputError("A batch must be (x, y), with y = -1 where the label is unknown.")
        y, prior = (y["labels"], y["prior"]) if isinstance(y, dict) else (y, None)
        x, y = tf.cast(x, tf.float32), batch_labels(y)
        classes = self(x).shape[-1]  # This builds the model. A compiled step drops the pass.
        if classes < 2:
            raise InputError("The network has one output. Give it a logit for each class.")
        if not is_under_xla():
            x = checked_inputs(x, y, classes, self.box)
        if sample_weight is not None:
            sample_weight = tf.reshape(tf.cast(sample_weight, tf.float32), [-1])
        return Batch(x, y, sample_weight, prior)


def _no_such_argument(kind: type, name: str) -> InputError:
    close = difflib.get_close_matches(name, signature_of(kind).defaults, n=1, cutoff=0.8)
    remedy = (
        f"help({kind.__name__}) lists them. The optimizer goes to compile, the batch and the "
        "length go to fit, and robustlab.train takes every flag of a whole run."
    )
    if close:
        remedy = f"Did you mean {close[0]}?"
    return UnknownArgument(f"{kind.__name__} has no argument {name}. {remedy}")
