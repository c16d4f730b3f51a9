"""The base class of every method. All bookkeeping lives here, once."""

import contextlib
import inspect
import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from attacks.classifier import logits_in
from attacks.layer_swaps import all_layers
from core.defaults import DEFAULTS
from core.errors import InputError
from core.facts import Facts, Resolver
from core.ranges import AUGMENT, BATCH_NORM, COUNT, FRACTION_TO_ONE, SEED
from core.words import NO_TEACHER
from data.labels import UNLABELED
from losses.classification import cross_entropy
from models.ball_adversary import BallAdversary
from models.base.facts import facts_of_arrays, facts_of_network, signature_of
from models.base.fitted_threat import FittedThreat
from models.base.fitting import AsInARun, checked_arrays, from_arrays, from_stream, prepare
from models.base.input_checks import batch_labels, checked_inputs
from models.base.optimizers import OPTIMIZERS
from models.base.run import Run
from models.base.steering import Steering
from models.base.step import Step
from models.base.term_means import TermMeans
from models.devices import is_under_xla
from models.export import export_saved_model
from models.networks.lipschitz.network import is_lipschitz
from threat.box import Bounds, Box
from threat.norms import norm_named
from threat.threat import Threat

_CONFIG_VERSION = 2
_OF_THE_FITTED_THREAT = "_eval_norm", "_eval_epsilon", "_objective"
_FIT_ARGUMENTS = tuple(inspect.signature(keras.Model.fit).parameters)[3:]


class Method(keras.Model):
    """A way to train `network`, which is any Keras model from inputs to logits.

    A subclass writes `train_step` between `begin_step` and `finish_step`. A batch is `(x, y)`
    or `(x, y, sample_weight)`, and `y == -1` marks an unlabelled row.

    An argument that is None gets the default that train.py would choose for the same data. From
    the first step on, the attribute of that name holds it.

    Args:
        network: the model to train. It stays a plain Keras model.
        bounds: `(low, high)` of the inputs, as numbers or arrays; None for no limits.
        fixed_features: a mask over one input's features that no adversary may move.
        batch_norm: which statistics a pass uses: "clean", "standard", "per_pass" or "frozen".
        labeled_share: weighs the labelled mean by this and the unlabelled mean by the rest,
            as Najafi et al. write their objective. None weighs both by 1, as their code does.
        warmup_steps: the first steps, in which the unlabelled mean has no weight.
        augment: the strength of random changes to each batch; 1 is usual. Images are warped and
            recoloured, series of (time, channels) are delayed, and they and tables get noise.
        seed: decides batches, dropout masks and noise. By default it follows
            `keras.utils.set_random_seed`.
    """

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

    migrate: ClassVar[Callable[[Any, dict[str, Any]], Any]]
    """Makes a method from a config of an older format. `storage.opening` sets it."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "Method":
        method = super().__new__(cls, *args, **kwargs)
        # A closure, because Keras would track a dict of arguments as part of the model.
        vars(method)["_arguments"] = lambda: {"args": args, "kwargs": kwargs}
        return method

    def __init__(
        self,
        network: keras.Model,
        *,
        bounds: Bounds = (0.0, 1.0),
        fixed_features: ArrayLike | None = None,
        batch_norm: str = "clean",
        labeled_share: float | None = None,
        warmup_steps: int | None = None,
        augment: float | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        if not isinstance(network, keras.Model):
            raise InputError(f"network must be a keras.Model, not {type(network).__name__}.")
        self.network = network
        self.box = Box.of(bounds, fixed_features)
        self.batch_norm = BATCH_NORM.check("batch_norm", batch_norm)
        self.labeled_share = FRACTION_TO_ONE.check_given("labeled_share", labeled_share)
        self.warmup_steps = COUNT.check_given("warmup_steps", warmup_steps)
        self.augment = AUGMENT.check_given("augment", augment)
        self.seed = SEED.check("seed", random.randrange(2**31) if seed is None else seed)
        self.steering, self._terms = Steering(), TermMeans()
        self._has_defaults = self._has_usual_optimizer = False
        self._has_usual_augment, self._output_size = augment is None, 0
        self._eval_norm, self._eval_epsilon, self._objective = "", 0.0, ""
        self._scheduled_steps = 0

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define train_step.")

    def training_threat(self) -> Threat | None:
        """What its gradient ascent may do, if it has one. Then the network must give gradients."""
        adversary = getattr(self, "adversary", None)
        return adversary.threat(self.box) if isinstance(adversary, BallAdversary) else None

    def threat_to_judge_by(self, run: Resolver) -> Threat | None:
        """The one that a run with these settings would be judged by, if there is an adversary."""
        threat = self.training_threat()
        if threat is None or (hasattr(self, "adversary") and not run.ball_norm):
            return threat
        return threat.at(run.eval_epsilon)

    def remember_threat(self, run: Resolver) -> None:
        if not self._eval_norm and (threat := self.threat_to_judge_by(run)):
            self._eval_norm, self._eval_epsilon = threat.norm.name, float(threat.radius)
            self._objective = self.objective(self, bool(run.facts.unlabeled))

    def fitted_threat(self) -> FittedThreat | None:
        if not self._eval_norm:
            return None
        threat = Threat(norm_named(self._eval_norm), self._eval_epsilon, self.box)
        return FittedThreat(threat, self._objective)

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

    def resolver(self, facts: Facts, **given: Any) -> Resolver:
        """Its settings on such data, and those of a run around it."""
        settings = self._settings()
        if self._has_usual_augment:  # Only a 0 that the user chose turns shifts off too.
            settings.pop("augment", None)
        is_pixels = str(self.box) == "[0, 1]"
        facts = facts._replace(is_lipschitz=is_lipschitz(self.network), is_pixels=is_pixels)
        of_a_run = {"teacher": NO_TEACHER, "network": "cnn"}  # No default picks the caller's.
        return Resolver(given | settings | of_a_run, facts, signature_of(type(self)))

    def count_classes(self, shape: tuple[int, ...]) -> int:
        # Found once: an eager pass can take a third as long as a whole compiled step.
        rows = None if getattr(self.network, "outputs", None) else 2  # A subclass may ask for it.
        self._output_size = self._output_size or self(keras.Input(shape, rows)).shape[-1]
        return self._output_size

    def choose_defaults(self, facts: Facts, **given: Any) -> None:
        """Gives each argument that is still None its default for this data. Only once."""
        if self._has_defaults:
            return
        if self.steer is None:  # Unlabelled rows may come with a later `fit`.
            self.steer = self.resolver(Facts()).steer
        run, classes = self.resolver(facts, **given), self.count_classes(facts.shape)
        for name in DEFAULTS.keys() & run.signature.defaults.keys():
            if getattr(self, name) is None:
                setattr(self, name, getattr(run, name))
        if self.steer:
            is_in_scope = tf.distribute.has_strategy()
            with contextlib.nullcontext() if is_in_scope else self.distribute_strategy.scope():
                self.steering.follow(self.network, classes)
        self._has_defaults = True

    def teachers_prior(self, step: Step) -> tf.Tensor | None:
        """With `steer`, each row's log prior over labels. Rows that it is unsure of drop out."""
        return (
            self.steering.narrow(step, self.network, self.warmup_steps)[0] if self.steer else None
        )

    def begin_step(self, data: Any, tape: tf.GradientTape | None = None) -> Step:
        """Checks and unpacks a batch. Use the result in a `with` block, inside that of a `tape`."""
        batch = self._unpack(data)
        if not self._has_defaults:
            with tf.init_scope():
                self.choose_defaults(Facts(tuple(batch[0].shape[1:]), is_single_step=True))
        number = tf.cast(self.optimizer.iterations, tf.int64)
        share = self.labeled_share
        labeled, unlabeled = (1.0, 1.0) if share is None else (share, 1 - share)
        weights = {
            "labeled": labeled,
            "unlabeled": tf.where(number < self.warmup_steps, 0.0, float(unlabeled)),
            "all": 1.0,
        }
        options = self.box, self.seed, self.batch_norm, weights, self.augment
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
        x, y, sample_weight = self._unpack(data)
        logits, labels = logits_in(self(x)), tf.maximum(y, 0)
        weights = tf.cast(y != UNLABELED, tf.float32)
        weights *= 1.0 if sample_weight is None else sample_weight
        self._loss_tracker.update_state(cross_entropy(logits, labels), weights)
        logs = self._compiled_logs(x, labels, logits, weights)
        return {name: value for name, value in logs.items() if name not in self._terms.result()}

    def compile(
        self, optimizer: Any = None, loss: Any = None, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in Keras, without a loss. Metrics see the clean logits of the labelled rows.

        Without an optimizer, `fit` has train.py's, with its schedule and its average of weights.
        """
        if loss is not None:
            raise InputError(f"{type(self).__name__} has its own loss: compile it without one.")
        self._has_usual_optimizer = optimizer is None
        if optimizer is None:
            run = self.resolver(facts_of_network(self.network))
            optimizer = OPTIMIZERS[run.optimizer](run.learning_rate)
        optimizer = keras.optimizers.get(optimizer)
        is_half = any(layer.compute_dtype == "float16" for layer in all_layers(self.network))
        if is_half and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        # Only weighted metrics can leave the unlabelled rows out.
        weighted = [*(metrics or ()), *(kwargs.pop("weighted_metrics", None) or ())]
        super().compile(optimizer, weighted_metrics=weighted or None, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_weights)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. On arrays, what is not given is as in train.py: batches and steps too."""
        named = dict(zip(_FIT_ARGUMENTS, args, strict=False)) | kwargs
        options = {name: value for name, value in named.items() if value is not None}
        own = options.get("callbacks", [])
        options["callbacks"] = tf.nest.flatten(getattr(own, "callbacks", own))
        if not self.compiled:
            self.compile()
        x, run = from_stream(self, x, options) if y is None else from_arrays(self, x, y, options)
        if not (self._has_usual_optimizer and "steps" in run.given):
            return super().fit(x, **options)
        steps = range(
            options.get("initial_epoch", 0) * run.steps // options.get("epochs", 1), run.steps
        )
        if not 0 < self._scheduled_steps <= steps.start:  # It takes up a schedule that was cut off.
            steps = range(run.steps)
        options["callbacks"].insert(0, AsInARun(run, steps))
        self._scheduled_steps = run.steps
        return super().fit(x, **options)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, on the labelled rows."""
        logs = super().evaluate(*args, **kwargs)
        if not float(self._loss_tracker.count):
            raise InputError("No row of the validation or test data has a label: all are -1.")
        return logs

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        x, y = checked_arrays(self, x, y)
        if not self._has_defaults:
            prepare(self, facts_of_arrays(Facts(is_single_step=True), x, y), x)
        return super().train_on_batch(x, y, *args, **kwargs)

    def export(
        self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any
    ) -> None:
        """Exports the bare network, with the outputs that docs/serving.md lists."""
        if format == "tf_saved_model":
            export_saved_model(self.network, filepath, self.box)
            FittedThreat.remove_from(Path(filepath))
            if fitted := self.fitted_threat():
                fitted.write_into(Path(filepath))
        else:
            self.network.export(filepath, format, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """The arguments that were passed, and the value of each setting, passed or not."""
        remembered = {name: getattr(self, name) for name in _OF_THE_FITTED_THREAT}
        config = {"format_version": _CONFIG_VERSION, "settings": self._settings() | remembered}
        return keras.saving.serialize_keras_object(self._arguments() | config)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        if config.get("format_version", 1) < _CONFIG_VERSION:
            with keras.saving.custom_object_scope(custom_objects or {}):
                return cls.migrate(cls, config)
        arguments = keras.saving.deserialize_keras_object(config, custom_objects)
        for part in (*arguments["args"], *arguments["kwargs"].values()):
            # Keras leaves a Sequential unbuilt here, and some methods read their network at once.
            if isinstance(part, keras.Sequential) and hasattr(part._layers[0], "batch_shape"):
                part.build(part._layers[0].batch_shape)
        method = cls(*arguments["args"], **arguments["kwargs"])
        for name, value in arguments["settings"].items():
            setattr(method, name, value)
        return method

    def _settings(self) -> dict[str, Any]:
        values = {name: getattr(self, name, None) for name in signature_of(type(self)).defaults}
        return {n: v for n, v in values.items() if isinstance(v, int | float | str) and n != "name"}

    def _compiled_logs(
        self, x: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return self.compute_metrics(x, labels, logits, tf.cast(weights, tf.float32))

    def _unpack(self, data: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if y is None:
            raise InputError("A batch must be (x, y), with y = -1 where the label is unknown.")
        x, y = tf.cast(x, tf.float32), batch_labels(y)
        classes = self(x).shape[-1]  # This builds the model. A compiled step drops the pass.
        if classes < 2:
            raise InputError("The network has one output. Give it a logit for each class.")
        if not is_under_xla():
            x = checked_inputs(x, y, classes, self.box)
        if sample_weight is not None:
            sample_weight = tf.reshape(tf.cast(sample_weight, tf.float32), [-1])
        return x, y, sample_weight
